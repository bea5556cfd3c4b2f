package web

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"

	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	maxBlameSamples = 2000
	maxBlamePoints  = 200
)

var blameModes = []pb.ReplayMode{loopMode, programMode}

// blameForm starts a search for the step to blame.
type blameForm struct {
	*runView
	sheet
	runner string
	// problem says why the last attempt did not start.
	problem string
}

func (s *server) loadBlameForm(c echo.Context, posted url.Values) (*blameForm, error) {
	v, err := s.loadRun(c.Request().Context(), c.QueryParam("project"), c.Param("id"))
	if err != nil {
		return nil, err
	}
	return &blameForm{runView: v, sheet: sheet{typed: posted}, runner: runnerCommand(c, v.project)}, nil
}

func (f *blameForm) inputs() []input {
	return []input{f.figure("max_samples", "Most forks").ifEmpty("Default"), f.line("model", "Model").ifEmpty("As recorded")}
}

func (s *server) blame(c echo.Context, f *blameForm, checkOnly bool) (*pb.Replay, error) {
	in := f.inputs()
	request := &pb.BlameRunRequest{
		RunId: f.run.GetId(), Project: f.project, CheckOnly: checkOnly,
		MaxSamples: f.upTo(in[0], maxBlameSamples), Mode: f.mode(), Options: f.readOptions(),
	}
	if in[1].changed() {
		request.Model = &in[1].value
	}
	if f.err != nil {
		return nil, f.err
	}
	return s.replays.BlameRun(c.Request().Context(), request)
}

func (s *server) checkedBlame(c echo.Context, f *blameForm) *pb.ReplayCheck {
	replay, err := s.blame(c, f, true)
	if err != nil {
		return &pb.ReplayCheck{Obstacle: s.explain(c, err).message}
	}
	return &pb.ReplayCheck{Estimate: replay.GetProgress().GetEstimate(), Provider: replay.GetProvider(), Warnings: replay.GetWarnings(), Limits: replay.GetLimits()}
}

func (s *server) showBlameForm(c echo.Context) error {
	f, err := s.loadBlameForm(c, nil)
	if err != nil {
		return err
	}
	if id := c.QueryParam("like"); id != "" {
		earlier, err := s.replays.GetReplay(c.Request().Context(), &pb.GetReplayRequest{Id: id, Project: f.project})
		if err != nil {
			return err
		}
		f.typed = optionValues(earlier.GetRequest().GetOptions())
		f.typed.Set("mode", modeSlug(earlier.GetMode()))
		f.typed.Set("model", earlier.GetRequest().GetEdit().GetModel())
	} else if slices.ContainsFunc(f.run.GetSteps(), func(step *pb.Step) bool { return step.GetApproval() != nil }) {
		// Forks that pause tell a search nothing. The form opens on this choice, so it is never silent.
		f.typed = url.Values{"on_approval": {"reuse"}}
	}
	return render(c, http.StatusOK, blameFormPage(f, s.checkedBlame(c, f)))
}

func (s *server) checkBlame(c echo.Context) error {
	posted, err := readForm(c)
	if err != nil {
		return err
	}
	f, err := s.loadBlameForm(c, posted)
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, checkResult(f.site, s.checkedBlame(c, f)))
}

func (s *server) startBlame(c echo.Context) error {
	posted, err := readForm(c)
	if err != nil {
		return err
	}
	f, err := s.loadBlameForm(c, posted)
	if err != nil {
		return s.showUnsent(c, err, posted)
	}
	replay, err := s.blame(c, f, false)
	if err != nil {
		failure := s.explain(c, err)
		f.problem = failure.message
		return render(c, failure.status, blameFormPage(f, s.checkedBlame(c, f)))
	}
	return s.goToReplay(c, replay)
}

// blamed is the index of the step that the search settled on, or -1.
func (v *replayView) blamed() int {
	if blame := v.replay.GetBlame(); blame.GetConclusion() == pb.BlameConclusion_BLAME_CONCLUSION_FOUND && !v.running() {
		return v.original.indexOf(blame.GetStepId())
	}
	return -1
}

func (v *replayView) blameHeadline() string {
	switch i := v.blamed(); {
	case v.running():
		return "Searching for the step to blame…"
	case i >= 0:
		return "Step " + number(i+1) + " is to blame"
	case v.replay.GetBlame().GetConclusion() == pb.BlameConclusion_BLAME_CONCLUSION_FROM_THE_START:
		return "No one step is to blame: the run fails from its start"
	case v.replay.GetStatus() == succeeded:
		return "It is unclear which step is to blame"
	case v.replay.GetStatus() == pb.ReplayStatus_REPLAY_STATUS_CANCELLED:
		return "The search was cancelled"
	default:
		return "The search came to no result"
	}
}

// shownPoints keeps the likeliest and the most sampled of a long run's points, in the run's order.
func shownPoints(blame *pb.Blame) []*pb.BlamePoint {
	samples := func(p *pb.BlamePoint) int32 { return p.GetPassed() + p.GetFailed() + p.GetUnjudged() }
	points := slices.Clone(blame.GetPoints())
	slices.SortStableFunc(points, func(a, b *pb.BlamePoint) int { return cmp.Compare(b.GetProbability(), a.GetProbability()) })
	if len(points) > maxBlamePoints {
		slices.SortStableFunc(points[maxBlamePoints/2:], func(a, b *pb.BlamePoint) int { return cmp.Compare(samples(b), samples(a)) })
	}
	points = first(points, maxBlamePoints)
	slices.SortFunc(points, func(a, b *pb.BlamePoint) int { return cmp.Compare(a.GetPosition(), b.GetPosition()) })
	return points
}
