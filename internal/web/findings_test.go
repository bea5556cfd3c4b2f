package web

import (
	"strings"
	"testing"

	"github.com/a-h/templ"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func wantHTML(t *testing.T, component templ.Component, counts map[string]int) {
	t.Helper()
	var page strings.Builder
	if err := component.Render(t.Context(), &page); err != nil {
		t.Fatal(err)
	}
	for text, want := range counts {
		if got := strings.Count(page.String(), text); got != want {
			t.Errorf("%q occurs %d times, want %d, in\n%s", text, got, want, &page)
		}
	}
}

func TestFindingsAreLinkedToEachOther(t *testing.T) {
	origin := func() *pb.Finding { return &pb.Finding{Code: "origin", StepId: "b", EvidenceStepId: "a"} }
	v := &runView{documented: map[string]bool{"origin": true}, run: &pb.Run{
		Id: "r", FirstFault: origin(), Steps: []*pb.Step{{Id: "a", Name: "ask"}, {Id: "b"}, {Id: "c"}},
		Grades: []*pb.Grade{
			{Grader: "one", Version: 3, PolicyVersion: "p7", Findings: []*pb.Finding{{Code: "<own>", StepId: "c", CausedBy: &pb.Cause{Code: "origin", StepId: "b"}}}},
			{Grader: "two", Findings: []*pb.Finding{{Code: "origin", StepId: "b", Path: "/other", Severity: pb.Severity_SEVERITY_ERROR}, origin()}},
			{Grader: "idle", Verdict: pb.Verdict_VERDICT_NOT_APPLICABLE}, {Grader: "spare", Verdict: pb.Verdict_VERDICT_NOT_APPLICABLE},
		},
	}}
	v.indexFindings()
	const toOrigin, toLater = `step=b"><code>origin</code> at step 2`, `step=c"><code>&lt;own&gt;</code> at step 3`
	wantHTML(t, runHeader(v, surroundings{}), map[string]int{toOrigin: 1, toLater: 1, "Not applicable": 1, "Idle, Spare": 1, ">v3<": 1, "p7": 1})
	wantHTML(t, findingNotices(v, "b"), map[string]int{"first fault": 1, `step=a">Step 1`: 1, toLater: 1, `"/graders#origin"`: 2})
	wantHTML(t, findingNotices(v, "c"), map[string]int{"first fault": 0, "Follows from": 1, toOrigin: 1, "/graders": 0})
	wantHTML(t, findingLines(v, "c"), map[string]int{"follows from step 2": 1})
}

func TestOmittedContentIsNotShownAsEmpty(t *testing.T) {
	for _, kind := range []string{"tool_call", "tool_result"} {
		src := site{}.source("r", "step", "s")
		wantHTML(t, part(src, &pb.Part{Type: kind, Omitted: true}, ""), map[string]int{"Not recorded": 1, `class="value`: 0})
		wantHTML(t, part(src, &pb.Part{Type: kind}, ""), map[string]int{"Not recorded": 0, `class="value`: 1})
	}
}
