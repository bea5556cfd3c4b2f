package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/blame"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	defaultBlameSamples = 60
	maxBlamePoints      = 2000
	// After mostUnjudged forks in a row that are no evidence, more would only cost money.
	mostUnjudged = 16
)

// inquiry is a search for the step to blame.
type inquiry struct {
	*task
	steps   []*trajectory.Step
	points  []*pb.BlamePoint
	samples int

	// The rest is guarded by the job's lock.
	search  *blame.Search
	started int
	// unjudged counts the latest forks in a row that were no evidence.
	unjudged int
}

func (s *replayService) BlameRun(ctx context.Context, request *pb.BlameRunRequest) (*pb.Replay, error) {
	q, err := s.newInquiry(ctx, request)
	if err != nil {
		return nil, err
	}
	if request.GetCheckOnly() {
		return wire.Valid(q.newRecord()), nil
	}
	return s.start(ctx, q.task, q.run)
}

func (s *replayService) newInquiry(ctx context.Context, request *pb.BlameRunRequest) (*inquiry, error) {
	q := &inquiry{samples: int(cmp.Or(request.GetMaxSamples(), defaultBlameSamples))}
	switch {
	case q.samples < 1 || q.samples > maxForks:
		return nil, invalid("max_samples is %d, and must be from 1 to %d", q.samples, maxForks)
	case request.GetMode() == pb.ReplayMode_REPLAY_MODE_CALL:
		return nil, invalid("call mode does not run a fork to its end, so it cannot show what is to blame; loop or program mode can")
	}
	t, err := s.newTask(&pb.CreateReplayRequest{RunId: request.GetRunId(), Mode: request.GetMode(), Options: request.GetOptions(), Edit: &pb.Edit{Model: request.Model}})
	if err != nil {
		return nil, err
	}
	r, err := s.load(ctx, request.GetProject(), request.GetRunId())
	if err != nil {
		return nil, err
	}
	t.settle(r.project)
	run := r.run
	if t.reference != nil {
		// The run may be older than the project's settings, by which the reference is redacted.
		run = s.Assemble(s.Redactor.Copy(r.project, &r.trace.Trace), run.Finished, s.Policy)
	}
	if verdict := (&store.Trace{Reference: r.trace.Reference}).Grade(run, grading.Options{Reference: t.reference, Policy: s.Policy}).Verdict; verdict != grading.VerdictFail {
		return nil, status.Errorf(codes.FailedPrecondition, "the run's verdict is %s, so there is no failure to trace; if it is wrong all the same, give a reference that it fails", verdict)
	}
	// The run failed as a whole, so a fork must go through all of its own turns.
	t.options.LaterTurns = t.options.LaterTurns || t.mode() == replay.ModeLoop
	q.task = t
	if err := q.chooseSteps(r, request.GetStepIds()); err != nil {
		return nil, err
	}
	if t.only, err = t.subjectOf(ctx, r, q.steps[0].ID); err != nil {
		return nil, err
	}
	t.request.RunId = r.run.ID
	q.points, q.search = wire.BlamePoints(r.run, q.steps), blame.New(len(q.steps))
	t.blame = q.report()

	// Samples fall anywhere in the run, and so cost on average what one from its middle does.
	middle := q.subjectAt(len(q.steps) / 2)
	if obstacle := cmp.Or(t.only.obstacle, middle.obstacle); obstacle != nil {
		return nil, status.Error(codes.FailedPrecondition, obstacle.Error())
	}
	middle.warnings = append(t.only.warnings, middle.warnings...)
	t.sumUp([]*subject{middle})
	t.setLimits(q.samples, replay.Spend{}.Plus(middle.spend, q.samples), middle.mostCalls)
	return q, nil
}

func (q *inquiry) chooseSteps(r *loaded, ids []string) error {
	if q.steps = replay.BlameSteps(r.run, q.mode()); len(ids) > 0 {
		chosen := map[*trajectory.Step]bool{}
		for _, id := range ids[:min(len(ids), maxBlamePoints+1)] {
			step, err := r.step(id)
			if err != nil {
				return err
			}
			chosen[step] = true
		}
		q.steps = slices.DeleteFunc(slices.Clone(r.run.Steps), func(step *trajectory.Step) bool { return !chosen[step] })
	}
	switch {
	case len(q.steps) == 0:
		return status.Error(codes.FailedPrecondition, "the run has no model call with a recorded reply to resample from")
	case len(q.steps) > maxBlamePoints:
		return invalid("there are over %d steps to resample from; choose some in step_ids", maxBlamePoints)
	}
	return nil
}

func (q *inquiry) subjectAt(point int) *subject {
	request := q.only.request
	request.Step = request.Run.Step(q.steps[point].ID)
	s := q.prepare(request)
	s.reference = q.only.reference
	return s
}

func (q *inquiry) report() *pb.Blame { return wire.Blame(q.search.Report(), q.points) }

// run samples until the search is sure or its budget is spent, either of which is a success.
func (q *inquiry) run(ctx context.Context, j *job) error {
	var workers sync.WaitGroup
	for range parallelForks {
		workers.Go(func() {
			for point, more := q.next(ctx, j); more; point, more = q.next(ctx, j) {
				q.sample(ctx, j, point)
			}
		})
	}
	workers.Wait()
	forks, cause := j.snapshot().GetForks(), j.halted(ctx)
	unjudged := slices.DeleteFunc(slices.Clone(forks), func(fork *pb.ForkResult) bool { return wire.Judgement(fork) != blame.Unjudged })
	switch judged := len(unjudged) < len(forks); {
	case errors.Is(cause, errCancelled), errors.Is(cause, errShutdown), cause != nil && !judged:
		return cause
	case !judged:
		return fmt.Errorf("no fork could be judged. %s", whyUnjudged(unjudged[0]))
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if cause != nil {
		j.record.Blame.Summary += fmt.Sprintf(" The search ended since %v.", cause)
	} else if 4*len(unjudged) > len(forks) {
		j.record.Blame.Summary += fmt.Sprintf(" %d of %d forks could not be judged. %s", len(unjudged), len(forks), whyUnjudged(unjudged[0]))
	}
	return nil
}

func whyUnjudged(fork *pb.ForkResult) string {
	switch line, _, _ := strings.Cut(fork.GetError(), "\n"); fork.GetStatus() {
	case pb.ReplayStatus_REPLAY_STATUS_NEEDS_INPUT:
		return "In the first, " + line + ". A search cannot wait: set on_miss, a tool policy or on_approval."
	case pb.ReplayStatus_REPLAY_STATUS_SUCCEEDED:
		return "The first lacks the evidence for a verdict."
	default:
		return "In the first, " + fork.GetError()
	}
}

func (q *inquiry) next(ctx context.Context, j *job) (point int, more bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if q.started >= q.samples || q.unjudged >= mostUnjudged || j.halted(ctx) != nil || q.search.Settled() {
		return 0, false
	}
	q.started++
	return q.search.Next(), true
}

func (q *inquiry) sample(ctx context.Context, j *job, point int) {
	s := q.subjectAt(point)
	j.fork(ctx, s, s.edited, false, func(result *pb.ForkResult) {
		if q.unjudged++; wire.Judgement(result) != blame.Unjudged {
			q.unjudged = 0
		}
		q.search.Record(point, wire.Judgement(result))
		j.record.Blame = q.report()
	})
}
