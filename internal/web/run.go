package web

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	// maxHeaderValue is the most that a header shows of a request or an answer.
	maxHeaderValue  = 4 << 10
	maxListedForks  = 20
	maxListedLabels = 5
)

// runView is a run with what its pages look up in it.
type runView struct {
	site
	run *pb.Run
	// findings holds each step's findings, the first fault and the most severe first. Those that are on no step are under "".
	findings map[string][]*pb.Finding
	// firstFault is one of those findings, or nil.
	firstFault *pb.Finding
	caused     map[cause][]*pb.Finding
	// documented holds the anchors of the graders' page.
	documented map[string]bool
	// selected is the index of the step in the detail pane, or -1.
	selected int
	// sought is the text that the reader looks for, and found holds the indexes of the steps that have it.
	sought string
	found  []int
}

func (s *server) loadRun(ctx context.Context, project, id string) (*runView, error) {
	run, err := s.runs.GetRun(ctx, &pb.GetRunRequest{Id: id, Project: project})
	if err != nil {
		return nil, err
	}
	v := &runView{site: s.site(run.GetProject()), run: run, selected: -1}
	v.indexFindings()
	v.documented, err = s.documentedAnchors(ctx)
	return v, err
}

// loadSelection loads the request's run and selects the step that the address names.
func (s *server) loadSelection(c echo.Context) (*runView, error) {
	v, err := s.loadRun(c.Request().Context(), c.QueryParam("project"), c.Param("id"))
	if err != nil {
		return nil, err
	}
	v.seek(strings.TrimSpace(c.QueryParam("find")))
	switch id := c.QueryParam("step"); {
	case id != "":
		if v.selected = v.indexOf(id); v.selected < 0 {
			return nil, status.Errorf(codes.NotFound, "this run has no step %q", label(id))
		}
	case c.QueryParam("n") != "":
		n, err := numberParam(c, "n", 1, len(v.run.GetSteps()))
		if err != nil {
			return nil, err
		}
		v.selected = n - 1
	case len(v.found) > 0:
		v.selected = v.found[0]
	default:
		v.selected = v.openingStep(c.QueryParam("code"))
	}
	return v, nil
}

func (v *runView) indexOf(stepID string) int {
	return slices.IndexFunc(v.run.GetSteps(), func(s *pb.Step) bool { return s.GetId() == stepID })
}

// lastAtOrBefore looks back from the selected step, and gives -1 if no step fits.
func (v *runView) lastAtOrBefore(fits func(*pb.Step) bool) int {
	i := v.selected
	for i >= 0 && !fits(v.run.GetSteps()[i]) {
		i--
	}
	return i
}

// openingStep is the first with a finding of the code, if one is given. Otherwise it is the first fault,
// or the newest step of a running run, or else the first thing that the agent did.
func (v *runView) openingStep(code string) int {
	steps := v.run.GetSteps()
	for i := 0; code != "" && i < len(steps); i++ {
		if slices.ContainsFunc(v.findings[steps[i].GetId()], func(f *pb.Finding) bool { return f.GetCode() == code }) {
			return i
		}
	}
	if i := v.indexOf(v.run.GetFirstFault().GetStepId()); i >= 0 {
		return i
	}
	if len(steps) > 1 && !v.run.GetRunning() {
		return max(slices.IndexFunc(steps, func(s *pb.Step) bool { return s.GetKind() != pb.StepKind_STEP_KIND_INPUT }), 0)
	}
	return len(steps) - 1
}

func (v *runView) step() *pb.Step { return v.run.GetSteps()[v.selected] }

// version changes whenever a running run has something new to show.
func (v *runView) version() string {
	return fmt.Sprintf("%d-%d-%t", v.run.GetSpanCount(), len(v.run.GetSteps()), v.run.GetRunning())
}

// stopIndex finds the step that ended the run, or gives -1.
func (v *runView) stopIndex() int {
	for i, step := range slices.Backward(v.run.GetSteps()) {
		if step.GetStop() != nil {
			return i
		}
	}
	return -1
}

// stopSource says who vouches for the run's stop reason.
func (v *runView) stopSource() string {
	if i := v.stopIndex(); i >= 0 && !v.run.GetSteps()[i].GetStop().GetInferred() {
		return "self-reported"
	}
	return "inferred"
}

// headerSource is the source of the run's own values, such as its answer.
func (v *runView) headerSource() *source {
	src := v.source(v.run.GetId(), "", "")
	src.limit = maxHeaderValue
	return src
}

func (v *runView) totals() []fact {
	r := v.run
	return slices.Concat(
		[]fact{{"Duration", elapsed(r)}, {"Model calls", number(r.GetModelCalls())}, {"Tool calls", number(r.GetToolCalls())}},
		usageFacts(r.InputTokens, r.CacheReadTokens, r.CacheWriteTokens, r.OutputTokens, r.ReasoningTokens, r.CostUsd),
		[]fact{{"Self-reported cost", dollars(r.ReportedCostUsd)}},
	)
}

// labels says who and what the run was for.
func (v *runView) labels() []fact {
	r := v.run
	return []fact{
		{"Service", r.GetService()},
		{"Conversation", r.GetConversationId()},
		{"User", r.GetUserId()},
		{"Release", r.GetRelease()},
		{"Environment", r.GetEnvironment()},
		{"Experiment", r.GetExperiment()},
		{"Task", r.GetTaskId()},
		{"Trial", r.GetTrial()},
	}
}

// surroundings are what a run's pages show besides the run.
type surroundings struct {
	replays  []*pb.Replay
	labels   []*pb.Label
	hasJudge bool
	// problem says why some could not be read. The run is worth showing without them.
	problem string
}

func (s *server) loadSurroundings(c echo.Context, v *runView) surroundings {
	ctx, around := c.Request().Context(), surroundings{hasJudge: s.HasJudge}
	var group errgroup.Group
	group.Go(func() error {
		replays, err := s.replays.ListReplays(ctx, &pb.ListReplaysRequest{RunId: v.run.GetId(), Project: v.project})
		around.replays = replays.GetReplays()
		return err
	})
	group.Go(func() (err error) {
		around.labels, err = s.labelsOf(ctx, v.project, v.run.GetId())
		return err
	})
	if err := group.Wait(); err != nil {
		around.problem = s.explain(c, err).message
	}
	return around
}

// showView serves a view of a run that has no selection. It is drawn again only when the run has changed.
func (s *server) showView(c echo.Context, suffix string, view func(*runView, surroundings) (templ.Component, error)) error {
	v, err := s.loadRun(c.Request().Context(), c.QueryParam("project"), c.Param("id"))
	if err != nil {
		return err
	}
	if alreadySeen(c, v.version()) {
		return c.NoContent(http.StatusNoContent)
	}
	around := s.loadSurroundings(c, v)
	body, err := view(v, around)
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, viewPage(v, around, suffix, body))
}

func (v *runView) exportLink(format string) string {
	return v.link("/api/v1/runs/"+url.PathEscape(v.run.GetId())+"/export", "format", format)
}

func (s *server) showRun(c echo.Context) error {
	v, err := s.loadSelection(c)
	if err != nil {
		return err
	}
	if alreadySeen(c, v.version()) {
		return c.NoContent(http.StatusNoContent)
	}
	if v.selected < 0 {
		return s.renderSpans(c, v)
	}
	step, err := s.runs.GetStep(c.Request().Context(), &pb.GetStepRequest{RunId: v.run.GetId(), Id: v.step().GetId(), Project: v.project})
	if err != nil {
		return err
	}
	pane := stepPane(v, step, v.source(v.run.GetId(), "step", step.GetId()))
	if wantsPane(c) {
		return render(c, http.StatusOK, pane)
	}
	return render(c, http.StatusOK, runPage(v, s.loadSurroundings(c, v), pane, v.run.GetRunning()))
}
