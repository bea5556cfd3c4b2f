package api

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	// maxWaitingRuns bounds the unsettled traces that a deletion reads. The settler deletes any others that it covers.
	maxWaitingRuns = 2000
	// deletionTime bounds a deletion, which goes on when its caller has left.
	deletionTime = time.Hour
)

type dataService struct {
	pb.UnimplementedDataServiceServer
	*loader
	replays     *replayService
	datasets    *datasetService
	experiments *experimentService
	// deleting lets one deletion or restore change the data at a time.
	deleting sync.Mutex
}

// exclusively keeps out other deletions and restores and, with tasks, all changes to datasets and plans.
// The function that it returns lets them in again, and drops what was cached.
func (s *dataService) exclusively(tasks bool) (release func()) {
	locks := []sync.Locker{&s.deleting}
	if tasks {
		locks = append(locks, &s.datasets.copying, &s.datasets.changing, &s.experiments.planning)
	}
	for _, lock := range locks {
		lock.Lock()
	}
	return func() {
		s.forgetAll()
		s.experiments.plans.Purge()
		for _, lock := range locks {
			lock.Unlock()
		}
	}
}

func (s *dataService) DeleteRuns(ctx context.Context, request *pb.DeleteRunsRequest) (*pb.Deletion, error) {
	selection, err := s.selected(request)
	if err != nil {
		return nil, err
	}
	if !request.GetDryRun() {
		defer s.exclusively(request.GetWholeProject() || request.GetDatasetCopies())()
		if ctx.Err() != nil {
			return nil, s.storeError(ctx.Err())
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), deletionTime)
		defer cancel()
		defer context.AfterFunc(s.replays.jobs.working, cancel)()
	}
	var deletion *pb.Deletion
	if request.GetWholeProject() {
		deletion, err = s.deleteProject(ctx, selection.Project, request.GetDryRun())
	} else {
		deletion, err = s.deleteSelection(ctx, selection, request.GetDryRun())
	}
	if err != nil {
		return nil, s.storeError(err)
	}
	if !request.GetDryRun() {
		deletion.PurgeTime = timestamppb.New(time.Now().Add(s.PurgeDelay))
	}
	deletion.Project = selection.Project
	return deletion, nil
}

func (s *dataService) selected(request *pb.DeleteRunsRequest) (selection store.Selection, err error) {
	given := []bool{request.GetRunId() != "", request.GetConversationId() != "", request.GetUserId() != "", request.GetWholeProject()}
	if count := len(slices.DeleteFunc(given, func(set bool) bool { return !set })); count != 1 {
		return selection, invalid("give exactly one of run_id, conversation_id, user_id and whole_project; the request has %d", count)
	}
	if selection.Project, err = s.ownProject(request.GetProject()); err != nil {
		return selection, err
	}
	selection.Copies = request.GetDatasetCopies()
	selection.Conversations, selection.Users = s.forms(selection.Project, request.GetConversationId()), s.forms(selection.Project, request.GetUserId())
	if request.GetRunId() == "" {
		return selection, nil
	}
	id, err := parseRunID(request.GetRunId())
	if err == nil && id.IsEmpty() {
		err = invalid("no run has an id of all zeros")
	}
	selection.Runs = []pcommon.TraceID{id}
	return selection, err
}

// forms returns an id as it is stored with and without redaction, which may have been turned on or off.
func (s *dataService) forms(project, id string) []string {
	if id == "" {
		return nil
	}
	return s.Redactor.EverySpelling(project, id)
}

func (s *dataService) deleteSelection(ctx context.Context, selection store.Selection, dryRun bool) (*pb.Deletion, error) {
	deletion := &pb.Deletion{}
	for {
		found, copies, err := s.find(ctx, &selection)
		if err != nil {
			return nil, err
		}
		deletion.RunCount += wire.Count(found.Stored)
		if deletion.TaskCount = max(deletion.GetTaskCount(), wire.Count(copies.taskCount)); dryRun {
			return deletion, nil
		}
		if err := s.Store.Delete(ctx, found); err != nil {
			return nil, err
		}
		if selection.Copies {
			if err := copies.erase(ctx, s.Store); err != nil {
				return nil, err
			}
		}
		// A replay that is stopped stores its forks and its record, which takes another round.
		if !s.stopReplays(ctx, selection.Project, func(run string) bool { return copies.runs[run] }) {
			return deletion, ctx.Err()
		}
	}
}

// find adds to the selection the runs of the trials of any copies that it deletes.
func (s *dataService) find(ctx context.Context, selection *store.Selection) (*store.Found, *copies, error) {
	waiting, err := s.waiting(ctx, selection.Project)
	if err != nil {
		return nil, nil, err
	}
	for {
		found, err := s.Store.Find(ctx, *selection, waiting)
		if err != nil {
			return nil, nil, err
		}
		copies, err := s.findCopies(ctx, selection.Project, found.Runs, selection.Copies)
		if err != nil || len(copies.trialRuns) == 0 {
			return found, copies, err
		}
		selection.Runs = append(selection.Runs, copies.trialRuns...)
	}
}

// waiting says whose the unsettled traces are. It comes before a look at the listed runs, so that a
// trace which is settled meanwhile is not missed by both.
func (s *dataService) waiting(ctx context.Context, project string) ([]*store.Summary, error) {
	keys, err := s.Store.Waiting(ctx, project, maxWaitingRuns)
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	var summaries []*store.Summary
	var outage error
	err = s.Store.Traces(ctx, keys, func(_ store.TraceKey, t *store.Trace, err error) {
		// A trace that cannot be read or assembled names nobody, and must not keep others from being deleted.
		defer recovered(&err)
		if errors.Is(err, store.ErrUnavailable) {
			outage = err
		} else if err == nil && len(t.Spans) > 0 {
			summary := store.Summarize(project, t, s.Assemble(&t.Trace, false, s.Policy), grading.Report{})
			summary.Document = nil
			summaries = append(summaries, summary)
		}
	})
	return summaries, errors.Join(err, outage)
}

func (s *dataService) deleteProject(ctx context.Context, project string, dryRun bool) (*pb.Deletion, error) {
	runs, err := s.Store.CountRuns(ctx, project)
	if err != nil {
		return nil, err
	}
	heads, err := s.Store.DatasetHeads(ctx, project)
	if err != nil {
		return nil, err
	}
	deletion := &pb.Deletion{RunCount: wire.Count(runs)}
	for _, stored := range heads {
		head := &pb.Dataset{}
		_ = proto.Unmarshal(stored, head) // A damaged dataset is deleted all the same.
		deletion.TaskCount += head.GetTaskCount()
	}
	if dryRun {
		return deletion, nil
	}
	// A replay that starts later is of a new run, or ends up with the settler and the sweep.
	s.stopReplays(ctx, project, func(string) bool { return true })
	return deletion, s.Store.DeleteProject(ctx, project)
}

// stopReplays cancels the running replays that fork or have made a deleted run, waits for them, and
// reports whether there were any.
func (s *dataService) stopReplays(ctx context.Context, project string, isDeleted func(run string) bool) bool {
	jobs := s.replays.jobs
	jobs.mu.Lock()
	running := slices.Collect(maps.Values(jobs.running))
	jobs.mu.Unlock()
	running = slices.DeleteFunc(running, func(j *job) bool {
		return j.request.GetProject() != project || !slices.ContainsFunc(j.subjects, func(of *subject) bool { return isDeleted(of.runID) }) &&
			!slices.ContainsFunc(j.snapshot().GetForks(), func(fork *pb.ForkResult) bool { return isDeleted(fork.GetRunId()) })
	})
	for _, j := range running {
		j.cancel(errCancelled)
	}
	for _, j := range running {
		select {
		case <-j.done:
		case <-ctx.Done():
			return false
		}
	}
	return len(running) > 0
}
