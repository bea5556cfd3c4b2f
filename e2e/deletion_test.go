package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// spokenBy is a finished run of a user, in which they say some words.
func spokenBy(number int, user, conversation, words string) *trace {
	run := newTrace(number).addLookup("shipped to "+words+strings.Repeat(" and so on", 40), "It went to "+words)
	first := run.spans.At(0).Attributes()
	first.PutStr("gen_ai.response.id", fmt.Sprint("response-", number))
	first.PutStr("gen_ai.input.messages", "["+strings.Replace(question, "Where is", words+" where is", 1)+"]")
	run.add(1, 0, "invoke_agent support", "gen_ai.operation.name", "invoke_agent", "user.id", user, "gen_ai.conversation.id", conversation,
		"service.version", words, "deployment.environment.name", words)
	return run
}

func (s *server) exportInto(t *testing.T, project string, runs ...*trace) {
	t.Helper()
	for _, run := range runs {
		if status, reply := fetch(t, http.MethodPost, s.OTLP+"/v1/traces", run.json(t), "Content-Type", "application/json", "Backstep-Project", project); status != http.StatusOK {
			t.Fatalf("export: %d %s", status, reply)
		}
	}
}

// feedbackOn sends a user's comment that names only a response of a run from spokenBy.
func (s *server) feedbackOn(t *testing.T, number int, note string) {
	t.Helper()
	body := fmt.Sprintf(`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"eventName":"gen_ai.evaluation.result","attributes":[
		{"key":"gen_ai.response.id","value":{"stringValue":"response-%d"}},{"key":"gen_ai.evaluation.score.label","value":{"stringValue":"thumbs_down"}},
		{"key":"gen_ai.evaluation.explanation","value":{"stringValue":%q}}]}]}]}]}`, number, note)
	if status, reply := fetch(t, http.MethodPost, s.OTLP+"/v1/logs", body, "Content-Type", "application/json"); status != http.StatusOK {
		t.Fatalf("feedback: %d %s", status, reply)
	}
}

func (s *server) awaitListed(t *testing.T, project string, ids ...string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s lists just %v", project, ids), func() bool { return sameSet(runIDs(s.runs(t, "include_forks=true&project="+project)), ids) })
}

func (s *server) wantGone(t *testing.T, project string, ids ...string) {
	t.Helper()
	listed := runIDs(s.runs(t, "include_forks=true&project="+project))
	for _, id := range ids {
		s.wantRefusal(t, http.MethodGet, "/runs/"+id+"?project="+project, "", http.StatusNotFound, "there is no run")
		if slices.Contains(listed, id) {
			t.Errorf("run %s is listed", id)
		}
	}
}

// planOf plans an experiment with the tasks of a dataset, and reports a run as the trial of the first.
func (s *server) planOf(t *testing.T, dataset, experiment string, trial *trace) {
	t.Helper()
	tasks, _ := s.client(t, 0, "", "dataset", "export", dataset)
	call(t, s, "/experiments", fmt.Sprintf(`{"name":%q,"trials":1,"tasks":[%s]}`, experiment, strings.ReplaceAll(strings.TrimSpace(tasks), "\n", ",")), &pb.Experiment{})
	s.export(t, trial.json(t))
	first := call(t, s, "/datasets/"+dataset, "", &pb.Dataset{}).GetTasks()[0].GetId()
	call(t, s, "/experiments/"+experiment+":report", fmt.Sprintf(`{"task_id":%q,"trial":1,"run_ids":[%q]}`, first, trial.id), &pb.Trial{})
}

func TestDeletedDataStaysGoneAndLeavesTheDisk(t *testing.T) {
	t.Parallel()
	// The text index shares the beginnings of words, so the disk is searched for their ends.
	const secret, other, elsewhere = "zzq7x3kv9w5", "yyj2m8rb4t6", "xxh5n1dc7p3"
	const alice = "alice-" + secret
	data, model := t.TempDir(), newProvider(t)
	flags := []string{"--data", data, "--config", tempFile(t, "config.yaml", readFile(t, model.config)+"retention: {purge_delay: 4s}\n")}
	s := serve(t, flags...)
	first, second, bobs := spokenBy(1, alice, "c1", secret), spokenBy(2, alice, "c2", secret), spokenBy(3, "bob", "c3", other)
	one, two, three := first.id.String(), second.id.String(), bobs.id.String()
	s.exportInto(t, "default", first, second, bobs)
	s.exportInto(t, "shop", spokenBy(1, alice[:5], "c1", elsewhere))
	edit := `,"edit":{"tool_result":"` + secret + `"}`
	fork := s.fork(t, one, stepNamed(t, s.run(t, one), "lookup").GetId(), edit, succeeded)
	forkOfFork := s.fork(t, fork.GetId(), stepNamed(t, fork, "lookup").GetId(), edit, succeeded)
	s.awaitListed(t, "default", one, two, three, fork.GetId(), forkOfFork.GetId())
	s.feedbackOn(t, 1, secret)
	s.awaitFound(t, "feedback:fail", one)
	call(t, s, "/runs/"+two+"/labels", `{"verdict":"fail","note":"`+secret+`"}`, &pb.Label{})
	s.client(t, 0, "", "dataset", "add", "cases", "--run", one)
	s.client(t, 0, "", "dataset", "add", "cases", "--run", three)
	copied := call(t, s, "/datasets/cases", "", &pb.Dataset{}).GetTasks()[0].GetId()
	s.client(t, 0, fmt.Sprintf(`{"id":%q,"input":"corrected %s","expected":%[2]q}`, copied, secret), "dataset", "add", "cases", "-")
	trial := spokenBy(4, "harness", "c4", secret)
	s.planOf(t, "cases", "nightly", trial)
	hanging := call(t, s, "/replays", replayBody(two, s.run(t, two).GetSteps()[1].GetId(), `,"edit":{"system_prompt":"hang"}`), &pb.Replay{})
	eventually(t, "the replay has called the model", func() bool { return strings.Contains(strings.Join(model.sent(), ""), `"hang"`) })
	setAside(t, data, "content")

	want := []string{"content", "content detached", "datasets", "documents", "documents index", "expectations", "experiments", "labels", "logs", "replays", "runs", "spans", "trials"}
	if got := placesOf(t, data, secret[2:]); !slices.Equal(got, want) {
		t.Fatalf("before the deletion, the secret is in %v, want %v", got, want)
	}

	for _, body := range []string{`{}`, `{"user_id":"a","run_id":"b"}`} {
		s.wantRefusal(t, http.MethodPost, "/runs:delete", body, http.StatusBadRequest, "exactly one")
	}
	s.wantRefusal(t, http.MethodPost, "/runs:delete", `{"whole_project":true}`, http.StatusBadRequest, "project's name")
	s.wantRefusal(t, http.MethodPost, "/runs:delete", `{"run_id":"7"}`, http.StatusBadRequest, "not a run id")
	out, _ := s.client(t, 2, "", "delete", "--run", one)
	wantPatterns(t, out, `would delete 3 runs`, `leaves 1 dataset task`)
	s.run(t, forkOfFork.GetId())

	out, _ = s.client(t, 0, "", "delete", "--user", alice, "--yes")
	wantPatterns(t, out, `Deleted [45] runs`, `leaves 1 dataset task`)
	s.wantGone(t, "default", one, two, fork.GetId(), forkOfFork.GetId())
	for _, replay := range []string{hanging.GetId(), fork.GetFork().GetReplayId()} {
		s.wantRefusal(t, http.MethodGet, "/replays/"+replay, "", http.StatusNotFound, "no replay")
	}
	if tasks := call(t, s, "/datasets/cases", "", &pb.Dataset{}).GetTasks(); len(tasks) != 2 {
		t.Errorf("the copies were not asked for, and the dataset has %v", tasks)
	}

	// The copies can be asked for later, though the runs that lead to them are gone.
	out, _ = s.client(t, 0, "", "delete", "--user", alice, "--dataset-copies", "--yes")
	wantPatterns(t, out, `Deleted 1 run and 1 dataset task`)
	for version, count := range []int{0, 1, 1} {
		got := call(t, s, fmt.Sprint("/datasets/cases?version=", version+1), "", &pb.Dataset{})
		if len(got.GetTasks()) != count || int(got.GetTaskCount()) != count || strings.Contains(got.String(), secret) {
			t.Errorf("version %d is %v", version+1, got)
		}
	}
	if e := call(t, s, "/experiments/nightly", "", &pb.Experiment{}); len(e.GetTasks()) != 1 || strings.Contains(e.String(), secret) {
		t.Errorf("the experiment is %v", e)
	}
	s.export(t, first.json(t))
	s.wantGone(t, "default", one, trial.id.String())

	// A process that has not seen the deletion gets late spans, late feedback, a trace that began
	// before it, and one that began after.
	s.stop(t)
	s = serve(t, flags...)
	late, fresh := spokenBy(5, alice, "c5", secret), newTrace(6)
	fresh.start = time.Now()
	fresh.add(1, 0, "invoke_agent support", "gen_ai.operation.name", "invoke_agent", "user.id", alice)
	s.exportInto(t, "default", second, late, fresh)
	s.feedbackOn(t, 2, secret)
	s.wantGone(t, "default", two)
	s.awaitListed(t, "default", three, fresh.id.String())
	s.wantGone(t, "default", late.id.String())
	call(t, s, "/runs:delete", `{"run_id":"`+fresh.id.String()+`"}`, &pb.Deletion{})

	s.client(t, 0, `{"input":"`+elsewhere+`"}`, "dataset", "add", "own", "-", "--project", "shop")
	s.awaitListed(t, "shop", one)
	deletion := call(t, s, "/runs:delete", `{"project":"shop","whole_project":true}`, &pb.Deletion{})
	deleted := time.Now()
	if deletion.GetRunCount() != 1 || deletion.GetTaskCount() != 1 || deletion.GetPurgeTime().AsTime().After(deleted.Add(4*time.Second)) {
		t.Errorf("the project's deletion is %v", deletion)
	}
	s.wantGone(t, "shop", one)
	s.wantRefusal(t, http.MethodGet, "/datasets/own?project=shop", "", http.StatusNotFound, "no dataset")
	s.exportInto(t, "shop", spokenBy(1, "carol", "c1", elsewhere), spokenBy(2, "carol", "c2", other))

	var left []string
	defer func() {
		if t.Failed() {
			t.Logf("left on the disk: %v", left)
		}
	}()
	eventually(t, "the bytes have left the disk", func() bool {
		left = placesOf(t, data, secret[2:], elsewhere[2:])
		return len(left) == 0
	})
	t.Logf("the bytes left the disk %s after the last deletion", time.Since(deleted).Round(100*time.Millisecond))
	if got := placesOf(t, data, other[2:]); !slices.Contains(got, "content") || !slices.Contains(got, "documents index") {
		t.Errorf("what was not deleted is only in %v", got)
	}
	s.awaitListed(t, "shop", two)
	s.awaitFound(t, other, three)
	if log := s.output.String(); strings.Contains(log, secret) || strings.Contains(log, "sweep failed") {
		t.Error("the server's log has the secret, or a failed sweep")
	}
}

func TestUnsettledRunsOfAConversationAreDeleted(t *testing.T) {
	t.Parallel()
	dsn := testengine.HTTPDSN(t)
	ui := start(t, "ui", append([]string{"--clickhouse", dsn}, dashboardPorts...)...)
	// No collector runs yet, so nothing is settled.
	ui.OTLP = ui.URL + "/api/v1/otlp"
	const conversation = `it's \ "one" ? @project`
	doomed, kept := spokenBy(1, "alice", conversation, "one"), spokenBy(2, "alice", "another", "two")
	unnamed, root := newTrace(3).addLookup("shipped", "Shipped."), newTrace(3)
	root.add(1, 0, "invoke_agent support", "gen_ai.operation.name", "invoke_agent", "gen_ai.conversation.id", conversation)
	ui.exportInto(t, "default", doomed, kept, unnamed)
	out, _ := ui.client(t, 0, "", "delete", "--conversation", conversation, "--yes")
	wantPatterns(t, out, `Deleted 1 run `)
	ui.wantGone(t, "default", doomed.id.String())

	collector := start(t, "collector", append([]string{"--clickhouse", dsn, "--http-addr=127.0.0.1:0"}, otlpPorts...)...)
	ui.awaitListed(t, "default", kept.id.String(), unnamed.id.String())
	// Only its last span says whose this run is.
	collector.exportInto(t, "default", root, doomed)
	ui.awaitListed(t, "default", kept.id.String())
	ui.wantGone(t, "default", doomed.id.String(), unnamed.id.String())
}

func TestRunsExpireByReceiptWhateverTheirClocksSay(t *testing.T) {
	t.Parallel()
	for config, cause := range map[string]string{
		"default: 30": "such as 30d", "default: 0d": "whole days", "projects: {Shop: 7d}": "not valid", "projects: {shop: }": "projects.shop", "purge_delay: 1ms": "from 4s to 24h",
	} {
		_, stderr := (&server{}).client(t, 2, "", "serve", "--data", t.TempDir(), "--config", tempFile(t, "config.yaml", "retention: {"+config+"}"))
		wantPatterns(t, stderr, cause)
	}

	dsn := testengine.DSN(t)
	flags := []string{"--clickhouse", dsn, "--idle-timeout=1s"}
	s := serve(t, flags...)
	odd := func(number int) (runs []*trace) {
		for i, years := range []int{-20, 20, 0, 0} {
			runs = append(runs, newTrace(number+i))
			runs[i].start = runs[i].start.AddDate(years, 0, 0)
			runs[i].addLookup("shipped", "Shipped.")
		}
		runs[0].addRoot()
		runs[1].addRoot()
		runs[2].add(1, 4, "a cycle")
		runs[3].addRoot().add(2, 1, "the same id")
		return runs
	}
	idsOf := func(runs []*trace) (ids []string) {
		for _, run := range runs {
			ids = append(ids, run.id.String())
		}
		return ids
	}
	old, recent := odd(10), odd(20)
	for _, project := range []string{"default", "audit"} {
		s.exportInto(t, project, old...)
		s.awaitListed(t, project, idsOf(old)...)
	}
	eventually(t, "all have finished", func() bool { return len(s.runs(t, "running=true"))+len(s.runs(t, "running=true&project=audit")) == 0 })
	s.stop(t)

	for table, column := range map[string]string{"spans": "received", "content": "day", "runs": "first_received", "documents": "day"} {
		must(t, testengine.OnEachServer(dsn,
			fmt.Sprintf("INSERT INTO %s SELECT * REPLACE (subtractDays(%s, 9) AS %[2]s) FROM %[1]s", table, column),
			fmt.Sprintf("ALTER TABLE %s DELETE WHERE %s > today() - 5 SETTINGS mutations_sync = 1", table, column)))
	}

	config := tempFile(t, "config.yaml", "retention: {default: 7d, projects: {audit: forever}, purge_delay: 4s}")
	s = serve(t, append(flags, "--config", config)...)
	s.exportInto(t, "default", recent...)
	s.awaitListed(t, "default", idsOf(recent)...)
	s.wantGone(t, "default", idsOf(old)...)
	s.awaitListed(t, "audit", idsOf(old)...)
	// An expired trace that is sent again is a new one.
	s.exportInto(t, "default", old[0])
	s.awaitListed(t, "default", append(idsOf(recent), old[0].id.String())...)
	for _, id := range append(idsOf(recent), old[0].id.String(), old[1].id.String()+"?project=audit") {
		if run := s.run(t, id); run.GetSpanCount() < 4 {
			t.Errorf("run %s has %d spans", id, run.GetSpanCount())
		}
	}
}
