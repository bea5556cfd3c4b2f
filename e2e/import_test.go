package e2e

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	importedChat = `{"id":"a","source":"chat","model":"m","messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":"Hello"}]}` + "\n"
	importedLog  = `{"task":"Count","steps":[{"kind":"execute","content":"Error: no table"},{"kind":"final","content":{"status":"failed_sql"}}]}` + "\n"
)

// client runs a command against the server, expects an exit status, and returns what it wrote.
func (s *server) client(t *testing.T, status int, stdin string, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	cmd := command("backstep", args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(cmd.Env, "BACKSTEP_SERVER="+s.URL), strings.NewReader(stdin), &out, &errs
	_ = cmd.Run()
	if code := cmd.ProcessState.ExitCode(); code != status {
		t.Fatalf("%v exited with %d, want %d\n%s%s", args, code, status, &out, &errs)
	}
	return out.String(), errs.String()
}

func TestImportAndExportFromTheCommandLine(t *testing.T) {
	t.Parallel()
	s := start(t, "backstep", append(append([]string{"serve", "--clickhouse", testengine.DSN(t)}, dashboardPorts...), otlpPorts...)...)
	file := filepath.Join(t.TempDir(), "runs.jsonl")
	must(t, os.WriteFile(file, []byte(importedChat+"{oops}\n"+importedLog), 0o600))

	stdout, stderr := s.client(t, 1, "", "import", file)
	if stdout != "Imported 2 runs (6 spans) from 1 file, with 1 bad record.\n" || !strings.HasPrefix(stderr, file+":2: it is not JSON") || strings.Count(stderr, "\n") != 1 {
		t.Errorf("the import wrote %q and %q", stdout, stderr)
	}
	s.client(t, 0, importedLog+importedChat, "import", "-")
	eventually(t, "both runs are listed", func() bool { return len(s.runs(t, "")) == 2 })
	for _, run := range s.runs(t, "") {
		_, page := fetch(t, http.MethodGet, s.URL+"/runs/"+run.GetId(), "")
		span := call(t, s, "/runs/"+run.GetId()+"/spans", "", &pb.ListSpansResponse{}).GetSpans()[0]
		if run.GetStartTime() != nil || span.GetStartTime() != nil || run.GetSpanCount() != 3 || strings.Contains(page, "Jan 1970") {
			t.Errorf("a run without times has some, or its spans were added twice: %v", run)
		}
	}

	failed, _ := s.client(t, 0, "", "export", "--verdict=fail", "--format=transcript")
	if strings.Count(failed, "\n") != 1 || !strings.Contains(failed, "no table") {
		t.Errorf("the failed runs are %s", failed)
	}
	all, _ := s.client(t, 0, "", "export")
	s.client(t, 0, all, "import", "--project=copy", "-")
	eventually(t, "the copies are listed", func() bool { return len(s.runs(t, "project=copy")) == 2 })
	if chat, _ := s.client(t, 0, "", "export", "--project=copy", "--agent=chat"); !strings.Contains(all, chat) || len(chat) == len(all) {
		t.Errorf("the copy of one run is %s", chat)
	}

	t.Run("a terminal shows progress", func(t *testing.T) {
		cmd := command("backstep", "import", "--server", s.URL, file)
		terminal, err := pty.Start(cmd)
		must(t, err)
		defer terminal.Close()
		var shown bytes.Buffer
		_, _ = shown.ReadFrom(terminal) // It fails once the command has ended.
		_ = cmd.Wait()
		if !strings.Contains(shown.String(), "Importing") {
			t.Errorf("the terminal showed %q", &shown)
		}
	})

	s.stop(t)
	for _, args := range [][]string{{"import", file}, {"export"}} {
		if _, stderr := s.client(t, 2, "", args...); !strings.Contains(stderr, "no Backstep answers at "+s.URL) {
			t.Errorf("%v wrote %q", args, stderr)
		}
	}
}

func TestImportWorksAgainstTheUIAlone(t *testing.T) {
	t.Parallel()
	dsn := testengine.DSN(t)
	ui := start(t, "ui", append([]string{"--clickhouse", dsn}, dashboardPorts...)...)
	ui.client(t, 0, importedChat, "import", "-")
	start(t, "collector", append([]string{"--clickhouse", dsn, "--http-addr=127.0.0.1:0"}, otlpPorts...)...)
	eventually(t, "a collector has settled the run", func() bool { return len(ui.runs(t, "")) == 1 })
	if transcript, _ := ui.client(t, 0, "", "export", "--format=transcript"); !strings.Contains(transcript, `"content":"Hello"`) {
		t.Errorf("the transcript is %s", transcript)
	}
}
