package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	// parallelForks run at once. In program mode as many as parallelPrograms do, if there are runners for them.
	parallelForks, parallelPrograms = 4, 16
	// After mostBarren forks in a row that end with nothing to store, more would only end the same way.
	mostBarren = 8
)

// job is one running replay.
type job struct {
	*task
	id     string
	budget *replay.Budget
	cancel context.CancelCauseFunc
	done   chan struct{}
	// unclaimed counts the forks that wait for a runner, and claimed those that have one.
	unclaimed, claimed atomic.Int32

	mu     sync.Mutex
	record *pb.Replay
	saved  time.Time
}

// snapshot returns a redacted copy of the replay as it stands. Nothing else is shown or stored.
func (j *job) snapshot() *pb.Replay {
	j.mu.Lock()
	record := proto.CloneOf(j.record)
	j.mu.Unlock()
	j.service.redactMessage(record.GetProject(), record)
	spent, progress := j.budget.Spent(), record.GetProgress()
	progress.ForksDone, progress.ModelCalls = wire.Count(len(record.GetForks())), wire.Count(spent.Calls)
	progress.Tokens, progress.CostUsd = spent.Input+spent.Output, wire.Cost(spent)
	switch {
	case record.GetStatus() != pb.ReplayStatus_REPLAY_STATUS_RUNNING:
	case j.claimed.Load() > 0:
		progress.Activity = "running the agent"
	case j.unclaimed.Load() > 0:
		progress.Activity = "waiting for a runner"
	default:
		progress.Activity = "calling the model"
	}
	if record.GetBlame() == nil {
		record.Outcome = wire.Outcome(record.GetForks())
	}
	return wire.Valid(record)
}

// halted returns why no further fork may start, or nil.
func (j *job) halted(ctx context.Context) error {
	return cmp.Or(context.Cause(ctx), j.budget.Reached())
}

// sample makes each run's forks. Edited ones and controls take turns, so that a replay that is cut
// short, or a provider that changes meanwhile, favours neither.
func (j *job) sample(ctx context.Context) (cut error) {
	var forks errgroup.Group
	if forks.SetLimit(parallelForks); j.mode() == replay.ModeProgram {
		forks.SetLimit(parallelPrograms)
	}
	var unmade atomic.Bool
	for _, s := range j.subjects {
		if s = j.reloaded(ctx, s); s == nil {
			unmade.Store(unmade.Load() || j.halted(ctx) != nil)
			continue
		}
		var barren [2]atomic.Int32
		for i := range j.forksOfEach() {
			plan, arm := s.edited, 0
			if s.control != nil && i%2 == 1 {
				plan, arm = s.control, 1
			}
			forks.Go(func() error {
				switch {
				case j.halted(ctx) != nil:
					unmade.Store(true)
				case barren[arm].Load() >= mostBarren:
				case j.fork(ctx, s, plan, arm == 1, nil).GetRunId() == "":
					barren[arm].Add(1)
				default:
					barren[arm].Store(0)
				}
				return nil
			})
		}
	}
	_ = forks.Wait() // Each fork's error is in its result.
	if unmade.Load() || j.firstThatIs(pb.ReplayStatus_REPLAY_STATUS_FAILED, pb.ReplayStatus_REPLAY_STATUS_CANCELLED) != nil {
		cut = j.halted(ctx)
	}
	return cmp.Or(cut, j.shortfall())
}

// reloaded returns a subject with its runs in memory, or nil if it can no longer be forked.
func (j *job) reloaded(ctx context.Context, s *subject) *subject {
	if s.forks != nil {
		return s
	}
	if j.halted(ctx) != nil {
		return nil
	}
	fresh, err := j.loadSubject(ctx, s.runID)
	if err == nil && fresh.obstacle == nil {
		return fresh
	} else if err == nil {
		err = fresh.obstacle
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record.Skipped = append(j.record.Skipped, &pb.SkippedRun{RunId: s.runID, Reason: status.Convert(err).Message()})
	return nil
}

func (j *job) firstThatIs(statuses ...pb.ReplayStatus) *pb.ForkResult {
	j.mu.Lock()
	defer j.mu.Unlock()
	if i := slices.IndexFunc(j.record.GetForks(), func(fork *pb.ForkResult) bool { return slices.Contains(statuses, fork.GetStatus()) }); i >= 0 {
		return j.record.GetForks()[i]
	}
	return nil
}

// waiting is the error of a fork that has paused.
type waiting struct{ error }

// shortfall returns the error of the first fork that failed, or else of the first that paused.
func (j *job) shortfall() error {
	if failed := j.firstThatIs(pb.ReplayStatus_REPLAY_STATUS_FAILED); failed != nil {
		return errors.New(failed.GetError())
	}
	if paused := j.firstThatIs(pb.ReplayStatus_REPLAY_STATUS_NEEDS_INPUT); paused != nil {
		return waiting{errors.New(paused.GetError())}
	}
	return nil
}

func statusOf(err error) pb.ReplayStatus {
	_, paused := errors.AsType[waiting](err)
	switch {
	case err == nil:
		return pb.ReplayStatus_REPLAY_STATUS_SUCCEEDED
	case paused, errors.Is(err, replay.ErrNeedsInput):
		return pb.ReplayStatus_REPLAY_STATUS_NEEDS_INPUT
	case errors.Is(err, errCancelled), errors.Is(err, errShutdown):
		return pb.ReplayStatus_REPLAY_STATUS_CANCELLED
	}
	return pb.ReplayStatus_REPLAY_STATUS_FAILED
}

// end stores the replay's last version. Until that is done it reads as running.
func (j *job) end(cause error) {
	record := j.snapshot()
	record.Status, record.EndTime, record.Progress.Activity = statusOf(cause), timestamppb.Now(), ""
	if cause != nil {
		record.Error = j.service.Redactor.Text(record.GetProject(), cause.Error())
	}
	if err := j.persist(func(ctx context.Context) error { return j.service.save(ctx, record) }); err != nil {
		j.service.Logger.Error("could not record the end of a replay", "replay", j.id, "error", err)
	}
}

// fork makes one fork, stores it, and adds its result to the replay. noted, if set, is called with
// the job locked.
func (j *job) fork(ctx context.Context, s *subject, plan *replay.Plan, control bool, noted func(*pb.ForkResult)) *pb.ForkResult {
	result := &pb.ForkResult{ParentRunId: s.runID, StepId: s.stepID, Control: control}
	err := j.make(ctx, s, plan, result)
	if err != nil && ctx.Err() != nil && !errors.Is(err, replay.ErrNeedsInput) {
		err = context.Cause(ctx)
	}
	if result.Status = statusOf(err); err != nil {
		result.Error = status.Convert(err).Message()
	}

	j.mu.Lock()
	j.record.Forks = append(j.record.Forks, result)
	if result.GetRunId() != "" && !control {
		j.record.RunIds = append(j.record.RunIds, result.GetRunId())
	}
	if noted != nil {
		noted(result)
	}
	// These writes only keep progress through a crash. The last one holds everything.
	forks := wire.Count(len(j.record.GetForks()))
	due := forks < j.record.GetProgress().GetEstimate().GetForks() && (forks <= 20 || time.Since(j.saved) > 2*time.Second)
	if due {
		j.saved = time.Now()
	}
	j.mu.Unlock()
	if due {
		_ = j.service.save(j.service.jobs.storing, j.snapshot())
	}
	return result
}

// make stores a fork also when it ended early: its model calls were paid for.
func (j *job) make(ctx context.Context, s *subject, plan *replay.Plan, result *pb.ForkResult) (err error) {
	defer recovered(&err)
	if s.obstacle != nil {
		return s.obstacle
	}
	config := j.service.Replay(j.request.GetProject())
	world := replay.World{Model: j.budget.Meter(router(config.Provider)), Tools: config.Tools}
	var fork *trajectory.Run
	if j.mode() == replay.ModeProgram {
		fork, err = j.runProgram(ctx, s, plan, world)
	} else {
		fork, err = plan.Fork(ctx, world)
	}
	if fork == nil {
		return err
	}
	fork.Fork = &trajectory.Fork{ParentRunID: s.runID, ParentStepID: s.stepID, ReplayID: j.id, Mode: string(j.mode())}
	// The run's own reference may be older than the project's settings.
	reference := j.service.Redactor.Text(j.request.GetProject(), s.reference)
	stored, storeErr := j.store(fork, reference)
	if storeErr != nil {
		return fmt.Errorf("the fork could not be stored: %w", storeErr)
	}
	j.judge(stored, reference, result)
	if open := replay.OpenStep(stored); open != nil && errors.Is(err, replay.ErrNeedsInput) {
		result.OpenStepId = open.ID
	}
	return err
}

// store returns the fork as it will be read.
func (j *job) store(fork *trajectory.Run, reference string) (*trajectory.Run, error) {
	var id pcommon.TraceID
	_, _ = rand.Read(id[:]) // It never fails.
	spans, trace := dialect.Encode(fork, id), &dialect.Trace{ID: id}
	j.service.Redactor.Traces(j.request.GetProject(), spans)
	trace.Add(spans)
	stored := j.service.Assemble(trace, true, j.service.Policy)
	batch := store.NewSpanBatch(j.request.GetProject(), spans)
	if rejected, reason := batch.Rejected(); rejected > 0 {
		return nil, errors.New(reason)
	}
	if reference != "" {
		key := store.TraceKey{Project: j.request.GetProject(), ID: id}
		if err := j.persist(func(ctx context.Context) error { return j.service.Store.PutReference(ctx, key, reference) }); err != nil {
			return nil, err
		}
	}
	if err := j.persist(func(ctx context.Context) error { return j.service.Store.Commit(ctx, batch) }); err != nil {
		return nil, err
	}
	j.service.OnCommit()
	return stored, nil
}

func (j *job) judge(fork *trajectory.Run, reference string, result *pb.ForkResult) {
	report := wire.Report((&store.Trace{Reference: reference}).Grade(fork, grading.Options{Reference: j.reference, Policy: j.service.Policy}))
	totals := fork.Totals()
	result.RunId, result.Verdict, result.FirstFault, result.CostUsd = fork.ID, report.GetVerdict(), report.GetFirstFault(), totals.CostUSD
	result.Tokens = *cmp.Or(totals.Usage.Input, new(int64)) + *cmp.Or(totals.Usage.Output, new(int64))
	if i := slices.IndexFunc(fork.Steps, func(step *trajectory.Step) bool { return step.Origin == trajectory.OriginLive }); i >= 0 {
		result.Duration = durationpb.New(fork.End.Sub(fork.Steps[i].Start))
	}
}

// persist repeats a write for as long as the store is away.
func (j *job) persist(write func(context.Context) error) error {
	ctx := j.service.jobs.storing
	for {
		err := write(ctx)
		if !errors.Is(err, store.ErrUnavailable) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(time.Second):
		}
	}
}

// router sends each call to the provider that serves its model.
type router func(model string) (string, Provider)

func (r router) Complete(ctx context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error) {
	_, provider := r(call.Model)
	if provider == nil {
		return nil, errNoProvider(call.Model)
	}
	return provider.Complete(ctx, call)
}
