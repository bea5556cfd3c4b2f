package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const defaultRunningReplays = 64

// shutdownGrace is how long a replay that is cut short has to store what it made.
const shutdownGrace = 3 * time.Second

// The causes for which a replay's context ends, beside its time limit.
var (
	errCancelled = errors.New("the replay was cancelled")
	errShutdown  = errors.New("the server shut down while this replay was running")
)

// jobs owns the goroutines of running replays.
type jobs struct {
	// working ends at shutdown, and storing a little later.
	working, storing context.Context //nolint:containedctx // Replays outlive their requests.
	stopWorking      context.CancelCauseFunc
	stopStoring      context.CancelFunc

	mu      sync.Mutex
	running map[string]*job
	all     sync.WaitGroup
}

// newJobs stops the replays as soon as ctx ends, so that no request of a runner or an agent holds up a shutdown.
func newJobs(ctx context.Context) *jobs {
	j := &jobs{running: map[string]*job{}}
	j.working, j.stopWorking = context.WithCancelCause(context.WithoutCancel(ctx))
	j.storing, j.stopStoring = context.WithCancel(context.WithoutCancel(ctx)) //nolint:gosec // close cancels it.
	context.AfterFunc(ctx, func() { j.stopWorking(errShutdown) })
	return j
}

// close waits for the running replays, and keeps out new ones.
func (j *jobs) close() {
	j.mu.Lock()
	j.stopWorking(errShutdown)
	j.mu.Unlock()
	defer time.AfterFunc(shutdownGrace, j.stopStoring).Stop()
	j.all.Wait()
}

func (j *jobs) find(project, id string) *job {
	j.mu.Lock()
	defer j.mu.Unlock()
	if found := j.running[id]; found != nil && found.request.GetProject() == project {
		return found
	}
	return nil
}

func (j *jobs) add(one *job, most int) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.working.Err() != nil:
		return status.Error(codes.Unavailable, "the server is shutting down")
	case len(j.running) >= most:
		return status.Errorf(codes.ResourceExhausted, "%d replays are running, which is the limit; try again when one has ended", most)
	}
	j.running[one.id] = one
	j.all.Add(1)
	return nil
}

func (j *jobs) remove(one *job) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.running, one.id)
	one.cancel(nil)
	close(one.done)
	j.all.Done()
}

// newRecord returns a task's replay as it stands before it starts.
func (t *task) newRecord() *pb.Replay {
	return &pb.Replay{
		RunId: t.request.GetRunId(), StepId: t.request.GetStepId(), Mode: t.request.GetMode(), Project: t.request.GetProject(),
		Provider: t.check.GetProvider(), Model: t.check.GetModel(), Request: t.request, Skipped: t.check.GetSkipped(), Blame: t.blame,
		Warnings: t.check.GetWarnings(), Limits: t.check.GetLimits(), Progress: &pb.ReplayProgress{Estimate: t.check.GetEstimate()},
	}
}

// start records the replay as running, and does its work in the background.
func (s *replayService) start(ctx context.Context, t *task, work func(context.Context, *job) error) (*pb.Replay, error) {
	j := &job{task: t, id: strings.ToLower(rand.Text()), budget: t.budget(), record: t.newRecord(), done: make(chan struct{})}
	j.record.Id, j.record.Status, j.record.CreateTime = j.id, pb.ReplayStatus_REPLAY_STATUS_RUNNING, timestamppb.Now()
	var running context.Context
	running, j.cancel = context.WithCancelCause(s.jobs.working)
	if err := s.jobs.add(j, cmp.Or(s.MaxRunningReplays, defaultRunningReplays)); err != nil {
		j.cancel(nil)
		return nil, err
	}
	record := j.snapshot()
	if err := s.save(ctx, record); err != nil {
		s.jobs.remove(j)
		return nil, s.storeError(err)
	}
	go func() {
		defer s.jobs.remove(j)
		limit := t.check.GetLimits().GetTimeout().AsDuration()
		ctx, stop := context.WithTimeoutCause(running, limit, fmt.Errorf("the replay took more than its limit of %s", limit))
		defer stop()
		j.end(work(ctx, j))
	}()
	return record, nil
}
