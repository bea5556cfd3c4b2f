package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	maxSamples    = 100
	maxParentRuns = 500
	maxForks      = 2000

	defaultMaxCostUSD = 5
	defaultMaxTokens  = 5_000_000
	// A replay has the longer of leastTime and timePerFork for each of its forks, unless it says otherwise.
	leastTime, timePerFork, mostTime = 15 * time.Minute, 45 * time.Second, 24 * time.Hour
)

// task is a replay that has been read and checked, and not yet started.
type task struct {
	service *replayService
	// request has its defaults filled in, apart from the limits.
	request   *pb.CreateReplayRequest
	edit      replay.Edit
	options   replay.Options
	reference *grading.Reference
	// subjects are the runs that can be forked.
	subjects []*subject
	// only is the one run of a request that names no list, even if it cannot be forked.
	only  *subject
	check *pb.ReplayCheck
	// blame is set on a search for blame, and holds its points.
	blame *pb.Blame
}

// newTask checks what needs no run.
func (s *replayService) newTask(given *pb.CreateReplayRequest) (*task, error) {
	request := proto.CloneOf(given)
	request.Mode, request.Samples = cmp.Or(request.GetMode(), pb.ReplayMode_REPLAY_MODE_LOOP), cmp.Or(request.GetSamples(), 1)
	t := &task{service: s, request: request, options: wire.OptionsOf(request.GetOptions()), check: &pb.ReplayCheck{}}
	var err error
	if t.edit, err = wire.EditOf(request.GetEdit()); err != nil {
		return nil, invalid("%v", err)
	}
	if t.reference, err = wire.ReferenceOf(request.GetOptions().GetReference()); err != nil {
		return nil, invalid("%v", err)
	}
	limits, runs := request.GetOptions().GetLimits(), len(request.GetParentRunIds())
	switch cost, timeout := limits.GetMaxCostUsd(), limits.GetTimeout().AsDuration(); {
	case request.GetSamples() < 1 || request.GetSamples() > maxSamples:
		return nil, invalid("samples is %d, and must be from 1 to %d", request.GetSamples(), maxSamples)
	case runs > 0 && request.GetRunId()+request.GetStepId() != "":
		return nil, invalid("give either run_id and step_id, or parent_run_ids")
	case runs == 0 && request.GetRunId() == "":
		return nil, invalid("run_id is missing")
	case runs > maxParentRuns:
		return nil, invalid("parent_run_ids has %d runs, and the limit is %d", runs, maxParentRuns)
	case runs*t.forksOfEach() > maxForks:
		return nil, invalid("that would make %d forks, and the limit for one replay is %d", runs*t.forksOfEach(), maxForks)
	case cost < 0 || math.IsNaN(cost) || math.IsInf(cost, 0) || limits.GetMaxTotalTokens() < 0:
		return nil, invalid("the limits on cost and tokens must be positive numbers")
	case timeout < 0 || timeout > mostTime:
		return nil, invalid("the timeout is %s, and must be positive and at most %s", timeout, mostTime)
	}
	return t, nil
}

func (t *task) mode() replay.Mode { return replay.Mode(wire.ModeOf(t.request.GetMode())) }

func (t *task) forksOfEach() int {
	if t.request.GetControl() {
		return 2 * int(t.request.GetSamples())
	}
	return int(t.request.GetSamples())
}

// settle fixes the project, and with it the reference's tokens and the tool policies of the config.
// A request's own word on what it lacks comes before those.
func (t *task) settle(project string) {
	t.request.Project = project
	if redacted, err := wire.ReferenceOf(t.service.redactedReference(project, t.request.GetOptions().GetReference())); err == nil {
		t.reference = redacted
	}
	for _, policy := range t.service.Replay(project).ToolPolicies {
		if t.options.OnMiss == "" && (policy.OnMiss != replay.MissRun || t.mode() == replay.ModeProgram) {
			t.options.Tools = append(t.options.Tools, policy)
		}
	}
}

// survey reads a request and the runs that it names. What keeps the replay from starting is in the
// task's check; an error is for a request that cannot even be considered.
func (s *replayService) survey(ctx context.Context, request *pb.CreateReplayRequest) (*task, error) {
	if request.GetQuery() != "" {
		if request.GetRunId() != "" || len(request.GetParentRunIds()) > 0 {
			return nil, invalid("give one of run_id, parent_run_ids and query")
		}
		project, ids, err := s.selection(ctx, request.GetProject(), request.GetQuery(), maxParentRuns)
		if err != nil {
			return nil, err
		}
		request = proto.CloneOf(request)
		request.Project, request.ParentRunIds, request.Query = project, ids, ""
	}
	t, err := s.newTask(request)
	if err != nil {
		return nil, err
	}
	if len(request.GetParentRunIds()) > 0 {
		return t, t.surveyList(ctx)
	}
	r, err := s.load(ctx, request.GetProject(), request.GetRunId())
	if err != nil {
		return nil, err
	}
	t.settle(r.project)
	if t.only, err = t.subjectOf(ctx, r, request.GetStepId()); err != nil {
		return nil, err
	}
	t.request.RunId, t.request.StepId, t.check.StepId = r.run.ID, t.only.stepID, t.only.stepID
	t.sumUp([]*subject{t.only})
	return t, nil
}

func (t *task) surveyList(ctx context.Context) error {
	var ids []string
	for _, id := range t.request.GetParentRunIds() {
		if id = strings.ToLower(id); !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	t.request.ParentRunIds = ids
	for _, id := range ids {
		if r, err := t.service.load(ctx, t.request.GetProject(), id); err == nil {
			t.settle(r.project)
			break
		}
	}
	subjects := make([]*subject, len(ids))
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(batchWorkers)
	for i, id := range ids {
		workers.Go(func() (err error) {
			subjects[i], err = t.loadSubject(ctx, id)
			if code := status.Code(err); code == codes.NotFound || code == codes.FailedPrecondition || code == codes.DataLoss {
				subjects[i] = &subject{runID: id, obstacle: errors.New(status.Convert(err).Message())}
			} else if err != nil {
				return err
			}
			// The runs of a list are read again when their turn comes, and so never held all at once.
			subjects[i].forks = nil
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	t.sumUp(subjects)
	return nil
}

// recovered turns a panic into an error. Outside a request's own goroutine, it would end the server.
func recovered(err *error) {
	if cause := recover(); cause != nil {
		*err = status.Errorf(codes.Internal, "a bug in Backstep stopped it: %v", cause)
	}
}

// sumUp fills in the check from what was found of each run.
func (t *task) sumUp(subjects []*subject) {
	var spend replay.Spend
	mostCalls := 0
	for _, s := range subjects {
		t.check.Provider, t.check.Model = cmp.Or(t.check.GetProvider(), s.provider), cmp.Or(t.check.GetModel(), s.model)
		if s.obstacle != nil {
			t.check.Skipped = append(t.check.Skipped, &pb.SkippedRun{RunId: s.runID, Reason: s.obstacle.Error()})
			continue
		}
		t.subjects, spend, mostCalls = append(t.subjects, s), spend.Plus(s.spend, int(t.request.GetSamples())), max(mostCalls, s.mostCalls)
		for _, w := range s.warnings {
			t.warn(w.Code, w.Message, w.Remedy)
		}
	}
	switch t.check.Forkable = len(t.subjects) > 0; {
	case t.only != nil && t.only.obstacle != nil:
		t.check.Obstacle, t.check.Skipped = t.only.obstacle.Error(), nil
	case len(t.subjects) == 0:
		t.check.Obstacle = "none of these runs can be forked; of the first: " + subjects[0].obstacle.Error()
	}
	t.setLimits(len(t.subjects)*t.forksOfEach(), spend, mostCalls)
}

func (t *task) setLimits(forks int, spend replay.Spend, mostCalls int) {
	asked, config := t.request.GetOptions().GetLimits(), t.service.Replay(t.request.GetProject())
	t.check.Limits = &pb.ReplayLimits{
		MaxModelCalls:  wire.Count(mostCalls),
		Timeout:        durationpb.New(cmp.Or(asked.GetTimeout().AsDuration(), min(max(leastTime, time.Duration(forks)*timePerFork), mostTime))),
		MaxCostUsd:     cmp.Or(asked.GetMaxCostUsd(), config.MaxCostUSD, defaultMaxCostUSD),
		MaxTotalTokens: cmp.Or(asked.GetMaxTotalTokens(), config.MaxTokens, defaultMaxTokens),
	}
	if t.check.GetObstacle() != "" {
		return
	}
	t.check.Estimate = wire.Estimate(forks, spend)
	if err := t.budget().Check(spend); err != nil {
		t.warn("over_limit", fmt.Sprintf("By the estimate, it would stop early, saying that %v.", err), "Raise the limit, or make fewer forks.")
	}
	if t.mode() == replay.ModeProgram && !t.service.runners.present(t.request.GetProject(), t.subjects[0].agent) {
		t.warn("no_runner", "No runner for this agent is connected, so the replay would wait for one.", "Start one with: backstep runner -- COMMAND")
	}
}

func (t *task) budget() *replay.Budget {
	budget := replay.NewBudget(t.check.GetLimits().GetMaxCostUsd(), t.check.GetLimits().GetMaxTotalTokens(), t.service.Price)
	budget.AllTokens = t.request.GetOptions().GetLimits().GetMaxTotalTokens() > 0
	return budget
}

func (t *task) warn(code, message, remedy string) {
	const mostWarnings = 50
	if known := t.check.GetWarnings(); len(known) < mostWarnings && !slices.ContainsFunc(known, func(w *pb.Gap) bool { return w.GetMessage() == message }) {
		t.check.Warnings = append(t.check.Warnings, &pb.Gap{Code: code, Message: message, Remedy: remedy})
	}
}

// describeStep adds to the check what can be edited at the step of the task's one run.
func (t *task) describeStep() {
	request := t.only.request
	described := replay.Describe(request.Run, request.Step)
	t.check.Forkable, t.check.NeedsToolResult, t.check.Recorded = described.Forkable, described.NeedsToolResult, wire.Edit(described.Recorded)
	for _, editable := range described.Editable {
		field := &pb.EditableField{Field: editable.Field}
		for _, mode := range editable.Modes {
			field.Modes = append(field.Modes, wire.Mode(mode))
		}
		t.check.Editable = append(t.check.Editable, field)
	}
	if t.check.GetModel() == "" {
		t.check.Model = cmp.Or(t.request.GetEdit().GetModel(), t.check.GetRecorded().GetModel())
		t.check.Provider, _ = t.service.Replay(t.request.GetProject()).Provider(t.check.GetModel())
	}
}
