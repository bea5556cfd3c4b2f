package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// fleet is two shards, two collectors, a coordinator and another UI process. Each pair is split over the two engines.
type fleet struct {
	*testengine.Cluster
	flags           []string
	collectors      [2]*server
	coordinator, ui *server
}

func startFleet(t *testing.T, flags ...string) *fleet {
	cluster, err := testengine.StartCluster(t.Context(), 2, "")
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Close()) })
	f := &fleet{Cluster: cluster, flags: flags}
	f.coordinator = f.startUI(t, 0)
	f.ui = f.startUI(t, 1, "--coordinator", f.coordinator.URL)
	for i := range f.collectors {
		f.collectors[i] = f.startCollector(t, i, fmt.Sprintf("%d/2", i))
	}
	return f
}

func (f *fleet) startUI(t *testing.T, engine int, more ...string) *server {
	return start(t, "ui", slices.Concat([]string{"--clickhouse", f.DSN(engine)}, dashboardPorts, f.flags, more)...)
}

func (f *fleet) startCollector(t *testing.T, engine int, shard string) *server {
	return start(t, "collector", slices.Concat([]string{"--clickhouse", f.DSN(engine), "--http-addr=127.0.0.1:0", "--shard", shard}, otlpPorts, f.flags)...)
}

// spray sends a trace's spans one at a time, to each collector in turn.
func (f *fleet) spray(t *testing.T, run *trace) {
	for i, span := range run.spans.All() {
		one := newTrace(0)
		span.CopyTo(one.spans.AppendEmpty())
		f.collectors[i%2].export(t, one.json(t))
	}
}

var receiptTimes = regexp.MustCompile(`"(first_)?receive\w*":\s*"[^"]*"|\s+`)

// wantSame waits until each path gives the same in both UI processes as in a single process.
func (f *fleet) wantSame(t *testing.T, single *server, paths ...string) {
	t.Helper()
	for _, path := range paths {
		read := func(s *server) string {
			status, body := fetch(t, http.MethodGet, s.URL+"/api/v1"+path, "")
			if status != http.StatusOK {
				t.Fatalf("%s gives %d: %s", path, status, body)
			}
			return receiptTimes.ReplaceAllString(body, "")
		}
		for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
			want, got, other := read(single), read(f.ui), read(f.coordinator)
			if got == want && other == want && len(want) > 100 {
				break
			} else if time.Now().After(deadline) {
				t.Fatalf("%s gives\n%.3000s\nand\n%.3000s\nwant\n%.3000s", path, got, other, want)
			}
		}
	}
}

func TestAClusterEqualsASingleProcess(t *testing.T) {
	t.Parallel()
	flags := []string{"--config", tempFile(t, "config.yaml", readFile(t, newProvider(t).config)+"retention: {purge_delay: 4s}\n")}
	f, single := startFleet(t, flags...), serve(t, flags...)

	var opened []string
	for _, recording := range corpus.Load(t, "vercel-ai-7/*") {
		for i := range recording.Exports {
			f.collectors[i%2].post(t, recording.Exports[i:i+1])
		}
		single.post(t, recording.Exports)
		recording.Check(t, f.ui.seen(t, recording))
		opened = append(opened, "/runs/"+recording.TraceIDs[0])
	}
	var ofAda []string
	for n := 1; n <= 12; n++ {
		user := []string{"ada", "bob"}[n%2]
		run := spokenBy(n, user, fmt.Sprint("talk-", n%3), "harbour-of-"+user)
		f.spray(t, run)
		single.export(t, run.json(t))
		if user == "ada" {
			ofAda = append(ofAda, run.id.String())
		}
	}
	broken := newTrace(20).addRoot().addLookup("Error: timeout", "Your order has been shipped.")
	f.spray(t, broken)
	single.export(t, broken.json(t))
	for _, s := range []*server{single, f.ui} {
		eventually(t, "all runs are listed", func() bool { return len(s.runs(t, "running=false")) == len(opened)+13 })
	}
	must(t, testengine.OnEachServer(f.DSN(0), "SELECT throwIf(count() = 0, 'a shard has no runs') FROM backstep_shard.runs"))

	views := []string{
		"/runs?page_size=5", "/runs?order_by=slowest", "/runs?query=harbour", "/runs?query=" + url.QueryEscape(`"of bob" -verdict:fail tool:lookup`),
		"/runs?query=" + url.QueryEscape("@gen_ai.response.id:response-3"), "/facets?fields=model&fields=tool&fields=verdict", "/facets?fields=model&fields=tool&fields=verdict&query=harbour",
		"/measures", "/measures?group_by=tool&group_by=verdict", "/measures?group_by=model&period=3600s",
	}
	f.wantSame(t, single, slices.Concat(views, opened, []string{"/runs/" + broken.id.String()})...)

	// A replay that the other UI process is asked for runs in the coordinator, and a collector grades it.
	var answers []string
	for _, s := range []*server{single, f.ui} {
		parent := s.run(t, broken.id.String())
		fork := s.fork(t, parent.GetId(), parent.GetFirstFault().GetStepId(), `,"edit":{"tool_result":"late"}`, succeeded)
		answers = append(answers, fork.GetFinalAnswer()+origins(fork))
		eventually(t, "the fork is graded", func() bool {
			forks := s.runs(t, "parent_run_id="+parent.GetId())
			return len(forks) == 1 && forks[0].GetVerdict() == pb.Verdict_VERDICT_PASS
		})
		s.wantPage(t, "/runs/"+fork.GetId(), http.StatusOK, "The order is late")
		s.run(t, ofAda[0])
		for _, body := range []string{`{"user_id":"ada"}`, `{"run_id":"` + parent.GetId() + `"}`} {
			answers = append(answers, fmt.Sprint(call(t, s, "/runs:delete", body, &pb.Deletion{}).GetRunCount()))
		}
		s.wantGone(t, "default", append(ofAda, parent.GetId(), fork.GetId())...)
	}
	if !slices.Equal(answers[:3], answers[3:]) {
		t.Errorf("the single process and the cluster give %q", answers)
	}
	f.wantSame(t, single, views...)
	eventually(t, "the deleted text has left both shards", func() bool {
		return !strings.Contains(storedText(t, strings.Replace(f.DSN(0), "?", "/backstep?", 1), "default"), "harbour-of-ada")
	})

	// A backup comes through the other UI process too, and opens on one machine.
	backup, restored := filepath.Join(t.TempDir(), "backup.tar.zst"), serve(t)
	f.ui.client(t, 0, "", "backup", backup)
	restored.client(t, 0, "", "restore", backup)
	f.ui.client(t, 0, "", "restore", backup)
	f.wantSame(t, restored, views...)

	wantStartRefused(t, "was made for cluster=Shards&replicated=false, with 2 shards, and this is a single server", "--clickhouse", strings.TrimSuffix(f.DSN(0), "?cluster=Shards"))
}

func TestAUIProcessPassesTheCallerOnToTheCoordinator(t *testing.T) {
	t.Parallel()
	flags := append([]string{"--clickhouse", testengine.DSN(t), "--admin-key", adminKey}, dashboardPorts...)
	coordinator := start(t, "ui", flags...)
	ui := start(t, "ui", append(flags, "--coordinator", coordinator.URL)...)
	chained := start(t, "ui", append(flags, "--coordinator", ui.URL)...)
	viewer, admin := newKey(t, ui, "default", "viewer"), newKey(t, ui, "default", "admin")

	signIn, err := http.NewRequestWithContext(t.Context(), http.MethodPost, ui.URL+"/sign-in", strings.NewReader("key="+admin))
	must(t, err)
	signIn.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	signedIn, err := http.DefaultTransport.RoundTrip(signIn)
	must(t, err)
	must(t, signedIn.Body.Close())
	session, _, _ := strings.Cut(signedIn.Header.Get("Set-Cookie"), ";")

	want := func(s *server, path, body string, status int, words string, headers ...string) {
		t.Helper()
		method := map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == ""]
		if got, reply := fetch(t, method, s.URL+path, body, headers...); got != status || !strings.Contains(reply, words) {
			t.Errorf("%s with %q gives %d, want %d and %q in %.300q", path, headers, got, status, words, reply)
		}
	}
	const deletion, body = "/api/v1/runs:delete", `{"user_id":"ada"}`
	want(ui, deletion, body, http.StatusUnauthorized, "needs a key")
	want(ui, deletion, body, http.StatusForbidden, "needs the scope admin", "X-Api-Key", viewer)
	want(ui, deletion, body, http.StatusOK, "run_count", "Authorization", "Bearer "+admin)
	want(ui, deletion, body, http.StatusOK, "run_count", "Cookie", session)
	want(ui, "/api/v1/backup", "", http.StatusForbidden, "on all projects", "Cookie", session)
	want(chained, deletion, body, http.StatusBadRequest, "a --coordinator of its own", "X-Api-Key", admin)
	want(chained, "/api/v1/backup", "", http.StatusBadRequest, "a --coordinator of its own", "X-Api-Key", adminKey)
	const direct = "/api/internal/backstep.v1.DataService/DeleteRuns"
	want(coordinator, direct, "\x78\x01", http.StatusOK, "needs a key")
	want(coordinator, direct, "\x78\x01", http.StatusOK, "needs the scope admin", "X-Api-Key", viewer)
	if _, log := fetch(t, http.MethodGet, ui.URL+"/settings/audit-log", "", "X-Api-Key", adminKey); strings.Count(log, "runs: 0") != 2 {
		t.Errorf("the audit log does not have each deletion once: %s", log)
	}

	coordinator.stop(t)
	want(ui, deletion, body, http.StatusServiceUnavailable, "the coordinator is not answering", "X-Api-Key", admin)
	want(ui, "/api/v1/backup", "", http.StatusServiceUnavailable, "the coordinator is not answering", "X-Api-Key", adminKey)
	want(ui, "/runs", "", http.StatusOK, "</html>", "Cookie", session)
}

// killShard kills an engine, which is then started again.
func (f *fleet) killShard(t *testing.T, shard int) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, path := range processes {
		if dir, _ := os.Readlink(path + "/cwd"); strings.HasPrefix(dir, f.Dirs[shard]) {
			pid, _ := strconv.Atoi(filepath.Base(path))
			engine, err := os.FindProcess(pid)
			must(t, err)
			must(t, engine.Kill())
			return
		}
	}
	t.Skip("this test finds the engines through /proc")
}

func TestFaultCluster(t *testing.T) {
	t.Parallel()
	f, random := startFleet(t, "--idle-timeout", "1s", "--config", newProvider(t).config), seeded(0)
	l := newLedger(t, f.collectors[0], "load")
	l.other.Store(f.collectors[1])
	l.dashboard.Store(f.ui)
	stop := l.load(8)
	replace := func(i int, shard string) {
		f.collectors[i].kill()
		f.collectors[i] = f.startCollector(t, i, shard)
		l.target.Store(f.collectors[0])
		l.other.Store(f.collectors[1])
	}
	original := newTrace(1).addRoot().addLookup("shipped", "It has shipped.")
	f.spray(t, original)
	step := f.ui.run(t, original.id.String()).GetSteps()[1].GetId()

	for round := range byForm(1, 10) {
		for _, fault := range []func(){
			func() { replace(round%2, fmt.Sprintf("%d/2", round%2)) },
			func() { f.killShard(t, (round+1)%2) },
			func() {
				hanging := call(t, f.ui, "/replays", replayBody(original.id.String(), step, `,"edit":{"system_prompt":"hang"}`), &pb.Replay{})
				f.coordinator.kill()
				f.ui.wantRefusal(t, http.MethodGet, "/replays/"+hanging.GetId(), "", http.StatusServiceUnavailable, "the coordinator is not answering")
				f.ui.run(t, original.id.String())
				f.coordinator = f.startUI(t, 0, "--http-addr", strings.TrimPrefix(f.coordinator.URL, "http://"))
				if ended := f.ui.await(t, hanging); ended.GetStatus() != pb.ReplayStatus_REPLAY_STATUS_FAILED {
					t.Errorf("the replay that was cut short is %v", ended)
				}
			},
		} {
			pauseUpTo(random, time.Second)
			fault()
			l.awaitRuns(30)
		}
	}
	// From two settlers to one and then to three, by way of shares that overlap and shares that nobody has.
	replace(0, "0/1")
	l.awaitRuns(20)
	replace(1, "none")
	l.awaitRuns(20)
	replace(0, "0/3")
	l.awaitRuns(20)
	replace(1, "1/3")
	stop()
	f.startCollector(t, 0, "2/3")
	l.wantGraded()
	l.wantStored(f.DSN(1))
}
