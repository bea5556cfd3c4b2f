package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	// The binaries are built from app, so a change to it must invalidate cached results.
	_ "github.com/backstep-dev/backstep/internal/app"
	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const patience = 90 * time.Second

// binDir is kept between runs, so that unchanged binaries are not linked again.
var binDir = filepath.Join("..", ".build", "e2e"+raceFlag)

func TestMain(m *testing.M) {
	if output, err := exec.Command("go", "build", raceFlag, "-o", binDir+"/", "../cmd/...", "../examples/run").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building the binaries: %v\n%s", err, output)
		os.Exit(1)
	}
	testengine.Main(m)
}

// command runs a built binary with none of the caller's settings for Backstep or for a model.
func command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(binDir, name), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), regexp.MustCompile(`^(OTEL_|OPENAI_|ANTHROPIC_|BACKSTEP_)`).MatchString)
	cmd.Env = append(cmd.Env, "GORACE=halt_on_error=1", "TEST_MODEL_KEY="+modelKey)
	if engine := os.Getenv("BACKSTEP_ENGINE"); engine != "" {
		cmd.Env = append(cmd.Env, "BACKSTEP_ENGINE="+engine)
	}
	return cmd
}

const modelKey = "made-up-key-for-tests"

// server is a running binary.
type server struct {
	// URL is the dashboard's, and OTLP that of OTLP over HTTP. GRPC and OTLPGRPC are host:port.
	URL, OTLP, GRPC, OTLPGRPC string

	cmd    *exec.Cmd
	output lockedBuffer
	exited chan struct{}
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

var (
	dashboardPorts = []string{"--http-addr=127.0.0.1:0", "--grpc-addr=127.0.0.1:0"}
	otlpPorts      = []string{"--otlp-http-addr=127.0.0.1:0", "--otlp-grpc-addr=127.0.0.1:0"}
)

// serve starts `backstep serve` on free ports, with its own embedded engine and a fresh data folder.
// Later flags override those. It is stopped when the test ends, and must then exit cleanly.
// A test that names neither a folder nor a database gets one on the outside server, if there is one.
func serve(t testing.TB, args ...string) *server {
	t.Helper()
	if testengine.IsOutside() && !slices.Contains(args, "--data") && !slices.Contains(args, "--clickhouse") {
		args = append(slices.Clone(args), "--clickhouse", testengine.DSN(t))
	}
	return start(t, "backstep", slices.Concat([]string{"serve", "--data", t.TempDir()}, dashboardPorts, otlpPorts, args)...)
}

func start(t testing.TB, name string, args ...string) *server {
	t.Helper()
	return startCommand(t, command(name, args...))
}

func startCommand(t testing.TB, cmd *exec.Cmd) *server {
	t.Helper()
	s, name := &server{cmd: cmd, exited: make(chan struct{})}, filepath.Base(cmd.Path)
	s.cmd.Stdout, s.cmd.Stderr = &s.output, &s.output
	must(t, s.cmd.Start())
	go func() {
		_ = s.cmd.Wait()
		close(s.exited)
	}()
	t.Cleanup(func() {
		s.stop(t)
		if t.Failed() {
			t.Logf("%s wrote:\n%s", name, s.output.String())
		}
	})
	// The first start may have to fetch the engine.
	for deadline := time.After(10 * time.Minute); !strings.Contains(s.output.String(), "is ready"); {
		select {
		case <-s.exited:
			t.Fatalf("%s exited before it was ready", name)
		case <-deadline:
			t.Fatalf("%s did not become ready", name)
		case <-time.After(20 * time.Millisecond):
		}
	}
	announced := func(label string) string {
		if found := regexp.MustCompile(`(?m)^  (?:` + label + `) +(\S+)$`).FindStringSubmatch(s.output.String()); found != nil {
			return found[1]
		}
		return ""
	}
	s.URL, s.OTLP, s.GRPC = announced("Dashboard|Health"), announced("OTLP/HTTP"), announced("gRPC API")
	s.OTLPGRPC = strings.TrimPrefix(announced("OTLP/gRPC"), "http://")
	// A log in JSON has an entry in place of the announcement.
	if entry := gjson.Get(s.output.String(), `..#(msg=="Backstep is ready")`); entry.Exists() {
		s.URL, s.OTLP = entry.Get("http").Str, entry.Get("otlp_http").Str
	}
	return s
}

// stop asks the server to shut down, and fails the test unless it exits cleanly or was killed.
func (s *server) stop(t testing.TB) {
	t.Helper()
	_ = s.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-s.exited:
	case <-time.After(patience):
		s.kill()
		t.Error("the server did not shut down")
	}
	if code := s.cmd.ProcessState.ExitCode(); code > 0 {
		t.Errorf("the server exited with %d", code)
	}
}

func (s *server) kill() {
	_ = s.cmd.Process.Kill()
	<-s.exited
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// fetch sends a request and returns the reply's status and body. headers are names and values in turn.
func fetch(t testing.TB, method, url, body string, headers ...string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(reply)
}

// call makes a REST request that must succeed: a POST if it has a body, and otherwise a GET.
func call[M proto.Message](t testing.TB, s *server, path, body string, reply M) M {
	t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	status, text := fetch(t, method, s.URL+"/api/v1"+path, body)
	if status != http.StatusOK {
		t.Fatalf("%s %s: %d %s", method, path, status, text)
	}
	must(t, protojson.Unmarshal([]byte(text), reply))
	return reply
}

func (s *server) run(t testing.TB, id string) *pb.Run {
	t.Helper()
	return call(t, s, "/runs/"+id, "", &pb.Run{})
}

// runs lists every page of runs that a query such as "project=demo" selects.
func (s *server) runs(t testing.TB, query string) []*pb.Run {
	t.Helper()
	var runs []*pb.Run
	for token := ""; ; {
		page := call(t, s, "/runs?page_size=200&page_token="+token+"&"+query, "", &pb.ListRunsResponse{})
		if runs, token = append(runs, page.GetRuns()...), page.GetNextPageToken(); token == "" {
			return runs
		}
	}
}

// export posts an OTLP/JSON trace request that must be accepted.
func (s *server) export(t testing.TB, json string) {
	t.Helper()
	if status, reply := fetch(t, http.MethodPost, s.OTLP+"/v1/traces", json, "Content-Type", "application/json"); status != http.StatusOK {
		t.Fatalf("export: %d %s", status, reply)
	}
}

// findingCodes returns the codes of the findings that have the severity, or of all when it is unspecified.
func findingCodes(grades []*pb.Grade, severity pb.Severity) []string {
	var codes []string
	for _, grade := range grades {
		for _, finding := range grade.GetFindings() {
			if severity == pb.Severity_SEVERITY_UNSPECIFIED || finding.GetSeverity() == severity {
				codes = append(codes, finding.GetCode())
			}
		}
	}
	return slices.Compact(codes)
}
