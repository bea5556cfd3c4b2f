package client

import (
	"bytes"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/access"
	"github.com/backstep-dev/backstep/internal/api"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/ingest"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/testengine"
	"github.com/backstep-dev/backstep/trajectory"
)

func TestMain(m *testing.M) { testengine.Main(m) }

// backend is the receiver and the API on a real store. Nothing settles, so runs are not listed.
type backend struct {
	*testing.T
	store  *store.Store
	routes *http.ServeMux
	flags  serverFlags
}

func newBackend(t *testing.T) *backend {
	s, err := store.Open(t.Context(), store.Options{DSN: testengine.DSN(t)})
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	must(t, s.Migrate(t.Context()))
	logger := slog.New(slog.DiscardHandler)
	receiver := ingest.New(s, ingest.Options{Logger: logger})
	t.Cleanup(receiver.Close)
	gate, err := access.New(access.Options{Logger: logger})
	must(t, err)
	gate.Open(s)
	services, err := api.New(t.Context(), api.Options{
		Store: s, Gate: gate, Logger: logger,
		Assemble: func(t *dialect.Trace, idle bool, policy *grading.Policy) *trajectory.Run {
			return dialect.Assemble(t, dialect.Options{Idle: idle, Tools: policy.Tools})
		},
		Price: func(*trajectory.Run) {},
	})
	must(t, err)
	rest, err := services.Handler(t.Context())
	must(t, err)
	b := &backend{T: t, store: s, routes: http.NewServeMux()}
	b.routes.Handle("/api/", rest)
	b.routes.Handle("/api/v1/otlp/", http.StripPrefix("/api/v1/otlp", receiver))
	return b.through(b.routes.ServeHTTP)
}

// through returns the backend as it is seen through a handler.
func (b backend) through(handler http.HandlerFunc) *backend {
	listener := httptest.NewServer(handler)
	b.Cleanup(listener.Close)
	b.flags.Server = listener.URL
	return &b
}

func (b backend) in(project string) *backend {
	b.flags.Project = project
	return &b
}

func (b backend) impatient() *backend {
	b.flags.patience = time.Second
	return &b
}

type outcome struct {
	stdout, stderr string
	err            error
}

func (b *backend) importing(stdin string, files ...string) outcome {
	var stdout, stderr bytes.Buffer
	err := (&Import{Files: files, Server: b.flags}).run(b.Context(), strings.NewReader(stdin), &stdout, &stderr)
	return outcome{stdout.String(), stderr.String(), err}
}

func (b *backend) exporting(command Export) outcome {
	var stdout, stderr bytes.Buffer
	command.Server = b.flags
	if command.Output == "" {
		command.Output = "-"
	}
	err := command.run(b.Context(), &stdout, &stderr)
	return outcome{stdout.String(), stderr.String(), err}
}

func (o outcome) succeeded(t *testing.T) string {
	t.Helper()
	if o.err != nil {
		t.Fatalf("%v\n%s", o.err, o.stderr)
	}
	return o.stdout
}

// couldNotRun checks for an error that gives the exit status 2.
func (o outcome) couldNotRun(t *testing.T, cause string) {
	t.Helper()
	if o.err == nil || errors.Is(o.err, errIncomplete) || !strings.Contains(o.err.Error(), cause) {
		t.Errorf("got %v, want a failure that says %q", o.err, cause)
	}
}

func (b *backend) rest(method, path, body string) string {
	b.Helper()
	reply := httptest.NewRecorder()
	b.routes.ServeHTTP(reply, httptest.NewRequest(method, "/api/v1"+path, strings.NewReader(body)))
	if reply.Code != http.StatusOK {
		b.Fatalf("%s: %d %s", path, reply.Code, reply.Body)
	}
	return reply.Body.String()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is\n%.2000v\nwant\n%.2000v", what, got, want)
	}
}

// folder writes files, given as names and contents in turn.
func folder(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(files[i+1]), 0o600))
	}
	return dir
}

const (
	runID = "000000000000000000000000000000aa"
	chat  = `{"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":"Hello"}]}`
)

func spanLine(traceID, spanID string) string {
	return `{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"` + traceID + `","spanId":"` + spanID + `","name":"work"}]}]}]}` + "\n"
}
