package api

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/backstep-dev/backstep/internal/access"
)

// ClickHouse has no locks, so whatever needs one, or lives in memory, happens in one process. The others pass
// such requests on with the caller's own key or session, and the coordinator checks and audits them.

const (
	// forwardPath takes a method's request in protobuf, and answers with a status whose one detail is the reply.
	forwardPath = "/api/internal"
	forwardType = "application/x-backstep-forward"
	// forwardedHeader keeps a request from being passed on twice.
	forwardedHeader = "Backstep-Forwarded"
)

var (
	coordinatedMethods = strings.Fields(`GetReplay ChangeDataset DeleteDataset DeleteRuns PlanExperiment ReportTrial GetExperiment GateExperiment ListAlerts`)

	errNoCoordinator  = status.Error(codes.Unavailable, "the coordinator is not answering; try again in a moment")
	errNotCoordinator = status.Error(codes.FailedPrecondition, "--coordinator names a process that has a --coordinator of its own")
)

func isCoordinated(method string) bool {
	return scopeOfMethod[method] == access.Replay || slices.Contains(coordinatedMethods, method)
}

// coordinator is how another process reaches it.
type coordinator struct {
	url    *url.URL
	gate   *access.Gate
	logger *slog.Logger
	proxy  *httputil.ReverseProxy
}

func newCoordinator(o Options) *coordinator {
	c := &coordinator{url: o.Coordinator, gate: o.Gate, logger: o.Logger}
	transport := http.DefaultTransport.(*http.Transport).Clone() //nolint:forcetypeassert // It is documented.
	transport.Proxy, transport.MaxIdleConnsPerHost = nil, 64
	c.proxy = &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: slog.NewLogLogger(o.Logger.Handler(), slog.LevelWarn),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(c.url)
			// This process has checked where a browser's request came from.
			r.Out.Header.Del("Origin")
			c.mark(r.Out)
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			serveStream(w, func(io.Writer) error { return c.failure(r.Context(), err) })
		},
	}
	return c
}

func (c *coordinator) mark(r *http.Request) {
	r.Header.Set(forwardedHeader, "1")
	c.gate.PassOn(r)
}

func (c *coordinator) failure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	c.logger.Error("the coordinator is not answering", "url", c.url.Redacted(), "error", err)
	return errNoCoordinator
}

func (c *coordinator) call(ctx context.Context, method string, request proto.Message) (proto.Message, error) {
	body, err := proto.Marshal(request)
	if err != nil {
		return nil, invalid("%v", err)
	}
	forward, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url.JoinPath(forwardPath, method).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	c.mark(forward)
	response, err := c.proxy.Transport.RoundTrip(forward)
	if err != nil {
		return nil, c.failure(ctx, err)
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return nil, c.failure(ctx, err)
	}
	var outcome statuspb.Status
	if response.Header.Get("Content-Type") != forwardType || proto.Unmarshal(body, &outcome) != nil || outcome.GetCode() == 0 && len(outcome.GetDetails()) != 1 {
		return nil, status.Errorf(codes.Unavailable, "the coordinator's address answers with %s: %.200q", response.Status, bytes.TrimSpace(body))
	}
	if outcome.GetCode() != 0 {
		return nil, status.ErrorProto(&outcome)
	}
	return outcome.GetDetails()[0].UnmarshalNew()
}

// coordinated serves a route in the coordinator alone.
func (s *Server) coordinated(here http.Handler) http.Handler {
	if s.coordinator == nil {
		return here
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(forwardedHeader) != "" {
			serveStream(w, func(io.Writer) error { return errNotCoordinator })
			return
		}
		// A backup or a restore can take hours, and the coordinator ends one that stalls.
		if r.PathValue("token") == "" {
			control := http.NewResponseController(w)
			_ = control.SetReadDeadline(time.Time{})
			r.Body = io.NopCloser(upload{r.Body, control})
		}
		s.coordinator.proxy.ServeHTTP(w, r)
	})
}

// forwardedCalls answers [coordinator.call].
func (s *Server) forwardedCalls() http.Handler {
	conn := s.local()
	answer := func(w http.ResponseWriter, r *http.Request) (*anypb.Any, error) {
		method, found := conn.methods["/"+r.PathValue("service")+"/"+r.PathValue("method")]
		if _, err := s.gate.Identify(r.Context()); err != nil {
			return nil, err
		} else if s.coordinator != nil {
			return nil, errNotCoordinator
		} else if !found || !isCoordinated(r.PathValue("method")) {
			return nil, status.Error(codes.Unimplemented, "the coordinator does not take this method; run the same version in every process")
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
		if err != nil {
			return nil, invalid("%v", err)
		}
		reply, err := method.handler(method.service, r.Context(), func(into any) error { return proto.Unmarshal(body, into.(proto.Message)) }, s.guard) //nolint:forcetypeassert // Generated code passes a message.
		if err != nil {
			return nil, err
		}
		return anypb.New(reply.(proto.Message)) //nolint:forcetypeassert // Generated code returns a message.
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, err := answer(w, r)
		outcome := &statuspb.Status{Details: []*anypb.Any{reply}}
		if err != nil {
			outcome = status.Convert(err).Proto()
		}
		body, _ := proto.Marshal(outcome) // An empty body reads as no answer.
		w.Header().Set("Content-Type", forwardType)
		_, _ = w.Write(body)
	})
}
