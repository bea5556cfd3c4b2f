package replay

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/otlp"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	maxBodyBytes = 64 << 20
	// A session takes this much of spans and logs, and this many steps, in all.
	maxTraceBytes = 256 << 20
	maxSteps      = 100_000
)

var modelRoutes = map[string]modelapi.API{"/v1/chat/completions": modelapi.Chat, "/v1/responses": modelapi.Responses, "/v1/messages": modelapi.Anthropic}

// ServeHTTP serves the routes under the fork's URL, whose own path must have been stripped.
func (s *Session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := strings.TrimSuffix(r.URL.Path, "/")
	if r.Method == http.MethodGet && path == "" {
		s.describe(w)
		return
	}
	api, isModel := modelRoutes[path]
	if api = cmp.Or(api, modelapi.Chat); r.Method != http.MethodPost || !isModel && !slices.Contains([]string{"/v1/resolve", "/v1/stop", "/v1/traces", "/v1/logs", "/v1/metrics"}, path) {
		api.WriteError(w, http.StatusNotFound, fmt.Sprintf("a Backstep fork does not serve %s %s; it answers chat completions, responses and messages", r.Method, text.Line(path, 100)))
		return
	}
	body, err := readBody(w, r)
	switch {
	case err != nil:
	case isModel:
		err = s.serveModel(w, r, api, body)
	case path == "/v1/resolve":
		err = s.serveResolve(w, r, body)
	case path == "/v1/stop":
		s.Halt(errors.New("the program could not go on: " + text.Line(modelapi.ErrorMessage(body), 1000)))
		writeJSON(w, object{})
	default:
		err = s.serveOTLP(w, r, path, body)
	}
	if err != nil {
		api.WriteError(w, http.StatusBadRequest, "Backstep: "+err.Error())
	}
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	body := r.Body
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		unzipped, err := gzip.NewReader(http.MaxBytesReader(w, body, maxBodyBytes))
		if err != nil {
			return nil, err
		}
		body = unzipped
	default:
		return nil, fmt.Errorf("the body's encoding is %s; send it plain, or in gzip", text.Line(encoding, 40))
	}
	data, err := io.ReadAll(http.MaxBytesReader(w, body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fmt.Errorf("the body is over the limit of %d MiB", maxBodyBytes>>20)
	}
	return data, err
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // The program has gone, or it has its answer.
}

// describe tells the program what it needs to start where the recorded run did.
func (s *Session) describe(w http.ResponseWriter) {
	run := s.plan.lineage[len(s.plan.lineage)-1]
	var history []*trajectory.Message
	if i := slices.IndexFunc(run.Steps, func(step *trajectory.Step) bool { return step.ModelCall != nil && run.level(step) == "" }); i >= 0 {
		prompt := run.Steps[i].ModelCall.Input
		history = slices.DeleteFunc(slices.Clone(prompt[:max(0, lastUserMessage(prompt))]), isSystem)
	}
	messages := json.RawMessage("[]")
	if len(history) > 0 {
		messages = modelapi.ChatMessages(history)
	}
	writeJSON(w, object{"agent": run.Agent, "input": s.Input(), "conversation_id": run.ConversationID, "user_id": run.UserID, "history": messages})
}

func (s *Session) serveModel(w http.ResponseWriter, r *http.Request, api modelapi.API, body []byte) error {
	request, err := api.ReadRequest(body)
	if err != nil {
		return err
	}
	s.checkLength()
	s.mu.Lock()
	whole := s.conversations.Whole(request)
	s.mu.Unlock()
	step, err := s.answerModel(r.Context(), request, whole)
	switch {
	case err != nil:
		return err
	case step.ModelCall.Output != nil:
		if api == modelapi.Responses {
			s.mu.Lock()
			s.conversations.Keep(body, whole.Input, step.ModelCall.Output)
			s.mu.Unlock()
		}
		api.WriteReply(w, body, step.ModelCall)
	default:
		// The SDKs open a failed call's error with its status.
		status, _ := strconv.Atoi(step.Error[:min(3, len(step.Error))])
		if status < http.StatusBadRequest || status > 599 {
			status = http.StatusInternalServerError
		}
		api.WriteError(w, status, cmp.Or(step.Error, "the recording holds no reply to this call"))
	}
	return nil
}

func (s *Session) serveResolve(w http.ResponseWriter, r *http.Request, body []byte) error {
	var q question
	if err := json.Unmarshal(body, &q); err != nil {
		return fmt.Errorf("the body is not a step to resolve: %w", err)
	}
	if !slices.Contains(resolvableKinds, q.Kind) {
		return fmt.Errorf("kind is %q; use one of %v", text.Line(string(q.Kind), 40), resolvableKinds)
	}
	s.checkLength()
	reply, err := s.resolve(r.Context(), q)
	if err != nil {
		reply = ruling{Action: "stop", Error: err.Error()}
	}
	writeJSON(w, reply)
	return nil
}

// checkLength halts a program that loops without a live model call.
func (s *Session) checkLength() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ledger.Steps) >= maxSteps {
		_ = s.halt(fmt.Errorf("%w of %d steps", errOverCalls, maxSteps))
	}
}

// traces holds what a program has exported, in the order of first arrival.
type traces struct {
	all   []*dialect.Trace
	byID  map[pcommon.TraceID]*dialect.Trace
	bytes int
}

func (t *traces) of(id pcommon.TraceID) *dialect.Trace {
	if t.byID[id] == nil {
		if t.byID == nil {
			t.byID = map[pcommon.TraceID]*dialect.Trace{}
		}
		t.byID[id] = &dialect.Trace{ID: id}
		t.all = append(t.all, t.byID[id])
	}
	return t.byID[id]
}

func (s *Session) serveOTLP(w http.ResponseWriter, r *http.Request, path string, body []byte) error {
	isJSON := strings.HasPrefix(r.Header.Get("Content-Type"), "application/json")
	var received dialect.Trace
	switch path {
	case "/v1/traces":
		spans, _, err := otlp.Traces(body, isJSON)
		if err != nil {
			return err
		}
		// A trace that says it is a fork is read with every step marked, and the session must see which its program left unmarked.
		for _, resource := range spans.ResourceSpans().All() {
			resource.Resource().Attributes().Remove("backstep.fork.run_id")
		}
		received.Add(spans)
	case "/v1/logs":
		request := xxh3.Hash(body)
		logs, _, err := otlp.Logs(body, isJSON)
		if err != nil {
			return err
		}
		received.AddLogs(logs, request)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.traces.bytes += len(body); s.traces.bytes > maxTraceBytes {
		return fmt.Errorf("the fork's spans are over the limit of %d MiB", maxTraceBytes>>20)
	}
	for _, span := range received.Spans {
		trace := s.traces.of(span.TraceID())
		trace.Spans = append(trace.Spans, span)
	}
	for _, log := range received.Logs {
		trace := s.traces.of(log.TraceID())
		trace.Logs = append(trace.Logs, log)
	}
	if isJSON {
		writeJSON(w, object{})
	} else {
		w.Header().Set("Content-Type", "application/x-protobuf")
	}
	return nil
}
