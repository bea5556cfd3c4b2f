package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dataset"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

var errBodyTooLarge = fmt.Errorf("the body is over the limit of %d MiB", maxRequestBytes>>20)

// restJSON reads requests as people write them, where that differs from the proto's JSON form.
type restJSON struct{ runtime.JSONPb }

// protoPosition is where protojson found a fault, in text that the user never saw.
var protoPosition = regexp.MustCompile(`^proto:.(?:syntax error )?\(line \d+:\d+\): `)

func (m *restJSON) NewDecoder(body io.Reader) runtime.Decoder {
	return runtime.DecoderFunc(func(request any) error {
		data, err := io.ReadAll(body)
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return errBodyTooLarge
		} else if err != nil {
			return err
		}
		if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF"))); len(data) == 0 {
			return io.EOF
		}
		value, err := canon.Parse(string(data))
		if err != nil {
			return fmt.Errorf("the body is not JSON: %w", err)
		}
		object, isObject := value.(map[string]any)
		if !isObject {
			return errors.New("the body must be a JSON object")
		}
		if label, isLabel := request.(**pb.Label); isLabel {
			*label = &pb.Label{}
			request = *label
		}
		if batch, isBatch := request.(*pb.GradeBatchRequest); isBatch {
			return m.decodeBatch(object, batch)
		}
		return m.decode(object, request)
	})
}

func (m *restJSON) decode(object map[string]any, request any) error {
	if err := adaptReference(object); err != nil {
		return err
	}
	if options := objectOf(object["options"]); options != nil {
		if err := adaptReference(options); err != nil {
			return err
		}
		for _, policy := range listOf(options["tool_policies"]) {
			asText(objectOf(policy), "result")
		}
	}
	for i, task := range listOf(object["tasks"]) {
		if err := adaptTask(objectOf(task)); err != nil {
			return fmt.Errorf("tasks[%d]: %w", i, err)
		}
	}
	for key, prefix := range map[string]string{"verdict": "VERDICT_", "source": "LABEL_SOURCE_"} {
		if word, isText := object[key].(string); isText && !strings.HasPrefix(word, prefix) {
			object[key] = prefix + strings.ToUpper(word)
		}
	}
	adaptEdit(objectOf(object["edit"]))
	adaptTranscript(object["transcript"])
	asText(object, "policy")
	if err := m.Unmarshal([]byte(canon.Marshal(object)), request); err != nil {
		fault := protoPosition.ReplaceAllString(err.Error(), "")
		if message, isMessage := request.(proto.Message); isMessage {
			if field := badEnum.FindStringSubmatch(fault); field != nil {
				fault += "; use one of " + strings.Join(enumValues(message.ProtoReflect().Descriptor(), field[1], 4), ", ")
			}
		}
		return errors.New(fault)
	}
	return nil
}

var badEnum = regexp.MustCompile(`^invalid value for enum field (\w+):`)

// enumValues lists what a field of that JSON name takes, in a message or up to depth below it.
func enumValues(message protoreflect.MessageDescriptor, name string, depth int) (values []string) {
	fields := message.Fields()
	if field := fields.ByJSONName(name); field != nil && field.Enum() != nil {
		for i := 1; i < field.Enum().Values().Len(); i++ {
			values = append(values, string(field.Enum().Values().Get(i).Name()))
		}
	}
	for i := 0; values == nil && depth > 0 && i < fields.Len(); i++ {
		if inner := fields.Get(i).Message(); inner != nil {
			values = enumValues(inner, name, depth-1)
		}
	}
	return values
}

// adaptReference reads a request's reference as the grading package does, and puts the proto's form in its place.
func adaptReference(request map[string]any) error {
	reference, err := grading.ParseReference([]byte(canon.Marshal(request["reference"])))
	if reference == nil {
		return err
	}
	data, err := protojson.Marshal(wire.Reference(reference))
	request["reference"] = json.RawMessage(data)
	return err
}

// adaptTask reads a task as a file's is read, and puts the proto's form in its place.
func adaptTask(given map[string]any) error {
	task, _, err := dataset.FromRecord(given)
	if err != nil {
		return err
	}
	clear(given)
	data, err := protojson.Marshal(task)
	return errors.Join(err, json.Unmarshal(data, &given))
}

func adaptEdit(edit map[string]any) {
	for _, key := range []string{"tool_result", "tool_arguments", "tools", "state"} {
		asText(edit, key)
	}
	asText(objectOf(edit["settings"]), "extra")
	for _, call := range listOf(objectOf(edit["model_output"])["tool_calls"]) {
		asText(objectOf(call), "arguments")
	}
}

// asText turns a field that holds plain JSON into its text, which no Struct can round.
func asText(object map[string]any, key string) {
	if _, isText := object[key].(string); !isText && object[key] != nil {
		object[key] = canon.Marshal(object[key])
	}
}

func objectOf(value any) map[string]any {
	object, _ := value.(map[string]any)
	return object
}

func listOf(value any) []any {
	list, _ := value.([]any)
	return list
}
