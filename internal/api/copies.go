package api

import (
	"cmp"
	"context"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"google.golang.org/protobuf/proto"

	"github.com/backstep-dev/backstep/internal/dataset"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// copies is what datasets and experiments hold of some runs, with the rows that would replace it.
type copies struct {
	project string
	runs    map[string]bool
	// taskCount counts a task once for each dataset, whatever its versions.
	taskCount int
	// erased holds the id and the input of each, by which an experiment's copy is known without a source.
	erased   map[[2]string]bool
	datasets map[string]map[int32]store.DatasetVersion
	plans    []erasedPlan
	// trialRuns were given a copy as their input.
	trialRuns []pcommon.TraceID
}

type erasedPlan struct {
	store.Experiment
	taskIDs []string
}

// findCopies looks in experiments only if asked. It changes nothing.
func (s *dataService) findCopies(ctx context.Context, project string, runs map[pcommon.TraceID]bool, inExperiments bool) (*copies, error) {
	c := &copies{project: project, runs: map[string]bool{}, erased: map[[2]string]bool{}, datasets: map[string]map[int32]store.DatasetVersion{}}
	for id := range runs {
		c.runs[id.String()] = true
	}
	if len(runs) == 0 {
		return c, nil
	}
	heads, err := s.Store.DatasetHeads(ctx, project)
	if err != nil {
		return nil, err
	}
	for _, stored := range heads {
		head := &pb.Dataset{}
		if err := proto.Unmarshal(stored, head); err != nil {
			return nil, err
		}
		if err := c.searchDataset(ctx, s.Store, head.GetName()); err != nil {
			return nil, err
		}
	}
	if !inExperiments {
		return c, nil
	}
	names, err := s.Store.Plans(ctx, project)
	for i := 0; err == nil && i < len(names); i++ {
		err = c.searchExperiment(ctx, s.Store, names[i])
	}
	return c, err
}

func (c *copies) searchDataset(ctx context.Context, from *store.Store, name string) error {
	eraser, versions := dataset.Eraser{Runs: c.runs}, map[int32]store.DatasetVersion{}
	err := from.EachDatasetVersion(ctx, c.project, name, func(stored store.DatasetVersion) error {
		head, change := &pb.Dataset{}, &pb.ChangeDatasetRequest{}
		if err := cmp.Or(proto.Unmarshal(stored.Head, head), proto.Unmarshal(stored.Change, change)); err != nil {
			return err
		}
		change, counts, tasks := eraser.Rewrite(change)
		if len(eraser.Erased) == 0 {
			return nil
		}
		for _, own := range head.GetChanges() {
			own.Added, own.Changed, own.Removed = counts.GetAdded(), counts.GetChanged(), counts.GetRemoved()
		}
		head.TaskCount = wire.Count(tasks)
		var err error
		versions[head.GetVersion()], err = encodeVersion(head, change)
		return err
	})
	ids := map[string]bool{}
	for _, task := range eraser.Erased {
		ids[task.GetId()], c.erased[[2]string{task.GetId(), task.GetInput()}] = true, true
	}
	if c.taskCount += len(ids); len(ids) > 0 {
		c.datasets[name] = versions
	}
	return err
}

func (c *copies) searchExperiment(ctx context.Context, from *store.Store, name string) error {
	e, err := from.Experiment(ctx, c.project, name)
	planned := &pb.PlanExperimentRequest{}
	if err = cmp.Or(err, proto.Unmarshal(e.Tasks, planned)); err != nil {
		return err
	}
	var ids []string
	planned.Tasks = slices.DeleteFunc(planned.GetTasks(), func(task *pb.Task) bool {
		isCopy := dataset.MadeFrom(task, c.runs) || task.GetSourceRunId() == "" && c.erased[[2]string{task.GetId(), task.GetInput()}]
		if isCopy {
			ids = append(ids, task.GetId())
		}
		return isCopy
	})
	if len(ids) == 0 {
		return nil
	}
	slices.Sort(ids)
	trials, err := from.Trials(ctx, c.project, name)
	if err != nil {
		return err
	}
	for key, body := range trials {
		if _, ofCopy := slices.BinarySearch(ids, key.TaskID); !ofCopy {
			continue
		}
		trial := &pb.Trial{}
		if err := proto.Unmarshal(body, trial); err != nil {
			return err
		}
		for _, run := range trial.GetRunIds() {
			if id, err := parseRunID(run); err == nil && !id.IsEmpty() && !c.runs[id.String()] {
				c.trialRuns = append(c.trialRuns, id)
			}
		}
	}
	e.Tasks, err = proto.Marshal(planned)
	c.plans = append(c.plans, erasedPlan{e, ids})
	return err
}

// erase writes in the reverse order of finding, so that a repeat after a failure finds what is left.
func (c *copies) erase(ctx context.Context, in *store.Store) error {
	for _, plan := range c.plans {
		if err := in.DeleteTrials(ctx, c.project, plan.Name, plan.taskIDs); err != nil {
			return err
		}
		if err := in.PutExperiment(ctx, plan.Experiment); err != nil {
			return err
		}
	}
	for name, versions := range c.datasets {
		if err := in.PutDatasetVersions(ctx, c.project, name, versions); err != nil {
			return err
		}
	}
	return nil
}
