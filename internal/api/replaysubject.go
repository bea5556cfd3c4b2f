package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	// maxAncestors is how many forks back a recording is looked for.
	maxAncestors = 100
	// maxConversation is how many runs a conversation may have for its later turns to be replayed.
	maxConversation = 1000
)

// subject is a run with the step at which a replay forks it.
type subject struct {
	runID, stepID, agent string
	// reference is the run's own, in JSON, which its forks inherit.
	reference string
	// obstacle says why it cannot be forked.
	obstacle        error
	warnings        []trajectory.Gap
	provider, model string
	// spend is the estimate for one sample, with its control.
	spend     replay.Spend
	mostCalls int
	*forks
}

// forks is the part of a subject that holds its runs in memory.
type forks struct {
	request         replay.Request
	edited, control *replay.Plan
}

func (t *task) loadSubject(ctx context.Context, runID string) (_ *subject, err error) {
	defer recovered(&err)
	r, err := t.service.load(ctx, t.request.GetProject(), runID)
	if err != nil {
		return nil, err
	}
	return t.subjectOf(ctx, r, "")
}

// noSteps refuses a run that has none, with the reason if the run gives one.
func noSteps(run *trajectory.Run) error {
	why := ""
	for _, gap := range run.Gaps {
		why += " " + gap.Message + " " + gap.Remedy
	}
	return status.Errorf(codes.FailedPrecondition, "run %s has no steps.%s", run.ID, why)
}

// subjectOf forks at the first thing that the user said, unless it is given a step.
func (t *task) subjectOf(ctx context.Context, r *loaded, stepID string) (*subject, error) {
	reference := r.trace.Reference
	if t.mode() == replay.ModeProgram {
		r = &loaded{project: r.project, run: t.service.asTraced(r)}
	}
	steps := r.run.Steps
	if len(steps) == 0 {
		return nil, noSteps(r.run)
	}
	first := steps[max(0, slices.IndexFunc(steps, func(step *trajectory.Step) bool { return step.Kind == trajectory.KindInput }))]
	step, err := r.step(cmp.Or(stepID, first.ID))
	if err != nil {
		return nil, err
	}
	request := replay.Request{Run: r.run, Step: step, Mode: t.mode(), Edit: t.edit, Options: t.options}
	request.Redact = func(text string) string { return t.service.Redactor.Text(r.project, text) }
	if request.Ancestors, err = t.ancestors(ctx, r); err != nil {
		return nil, err
	}
	if t.request.GetOptions().GetLaterTurns() {
		original := r.run
		if n := len(request.Ancestors); n > 0 {
			original = request.Ancestors[n-1].Run
		}
		if request.Later, err = t.laterRuns(ctx, original); err != nil {
			return nil, err
		}
	}
	if t.mode() == replay.ModeProgram && !slices.ContainsFunc(steps, func(step *trajectory.Step) bool { return step.ToolCall != nil && step.Resolvable }) {
		if request.Others, err = t.runsWithTools(ctx, r.run); err != nil {
			return nil, err
		}
	}
	s := t.prepare(request)
	s.reference = reference
	return s, nil
}

// runsWithTools returns a few recent runs in which the same release of a run's agent called a tool.
func (t *task) runsWithTools(ctx context.Context, like *trajectory.Run) ([]*trajectory.Run, error) {
	const most = 5
	page, err := t.service.Store.Runs(ctx, store.RunQuery{Project: t.request.GetProject(), Agent: like.Agent})
	if err != nil {
		return nil, t.service.storeError(err)
	}
	var runs []*trajectory.Run
	for _, summary := range page.Runs {
		if len(runs) < most && summary.Totals.ToolCalls > 0 && summary.Service == like.Service && summary.Release == like.Release {
			r, err := t.service.load(ctx, t.request.GetProject(), summary.ID.String())
			if err != nil {
				return nil, err
			}
			runs = append(runs, r.run)
		}
	}
	return runs, nil
}

func (t *task) prepare(request replay.Request) *subject {
	s := &subject{runID: request.Run.ID, stepID: request.Step.ID, agent: request.Run.Agent, forks: &forks{request: request}}
	if s.edited, s.obstacle = t.plan(s, request); s.obstacle != nil {
		return s
	}
	s.warnings, s.mostCalls = append(s.edited.Warnings(), s.warnings...), s.edited.MaxModelCalls()
	if t.request.GetControl() {
		request.Edit = replay.Edit{}
		var err error
		if s.control, err = t.plan(s, request); err != nil {
			s.obstacle = fmt.Errorf("the unedited control cannot run: %w", err)
		}
	}
	return s
}

// plan prepares a request, checks it against the config, and adds its estimate to the subject's.
func (t *task) plan(s *subject, request replay.Request) (_ *replay.Plan, err error) {
	defer recovered(&err)
	plan, err := replay.Prepare(request)
	if err != nil {
		return nil, err
	}
	if t.service.Redactor.NoContent(t.request.GetProject()) {
		return nil, errors.New("the project stores no content, as no_content under redaction in the config says, and so can hold no fork")
	}
	config := t.service.Replay(t.request.GetProject())
	warn := func(code, message string) {
		s.warnings = append(s.warnings, trajectory.Gap{Code: code, Message: message})
	}
	calls := plan.LiveCalls()
	checked := map[string]bool{}
	for i := range calls {
		call := &calls[i]
		name, provider := config.Provider(call.Model)
		if call.Provider = name; s.model == "" {
			s.provider, s.model = name, call.Model
		}
		if checked[call.Model] {
			continue
		}
		checked[call.Model] = true
		held := modelapi.HeldState(call)
		if held == "previous_response_id" && request.Mode == replay.ModeProgram && startsAfresh(request.Run) {
			held = "" // The fork made those responses up, and sends their conversation whole.
		}
		switch {
		case provider == nil && i == 0 && (request.Mode != replay.ModeProgram || request.Step.Kind == trajectory.KindInput):
			return nil, errNoProvider(call.Model)
		case provider == nil:
			warn("no_provider", fmt.Sprintf("No provider serves the model %q, which the recording asks. A fork that does too will fail there.", text.Line(call.Model, 80)))
		case held != "" && provider.API() != holderOf(held):
			return nil, fmt.Errorf("part of the prompt is held by the provider, under %s, and %s does not speak that API", held, name)
		default:
			for _, loss := range provider.API().Losses(call) {
				warn("not_sent", loss)
			}
		}
	}
	for _, policy := range append(slices.Clip(request.Tools), replay.ToolPolicy{Name: "*", OnMiss: request.OnMiss}) {
		if policy.OnMiss == replay.MissMCP && (config.Tools == nil || !strings.Contains(policy.Name, "*") && !config.Tools.Has(policy.Name)) {
			return nil, fmt.Errorf("on_miss for %s is mcp, and no entry of mcp_servers in the config lists it", text.Line(policy.Name, 80))
		}
	}
	s.spend = s.spend.Plus(replay.Estimate(t.service.Price, calls...), 1)
	return plan, nil
}

func startsAfresh(run *trajectory.Run) bool {
	first := slices.IndexFunc(run.Steps, func(step *trajectory.Step) bool { return step.ModelCall != nil })
	return first >= 0 && modelapi.HeldState(run.Steps[first].ModelCall) == ""
}

// holderOf returns the API that has a field for state that the provider holds.
func holderOf(field string) modelapi.API {
	if field == "container" || field == "thread" {
		return modelapi.Anthropic
	}
	return modelapi.Responses
}

func errNoProvider(model string) error {
	return fmt.Errorf("no provider serves the model %q; add one under providers in the file given to --config, or name another model in edit.model", text.Line(model, 80))
}

// ancestors returns the runs that a fork descends from, nearest first, as far as they still exist.
func (t *task) ancestors(ctx context.Context, r *loaded) ([]replay.Ancestor, error) {
	var ancestors []replay.Ancestor
	for child := r.run; child.Fork != nil && len(ancestors) < maxAncestors; {
		parent, err := t.service.load(ctx, r.project, child.Fork.ParentRunID)
		if code := status.Code(err); code == codes.NotFound || code == codes.InvalidArgument {
			break
		}
		if err != nil {
			return nil, err
		}
		ancestor := replay.Ancestor{Run: parent.run, StepID: child.Fork.ParentStepID}
		if t.mode() == replay.ModeProgram {
			if ancestor.Edit, err = t.editThatMade(ctx, r.project, child); err != nil {
				return nil, err
			}
		}
		ancestors, child = append(ancestors, ancestor), parent.run
	}
	return ancestors, nil
}

func (t *task) editThatMade(ctx context.Context, project string, fork *trajectory.Run) (replay.Edit, error) {
	record, err := t.service.GetReplay(ctx, &pb.GetReplayRequest{Id: fork.Fork.ReplayID, Project: project})
	if status.Code(err) == codes.NotFound || err == nil && !slices.Contains(record.GetRunIds(), fork.ID) {
		return replay.Edit{}, nil
	}
	if err != nil {
		return replay.Edit{}, err
	}
	return wire.EditOf(record.GetRequest().GetEdit())
}

// laterRuns returns the runs of a conversation that the same agent made after one, oldest first.
func (t *task) laterRuns(ctx context.Context, run *trajectory.Run) ([]*trajectory.Run, error) {
	if run.ConversationID == "" {
		return nil, nil
	}
	project := t.request.GetProject()
	page, err := t.service.Store.Runs(ctx, store.RunQuery{Project: project, ConversationID: run.ConversationID, Agent: run.Agent, PageSize: maxConversation})
	if err != nil {
		return nil, t.service.storeError(err)
	}
	if page.NextPageToken != "" {
		return nil, status.Errorf(codes.FailedPrecondition, "the conversation has %d runs, and later_turns takes at most %d", page.Total, maxConversation)
	}
	var later []*trajectory.Run
	for _, summary := range slices.Backward(page.Runs) {
		if !summary.Start.After(run.Start) {
			continue
		}
		r, err := t.service.load(ctx, project, summary.ID.String())
		if err != nil {
			return nil, err
		}
		later = append(later, r.run)
	}
	return later, nil
}
