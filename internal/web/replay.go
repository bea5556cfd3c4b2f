package web

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	forksPerPage = 50
	// titledRuns is how many of the newest runs are read for the titles of a replay's parents.
	titledRuns = 1000

	running    = pb.ReplayStatus_REPLAY_STATUS_RUNNING
	needsInput = pb.ReplayStatus_REPLAY_STATUS_NEEDS_INPUT
	succeeded  = pb.ReplayStatus_REPLAY_STATUS_SUCCEEDED
)

// replayView is a replay with one of its forks beside that fork's parent.
type replayView struct {
	site
	replay *pb.Replay
	// order holds the indexes of the forks as they are listed, and selected the index of the one shown, or -1.
	order    []int
	selected int
	// original is the fork's parent, and nil while a replay of several runs has no fork. baseline is the
	// same, unless that is a paused fork: then it is the run from which that set out.
	original, baseline *runView
	// comparison is nil until the fork is stored.
	comparison *comparisonView
	// parents holds the summaries of several runs, as far as they were found.
	parents map[string]*pb.Run
	// changes are what the edit replaced, with what.
	changes []input
	runner  string
	// answer is the form for a paused fork, and problem says why its last attempt had no effect.
	answer  sheet
	problem string
}

func (s *server) getReplay(c echo.Context) (*pb.Replay, error) {
	return s.replays.GetReplay(c.Request().Context(), &pb.GetReplayRequest{Id: c.Param("id"), Project: c.QueryParam("project")})
}

// replayVersion changes whenever a replay has something new to show.
func replayVersion(r *pb.Replay) string {
	return fmt.Sprintf("%d-%d-%d-%s", r.GetStatus(), len(r.GetForks()), r.GetProgress().GetModelCalls(), label(r.GetProgress().GetActivity()))
}

func (s *server) showReplay(c echo.Context) error {
	replay, err := s.getReplay(c)
	if err != nil {
		return err
	}
	if alreadySeen(c, replayVersion(replay)) {
		return c.NoContent(http.StatusNoContent)
	}
	v, err := s.loadReplay(c, replay)
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, v.page())
}

func (v *replayView) page() templ.Component {
	if v.replay.GetBlame() != nil {
		return blamePage(v)
	}
	return replayPage(v)
}

func (s *server) loadReplay(c echo.Context, replay *pb.Replay) (*replayView, error) {
	ctx := c.Request().Context()
	v := &replayView{site: s.site(replay.GetProject()), replay: replay, parents: map[string]*pb.Run{}, runner: runnerCommand(c, replay.GetProject())}
	err := v.selectFork(c)
	if err != nil {
		return nil, err
	}
	if id := cmp.Or(v.fork().GetParentRunId(), replay.GetRunId()); id != "" {
		if v.original, err = s.loadRun(ctx, v.project, id); err != nil {
			return nil, err
		}
		v.original.selected = v.original.indexOf(cmp.Or(v.fork().GetStepId(), replay.GetStepId()))
		v.baseline = s.beforePauses(ctx, v.original)
	}
	if id := v.fork().GetRunId(); id != "" {
		if v.comparison, err = s.loadComparison(ctx, v.baseline, id, fromDivergence); err != nil {
			return nil, err
		}
	}
	// The page stands without the titles, and without the values that the edit replaced.
	if v.ofSeveral() {
		newest, _ := s.runs.ListRuns(ctx, &pb.ListRunsRequest{Project: v.project, PageSize: titledRuns})
		for _, run := range newest.GetRuns() {
			v.parents[run.GetId()] = run
		}
	}
	var check *pb.ReplayCheck
	if v.original != nil && v.original.selected >= 0 && replay.GetBlame() == nil {
		check, _ = s.replays.CheckReplay(ctx, &pb.CreateReplayRequest{RunId: v.original.run.GetId(), StepId: v.original.step().GetId(), Project: v.project})
	}
	v.changes = changes(check.GetRecorded(), replay.GetRequest().GetEdit())
	return v, nil
}

// selectFork orders the forks by parent or step, the control's last, and picks the one that the address
// names. Otherwise it picks the first that waits for an answer, or else the first.
func (v *replayView) selectFork(c echo.Context) error {
	forks, place := v.replay.GetForks(), map[string]int{}
	for i, id := range v.replay.GetRequest().GetParentRunIds() {
		place[id] = i
	}
	for i, point := range v.replay.GetBlame().GetPoints() {
		place[point.GetStepId()] = i
	}
	rank := func(i int) int {
		rank := 2 * (place[forks[i].GetParentRunId()] + place[forks[i].GetStepId()])
		if forks[i].GetControl() {
			rank++
		}
		return rank
	}
	for i := range forks {
		v.order = append(v.order, i)
	}
	slices.SortStableFunc(v.order, func(a, b int) int { return rank(a) - rank(b) })

	v.selected = -1
	switch id := c.QueryParam("fork"); {
	case c.QueryParam("sample") != "":
		n, err := numberParam(c, "sample", 1, len(forks))
		if err != nil {
			return err
		}
		v.selected = n - 1
	case id != "":
		v.selected = slices.IndexFunc(forks, func(f *pb.ForkResult) bool { return f.GetRunId() == id })
	}
	if v.selected < 0 && len(forks) > 0 && v.replay.GetBlame() == nil {
		v.selected = v.order[max(slices.IndexFunc(v.order, func(i int) bool { return forks[i].GetStatus() == needsInput }), 0)]
	}
	return nil
}

// fork is the one that is shown, or nil.
func (v *replayView) fork() *pb.ForkResult {
	if v.selected < 0 {
		return nil
	}
	return v.replay.GetForks()[v.selected]
}

func (v *replayView) running() bool   { return v.replay.GetStatus() == running }
func (v *replayView) ofSeveral() bool { return len(v.replay.GetRequest().GetParentRunIds()) > 0 }

// single reports whether the replay is of one fork, which then needs no list and no rates.
func (v *replayView) single() bool {
	request := v.replay.GetRequest()
	return !v.ofSeveral() && request.GetSamples() <= 1 && !request.GetControl() && v.replay.GetBlame() == nil
}

// place is that of the selected fork in order.
func (v *replayView) place() int { return max(slices.Index(v.order, v.selected), 0) }

// listed gives the places of the forks on the selected one's page.
func (v *replayView) listed() (from, to int) {
	from = v.place() / forksPerPage * forksPerPage
	return from, min(from+forksPerPage, len(v.order))
}

// forkLink selects the fork at a place in order.
func (v *replayView) forkLink(place int) string {
	return v.replayLink(v.replay.GetId(), "sample", strconv.Itoa(v.order[place]+1))
}

func (v *replayView) actionLink(action string, pairs ...string) string {
	return v.link("/replays/"+url.PathEscape(v.replay.GetId())+action, pairs...)
}

func (v *replayView) againLink() string {
	if v.ofSeveral() {
		return v.link("/replay", "like", v.replay.GetId())
	}
	return v.runLink(v.replay.GetRunId(), "/replay", "step", v.replay.GetStepId(), "like", v.replay.GetId())
}

func (v *replayView) subject() string {
	if v.ofSeveral() {
		return count(len(v.replay.GetRequest().GetParentRunIds()), "run")
	}
	return taskTitle(v.original.run)
}

func (v *replayView) parentTitle(id string) string {
	return taskTitle(cmp.Or(v.parents[id], &pb.Run{Id: id}))
}

// forkTitle says what sets a fork apart from the others of its replay.
func (v *replayView) forkTitle(fork *pb.ForkResult) string {
	switch {
	case v.replay.GetBlame() != nil:
		return "From step " + number(v.original.indexOf(fork.GetStepId())+1)
	case fork.GetControl():
		return "Control"
	case editSummary(v.replay.GetRequest().GetEdit()) == editSummary(nil):
		return "Sample"
	default:
		return "Edited"
	}
}

var effectHeadlines = map[pb.Effect]string{
	pb.Effect_EFFECT_HELPED:  "The edit helped",
	pb.Effect_EFFECT_HURT:    "The edit hurt",
	pb.Effect_EFFECT_UNCLEAR: "It is unclear whether the edit helped",
}

func (v *replayView) headline() string {
	outcome := v.replay.GetOutcome()
	switch {
	case v.running():
		return "Replaying…"
	case v.replay.GetStatus() == pb.ReplayStatus_REPLAY_STATUS_CANCELLED:
		return "The replay was cancelled"
	case v.single() && v.openStep().GetApproval() != nil:
		return "The fork is waiting for an approval"
	case v.single() && v.openStep() != nil:
		return "The fork is waiting for a tool result"
	case v.single() && v.replay.GetStatus() != succeeded:
		return "The replay failed before the fork could finish"
	case v.fork() == nil || v.single() && v.comparison == nil:
		return "The replay made no fork"
	case effectHeadlines[outcome.GetEffect()] != "":
		return effectHeadlines[outcome.GetEffect()]
	case !v.single():
		return fmt.Sprintf("%s of %s passed", number(outcome.GetEdited().GetPassed()), count(groupSize(outcome.GetEdited()), "fork"))
	}
	const pass, fail = pb.Verdict_VERDICT_PASS, pb.Verdict_VERDICT_FAIL
	switch before, after := v.baseline.run.GetVerdict(), v.fork().GetVerdict(); {
	case v.replay.GetRequest().GetOptions().GetReference() != nil:
		return "Against the reference: " + strings.ToLower(verdictWords(after))
	case before == fail && after == pass:
		return "The fork passes where the original failed"
	case before == pass && after == fail:
		return "The fork fails where the original passed"
	case before == pass && after == pass:
		return "The fork passes, like the original"
	case before == fail && after == fail:
		return "The fork fails, like the original"
	default:
		return "The fork beside its original"
	}
}

func groupSize(g *pb.ForkGroup) int32 { return g.GetPassed() + g.GetFailed() + g.GetUnjudged() }

func replayFacts(replay *pb.Replay) []fact {
	facts := []fact{
		{"Status", statusWords(replay.GetStatus())},
		{"Mode", words(modeSlug(replay.GetMode()))},
		{"Provider", replay.GetProvider()},
		{"Model", replay.GetModel()},
	}
	if p := replay.GetProgress(); p != nil {
		facts = append(facts, fact{"Live calls", number(p.GetModelCalls())}, fact{"Tokens", number(p.GetTokens())}, fact{"Spent", orUnknown(dollars(p.CostUsd))})
	}
	return facts
}

func statusWords(s pb.ReplayStatus) string {
	if s == succeeded {
		return "Finished"
	}
	return words(slug(s, "REPLAY_STATUS_"))
}

func (s *server) cancelReplay(c echo.Context) error {
	replay, err := s.replays.CancelReplay(c.Request().Context(), &pb.CancelReplayRequest{Id: c.Param("id"), Project: c.QueryParam("project")})
	if err != nil {
		return err
	}
	return s.goToReplay(c, replay)
}

func (s *server) goToReplay(c echo.Context, replay *pb.Replay) error {
	return c.Redirect(http.StatusSeeOther, s.site(replay.GetProject()).replayLink(replay.GetId()))
}
