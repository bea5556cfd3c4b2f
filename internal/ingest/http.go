package ingest

import (
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

const (
	protobufType = "application/x-protobuf"
	jsonType     = "application/json"
)

var routes = map[string]*signal{
	"/v1/traces":  traces,
	"/v1/logs":    logs,
	"/v1/metrics": metrics,
	// LangSmith wants the whole URL in the variable to which every other exporter adds the path.
	"/v1/traces/v1/traces": traces,
	// Langfuse's SDKs send here, whatever their host is set to.
	"/api/public/otel/v1/traces": traces,
}

// ServeHTTP serves OTLP/HTTP.
func (r *Receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	// A writer that cannot set deadlines is left to the timeouts of its server.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(r.options.ReadTimeout))
	mediaType, _, _ := mime.ParseMediaType(request.Header.Get("Content-Type"))
	isProtobuf := mediaType == protobufType || mediaType == "application/protobuf"

	reply, refused := r.serve(w, request, isProtobuf, mediaType == jsonType)
	if isProtobuf {
		w.Header().Set("Content-Type", protobufType)
	} else {
		w.Header().Set("Content-Type", jsonType)
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if refused != nil {
		r.refused.WithLabelValues(refused.label).Inc()
		r.discard(request)
		marshal := protojson.Marshal
		if isProtobuf {
			marshal = proto.Marshal
		}
		reply, _ = marshal(refused.status().Proto()) // its message is valid UTF-8
		if refused.retryable() {
			w.Header().Set("Retry-After", strconv.Itoa(int(refused.delay.Seconds())))
		}
		w.WriteHeader(refused.httpStatus)
	}
	// A client that has gone will send again.
	_, _ = w.Write(reply) //nolint:gosec // It is JSON or protobuf, and marked nosniff.
}

func (r *Receiver) serve(w http.ResponseWriter, request *http.Request, isProtobuf, isJSON bool) ([]byte, *refusal) {
	// An endpoint that was configured with a slash at its end gives //v1/traces.
	signal, ok := routes["/"+strings.Trim(request.URL.Path, "/")]
	switch {
	case request.URL.Path == "/api/public/ingestion":
		return nil, refuse(notFound, "this is Langfuse's older API, which is not OTLP; export with @langfuse/otel, Langfuse for Python 3 or newer, or any OTLP exporter")
	case !ok:
		return nil, refuse(notFound, "there is nothing at %.100q: this is Backstep's OTLP/HTTP receiver, "+
			"which takes POST at /v1/traces, /v1/logs and /v1/metrics; OTLP/gRPC and the dashboard have ports of their own", request.URL.Path)
	case request.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return nil, refuse(badMethod, "send OTLP with POST, not %.20s", request.Method)
	case !isProtobuf && !isJSON:
		return nil, refuse(unsupported, "Content-Type is %.100q: use %s or %s", request.Header.Get("Content-Type"), protobufType, jsonType)
	}
	project, refused := r.projectOf(request.Context(), request.Header.Values(projectHeader))
	if refused != nil {
		return nil, refused
	}
	if signal.encode == nil {
		r.discard(request)
		return signal.reply(0, "", isJSON), nil
	}

	coding := strings.ToLower(request.Header.Get("Content-Encoding"))
	if decompressors[coding] == nil && coding != "" && coding != "identity" {
		return nil, refuse(unsupported, "Content-Encoding is %.100q: use gzip, deflate, zstd or none", coding)
	}
	if refused := r.limiter.admit(project, 0, 0); refused != nil {
		return nil, refused
	}
	claim := r.budget.open(project)
	defer claim.close()
	body, refused := r.read(request.Body, coding, request.ContentLength, claim)
	if refused != nil {
		return nil, refused
	}
	// The deadline would otherwise cancel the request's context while it waits for its commit.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	return r.export(request.Context(), signal, body, isJSON, claim)
}

// discard reads the rest of a body. Most clients read no reply until they have sent it all, and
// would see only a broken connection.
func (r *Receiver) discard(request *http.Request) {
	if request.Header.Get("Expect") == "" {
		_, _ = io.CopyN(io.Discard, request.Body, 4*r.options.MaxRequestBytes)
	}
}
