package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/corpus"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

var recordRelease = flag.String("release", "", "write this checkout's samples into testdata/released/samples/NAME")

const samples = "../testdata/released/samples"

// missingFrom says what a JSON value lacks of an earlier one. It may have gained fields.
func missingFrom(got, want any, path string) string {
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for key, field := range want {
			if missing := missingFrom(object[key], field, path+"/"+key); missing != "" {
				return missing
			}
		}
	case []any:
		list, _ := got.([]any)
		if len(list) != len(want) {
			return fmt.Sprintf("%s has %d items, want %d", path, len(list), len(want))
		}
		for i := range want {
			if missing := missingFrom(list[i], want[i], fmt.Sprint(path, "/", i)); missing != "" {
				return missing
			}
		}
	default:
		if got != want {
			return fmt.Sprintf("%s is %.200q, want %.200q", path, fmt.Sprint(got), fmt.Sprint(want))
		}
	}
	return ""
}

// reply reads JSON or JSON Lines, as a list.
func (s *server) reply(t *testing.T, path string) any {
	status, body := fetch(t, http.MethodGet, s.URL+"/api/v1"+path, "")
	if !json.Valid([]byte(body)) {
		body = strings.ReplaceAll(strings.TrimSpace(body), "\n", ",")
	}
	value, err := canon.Parse("[" + body + "]")
	if status != http.StatusOK || err != nil {
		t.Fatalf("%s: %d %.300s", path, status, body)
	}
	return value
}

func TestWhatEveryReleaseWroteOpensWhole(t *testing.T) {
	t.Parallel()
	releases, _ := filepath.Glob(samples + "/*")
	if len(releases) == 0 {
		t.Fatal("there are no samples")
	}
	for _, dir := range releases {
		replies, err := canon.Parse(readFile(t, dir+"/replies.json"))
		must(t, err)
		data := t.TempDir()
		succeed(t, exec.Command("tar", "-xzf", dir+"/data.tar.gz", "-C", data))
		opened, restored := serve(t, "--data", data), serve(t)
		restored.client(t, 0, "", "restore", dir+"/backup.tar.zst")
		for path, want := range replies.(map[string]any) {
			for from, s := range map[string]*server{"folder": opened, "backup": restored} {
				if missing := missingFrom(s.reply(t, path), want, path); missing != "" {
					t.Errorf("the %s of %s: %s", from, dir, missing)
				}
			}
		}
		opened.client(t, 0, "", "policy", "check", dir+"/policy.yaml")
		for _, format := range []string{"jsonl", "yaml", "csv"} {
			if tasks, _ := opened.client(t, 0, "", "dataset", "export", dir+"/tasks."+format); tasks != readFile(t, dir+"/tasks.jsonl") {
				t.Errorf("%s/tasks.%s holds %s", dir, format, tasks)
			}
		}
		opened.client(t, 0, "", "test", dir+"/run.fixture.json", "--", filepath.Join(binDir, "run"))
		opened.client(t, 0, "", "gate", "nightly", "--baseline", dir+"/baseline.json")
	}
}

func TestAFileOfALaterVersionIsRefusedAsSuch(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{
		"policy.yaml": "new_section: 1\nbackstep_policy: N\n", "tasks.yaml": "tasks: [a]\nbackstep_dataset: N\n", "tasks.json": `{"backstep_dataset":N,"tasks":["a"]}`,
		"tasks.jsonl": `{"backstep_dataset":N,"input":"a"}`, "tasks.csv": "input,backstep_dataset\na,N\n",
	} {
		command := map[bool][]string{true: {"policy", "check"}, false: {"dataset", "export"}}[name == "policy.yaml"]
		read := func(status int, text string) string {
			_, stderr := (&server{URL: "http://127.0.0.1:1"}).client(t, status, "", append(command, tempFile(t, name, text))...)
			return stderr
		}
		if said := read(2, strings.Replace(text, "N", "2", 1)); !strings.Contains(said, "upgrade Backstep") || strings.Contains(said, "new_section") {
			t.Errorf("%s: %s", name, said)
		}
		if said := read(0, strings.NewReplacer("N", "1", "new_section: 1\n", "").Replace(text)); strings.Contains(said, "backstep_") {
			t.Errorf("%s: %s", name, said)
		}
	}
}

func TestRecordARelease(t *testing.T) {
	if *recordRelease == "" {
		t.Skip("it runs with -release NAME")
	}
	dir, data := filepath.Join(samples, *recordRelease), t.TempDir()
	must(t, os.Mkdir(dir, 0o755))
	config := readFile(t, newProvider(t).config) + "judge: {models: [small], rubrics: [goal_drift], sample_share: 0}\nalerts: {every: 1s, rules: [{name: any, measure: runs, above: 0}]}\n"
	s := serve(t, "--data", data, "--config", tempFile(t, "config.yaml", config))
	agent := command("run", "order-support", "Please refund order 1002, it arrived with a scratch.")
	agent.Env = append(agent.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+s.OTLP)
	succeed(t, agent)
	eventually(t, "the agent's run is listed", func() bool { return len(s.runs(t, "running=false")) == 1 })
	s.client(t, 0, "", "fixture", s.runs(t, "")[0].GetId(), "-o", dir+"/run.fixture.json")
	s.client(t, 0, "", "policy", "init", "-o", dir+"/policy.yaml")

	s.exportInto(t, "default", spokenBy(1, "u1", "c1", "one"), spokenBy(2, "u2", "c2", "two"), spokenBy(4, "u4", "c4", "deleted"))
	s.post(t, corpus.Load(t, "openai-otel/parallel")[0].Exports)
	one, two := newTrace(1).id.String(), newTrace(2).id.String()
	s.fork(t, one, stepNamed(t, s.run(t, one), "lookup").GetId(), `,"edit":{"tool_result":"late"}`, succeeded)
	call(t, s, "/runs/"+two+"/labels", `{"verdict":"fail","note":"it's \\ wrong é","score":0.25}`, &pb.Label{})
	call(t, s, "/views", `{"view":{"name":"Failures","query":"verdict:fail"}}`, &pb.View{})
	call(t, s, "/keys", `{"name":"agent","scopes":["ingest"]}`, &pb.Key{})
	s.client(t, 0, "", "dataset", "add", "cases", "--run", one)
	s.planOf(t, "cases", "nightly", spokenBy(3, "harness", "c3", "one"))
	s.client(t, 0, "", "gate", "nightly", "--save-baseline", dir+"/baseline.json")
	s.client(t, 0, "", "dataset", "add", "cases", exampleTasks)
	for _, format := range []string{"jsonl", "yaml", "csv"} {
		s.client(t, 0, "", "dataset", "export", "cases", "-o", dir+"/tasks."+format)
	}
	call(t, s, "/runs/"+two+":judge", "{}", &pb.GradeResponse{})
	call(t, s, "/runs:delete", `{"user_id":"u4"}`, &pb.Deletion{})
	s.feedbackOn(t, 1, "too slow")
	s.awaitFound(t, "feedback:fail", one)
	eventually(t, "all is settled", func() bool { return len(s.runs(t, "running=true")) == 0 })

	// A run's steps and fresh grades are left out, since a later release may read the same spans better.
	paths := []string{"/runs?include_forks=true&page_size=1000", "/runs?query=shipped", "/datasets/cases?version=1", "/datasets/cases?version=2", "/experiments/nightly", "/views", "/keys"}
	for _, id := range runIDs(s.runs(t, "include_forks=true")) {
		paths = append(paths, "/runs/"+id+"/export", "/runs/"+id+"/labels", "/runs/"+id+"/replays")
	}
	replies := map[string]any{}
	for _, path := range paths {
		replies[path] = s.reply(t, path)
	}
	must(t, os.WriteFile(dir+"/replies.json", []byte(canon.Marshal(replies)+"\n"), 0o644))
	s.client(t, 0, "", "backup", dir+"/backup.tar.zst")
	s.stop(t)
	// The rest of the folder is written again at each start.
	succeed(t, exec.Command("tar", "-czf", dir+"/data.tar.gz", "--owner=0", "--group=0", "--numeric-owner", "-C", data, "clickhouse/clickhouse", "clickhouse/version"))
}
