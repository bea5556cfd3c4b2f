package web

import (
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// inertPolicy keeps a trace's content from running or fetching anything, whatever it turns out to be.
const inertPolicy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"

// wholeText serves one field of a run, a step or a span, uncut.
func (s *server) wholeText(c echo.Context) error {
	ctx, runID, project := c.Request().Context(), c.Param("id"), c.QueryParam("project")
	var (
		message proto.Message
		err     error
	)
	switch step, span := c.QueryParam("step"), c.QueryParam("span"); {
	case step != "":
		message, err = s.runs.GetStep(ctx, &pb.GetStepRequest{RunId: runID, Id: step, Project: project})
	case span != "":
		message, err = s.runs.GetSpan(ctx, &pb.GetSpanRequest{RunId: runID, Id: span, Project: project})
	default:
		message, err = s.runs.GetRun(ctx, &pb.GetRunRequest{Id: runID, Project: project})
	}
	if err != nil {
		return err
	}
	text, ok := fieldText(message, c.QueryParam("field"))
	if !ok {
		return status.Errorf(codes.NotFound, "there is no text at the field %q", label(c.QueryParam("field")))
	}
	c.Response().Header().Set("Content-Security-Policy", inertPolicy)
	return c.String(http.StatusOK, text)
}

// fieldText follows a path of proto field names and list indexes, such as
// model_call.input.3.parts.0.content. A path that ends at a message gives it as JSON.
func fieldText(message proto.Message, path string) (string, bool) {
	value := protoreflect.ValueOfMessage(message.ProtoReflect())
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		switch v := value.Interface().(type) {
		case protoreflect.Message:
			field := v.Descriptor().Fields().ByName(protoreflect.Name(name))
			if field == nil {
				return "", false
			}
			value = v.Get(field)
		case protoreflect.List:
			i, err := strconv.Atoi(name)
			if err != nil || i < 0 || i >= v.Len() {
				return "", false
			}
			value = v.Get(i)
		default:
			return "", false
		}
	}
	switch v := value.Interface().(type) {
	case string:
		return v, true
	case protoreflect.Message:
		data, err := protojson.MarshalOptions{Multiline: true, UseProtoNames: true}.Marshal(v.Interface())
		return string(data), err == nil
	default:
		return "", false
	}
}

// safeImageType returns the type of an image that cannot hold script, and "" for anything else, SVG included.
func safeImageType(mediaType string) string {
	parsed, _, err := mime.ParseMediaType(mediaType)
	if err != nil || !slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp", "image/avif"}, parsed) {
		return ""
	}
	return parsed
}

func (s *server) media(c echo.Context) error {
	media, err := s.runs.GetMedia(c.Request().Context(),
		&pb.GetMediaRequest{RunId: c.Param("id"), Id: c.QueryParam("media"), Project: c.QueryParam("project")})
	if err != nil {
		return err
	}
	header := c.Response().Header()
	header.Set("Content-Security-Policy", inertPolicy)
	if imageType := safeImageType(media.GetMediaType()); imageType != "" {
		return c.Blob(http.StatusOK, imageType, media.GetData())
	}
	header.Set(echo.HeaderContentDisposition, `attachment; filename="attachment"`)
	return c.Blob(http.StatusOK, echo.MIMEOctetStream, media.GetData())
}
