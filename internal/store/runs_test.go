package store

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/internal/testengine"
	"github.com/backstep-dev/backstep/trajectory"
)

const awkward = "it's a \\n @project {x:String} ? $1 \t\x00 é"

func (s *Store) list(t *testing.T, q RunQuery, want ...int) RunPage {
	t.Helper()
	q.Project = DefaultProject
	page, err := s.Runs(t.Context(), q)
	must(t, err)
	var got []int
	for _, run := range page.Runs {
		got = append(got, int(run.ID[11]))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%+v: got runs %v, want %v", q, got, want)
	}
	return page
}

func (s *Store) put(t *testing.T, summaries ...*Summary) {
	t.Helper()
	must(t, s.PutSummaries(t.Context(), summaries))
}

func summary(n int, change func(*Summary)) *Summary {
	s := &Summary{
		Project: DefaultProject, ID: traceID(n), Version: 3, Finished: true, FirstReceived: noon.Add(time.Hour),
		Start: noon.Add(time.Duration(n)), Report: grading.Report{Verdict: grading.VerdictPass},
	}
	change(s)
	return s
}

func TestASummaryComesBackAsItWent(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		s := open(t, newDSN(t))
		fault := grading.Finding{Code: "loop", Severity: grading.SeverityError, StepID: "s", Message: awkward}
		full := summary(2, func(s *Summary) {
			s.Agent, s.Service, s.ConversationID, s.UserID, s.Release, s.Environment = awkward, "b", "c", "d", "e", "f"
			s.Experiment, s.TaskID, s.Trial, s.Input, s.FinalAnswer, s.StopReason = "g", "h", "i", "j", "k", "l"
			s.End, s.SpanCount, s.StepCount, s.StepKinds = noon.Add(time.Second), 1, 2, []trajectory.Kind{"input", "stop"}
			s.Totals = trajectory.Totals{ModelCalls: 3, ToolCalls: 4, CostUSD: new(0.0), Usage: trajectory.Usage{
				Input: new(int64(5)), Output: new(int64(6)), CacheRead: new(int64(7)), CacheWrite: new(int64(8)), Reasoning: new(int64(0)),
			}}
			s.Fork = &trajectory.Fork{ParentRunID: "m", ParentStepID: "n", ReplayID: "o", Mode: "loop"}
			s.Report.FirstFault, s.Report.Grades = &fault, []grading.Grade{{Grader: "p", Score: new(0.5), Findings: []grading.Finding{fault}}}
		})
		bare := summary(1, func(*Summary) {})
		s.put(t, full, bare)
		got := s.list(t, RunQuery{IncludeForks: true}, 2, 1).Runs
		if want := []*Summary{full, bare}; !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v %+v\nwant %+v %+v", got[0], got[1], full, bare)
		}
		s.list(t, RunQuery{IncludeForks: true, Agent: awkward}, 2)
	})
}

func TestARegradeBeatsAStaleSettlerAndLosesToNewerSpans(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	settled := func(records int, finished bool, policy string) *Summary {
		trace := &Trace{Records: records, FirstReceived: noon}
		trace.ID = traceID(1)
		return Summarize(DefaultProject, trace, &trajectory.Run{Finished: finished}, grading.Report{Grades: []grading.Grade{{Version: 2, PolicyVersion: policy}}})
	}
	listed := func(want string) *Summary {
		t.Helper()
		run := s.list(t, RunQuery{}, 1).Runs[0]
		if grade := run.Report.Grades[0]; grade.PolicyVersion != want || grade.Version != 2 {
			t.Errorf("the listed grade is %+v, want that of %s", grade, want)
		}
		return run
	}
	regrade := func(over *Summary, records int, policy string) {
		summary := settled(records, over.Finished, policy)
		summary.Supersede(over)
		must(t, s.PutSummaries(t.Context(), []*Summary{summary}))
	}
	s.put(t, settled(3, false, "old"))
	regrade(listed("old"), 3, "new")
	s.put(t, settled(3, false, "stale"))
	regrade(listed("new"), 3, "newer")
	running := listed("newer")
	s.put(t, settled(3, true, "ended"))
	regrade(running, 3, "slow")
	regrade(listed("ended"), 4, "ahead of the settler")
	s.put(t, settled(4, true, "late span"))
	listed("late span")
}

func TestFiltersSeeOnlyTheLatestVersion(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	midnight := noon.Add(12 * time.Hour)
	s.onEach(t, "ALTER TABLE runs MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 1")
	s.put(t,
		summary(1, func(s *Summary) { s.Report.Verdict = grading.VerdictFail }),
		summary(2, func(s *Summary) { s.Finished, s.Agent, s.FirstReceived = false, "sql", midnight.Add(-time.Second) }),
		summary(3, func(s *Summary) { s.ConversationID, s.FirstReceived = "c", midnight.Add(-time.Second) }),
		summary(4, func(s *Summary) { s.Fork = &trajectory.Fork{ParentRunID: "p"} }),
		summary(5, func(s *Summary) { s.Project = "other" }),
		summary(6, func(s *Summary) { s.Report.Grades = []grading.Grade{{Score: new(math.NaN())}} }))
	// An older version that is written later, and two settlings that saw another first day.
	s.put(t,
		summary(1, func(s *Summary) { s.Version, s.Finished, s.Agent = 2, false, "sql" }),
		summary(2, func(s *Summary) { s.Version, s.FirstReceived = 1, midnight }),
		summary(3, func(s *Summary) { s.ConversationID, s.FirstReceived = "c", midnight }))

	if total := s.list(t, RunQuery{}, 6, 3, 2, 1).Total; total != 4 {
		t.Errorf("got a total of %d", total)
	}
	s.list(t, RunQuery{Verdict: grading.VerdictFail}, 1)
	s.list(t, RunQuery{Verdict: grading.VerdictPass}, 3, 2)
	s.list(t, RunQuery{Verdict: grading.VerdictError}, 6)
	s.list(t, RunQuery{Running: new(true)}, 2)
	s.list(t, RunQuery{Running: new(false)}, 6, 3, 1)
	s.list(t, RunQuery{Agent: "sql"}, 2)
	s.list(t, RunQuery{Agent: strings.Repeat("x", 1<<20)})
	s.list(t, RunQuery{ConversationID: "c"}, 3)
	s.list(t, RunQuery{ParentRunID: "p"}, 4)
	s.list(t, RunQuery{IncludeForks: true}, 6, 4, 3, 2, 1)
}

func TestPaging(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	same := func(s *Summary) { s.Start = noon }
	s.put(t, summary(1, same), summary(2, same), summary(3, same),
		summary(4, func(s *Summary) { s.Start, s.FirstReceived = noon.AddDate(50, 0, 0), noon.Add(-time.Hour) }),
		summary(5, func(s *Summary) { s.Start = time.Time{} }))
	page := s.list(t, RunQuery{PageSize: 2}, 5, 3)
	s.put(t, summary(6, func(*Summary) {}))
	page = s.list(t, RunQuery{PageSize: 3, PageToken: page.NextPageToken}, 2, 1, 4)
	if page.NextPageToken != "" || page.Total != 6 {
		t.Errorf("the last page is %+v", page)
	}
	for _, token := range []string{"!", "YWJj"} {
		if _, err := s.Runs(t.Context(), RunQuery{PageToken: token}); !errors.Is(err, ErrBadPageToken) {
			t.Errorf("%q: got %v", token, err)
		}
	}
}

func TestASearchPagesThroughEveryDayInOrder(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	s.setClock(noon)
	// The last was imported today, and began long ago.
	var all []*Summary
	for n, days := range []float64{0, 0.1, 0.5, 1, 1.5, 3, 7.5, 30, 31, 400} {
		all = append(all, summary(n+1, func(s *Summary) {
			s.Start = noon.Add(-time.Duration(days * float64(24*time.Hour)))
			if s.Document = (&search.Document{Text: " gift card \n"}); days < 400 {
				s.FirstReceived = s.Start
			}
		}))
	}
	s.put(t, append(all, summary(20, func(s *Summary) { s.Document = &search.Document{Text: " card gift \n"} }))...)
	phrase, err := search.Parse(`"gift card"`, noon)
	must(t, err)
	for size := 1; size <= 11; size++ {
		token := ""
		for want := range slices.Chunk([]int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, size) {
			token = s.list(t, RunQuery{Search: phrase, PageSize: size, PageToken: token, SkipTotal: true}, want...).NextPageToken
		}
		if token != "" {
			t.Errorf("pages of %d do not end", size)
		}
	}
}

func TestSummarizeCutsWhatIsLong(t *testing.T) {
	run := &trajectory.Run{Agent: "a\xffb", Input: "x" + strings.Repeat("😀", 2000), Finished: true}
	var findings []grading.Finding
	for i := range 100 {
		run.Steps = append(run.Steps, &trajectory.Step{Kind: trajectory.KindToolCall})
		findings = append(findings, grading.Finding{StepID: fmt.Sprint(i)})
	}
	got := Summarize("p", &Trace{Records: 7}, run, grading.Report{Grades: []grading.Grade{{Findings: findings}}, FirstFault: &findings[50]})
	if got.Version != 15<<regradeBits || got.Agent != "a\uFFFDb" || got.Input != "x"+strings.Repeat("😀", 1023) || got.StepCount != 100 || len(got.StepKinds) != 64 {
		t.Errorf("got %+v", got)
	}
	if kept := got.Report.Grades[0].Findings; len(kept) != 20 || kept[19].StepID != "50" || findings[19].StepID != "19" {
		t.Errorf("kept %v", kept)
	}
}

func TestReplays(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		s := open(t, newDSN(t))
		done := Replay{Project: "a", ID: awkward, RunIDs: []string{"q", "r"}, Status: "succeeded", Created: noon.Add(1), Version: 2, Body: []byte("\x00\xff")}
		earlier, elsewhere := done, done
		earlier.Status, earlier.Version = "running", 1
		elsewhere.Project, elsewhere.Status = "b", "running"
		for _, r := range []Replay{done, earlier, elsewhere} {
			must(t, s.PutReplay(t.Context(), r))
		}
		if got, err := s.Replay(t.Context(), "a", awkward); err != nil || !reflect.DeepEqual(got, done) {
			t.Errorf("got %+v, %v", got, err)
		}
		if _, err := s.Replay(t.Context(), "a", ""); !errors.Is(err, ErrNotFound) {
			t.Errorf("got %v", err)
		}
		for q, want := range map[ReplayQuery]Replay{{Status: "running"}: elsewhere, {Project: "a", RunID: "r"}: done} {
			if got, err := s.Replays(t.Context(), q); err != nil || !reflect.DeepEqual(got, []Replay{want}) {
				t.Errorf("%+v: got %+v, %v", q, got, err)
			}
		}
	})
}
