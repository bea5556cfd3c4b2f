package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/dataset"
	"github.com/backstep-dev/backstep/internal/experiment"
	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/internal/store"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// This file makes experiments of the runs that another harness has tagged.

const settlePatience = 30 * time.Second

// tagged returns the runs of an experiment that meet some terms, oldest first. Every span that has
// been acknowledged counts, or a gate that follows its harness at once would miss the last trials.
func (s *experimentService) tagged(ctx context.Context, p *plan, terms ...search.Term) ([]*store.Summary, error) {
	for asked := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		waiting, err := s.Store.Unsettled(ctx, p.Project, asked)
		if err != nil {
			return nil, s.storeError(err)
		}
		if !waiting {
			break
		}
		if time.Since(asked) > settlePatience {
			return nil, status.Error(codes.Unavailable, "some of the project's spans have not been graded yet; try again in a moment")
		}
	}
	var runs []*store.Summary
	query := store.RunQuery{Project: p.Project, Search: append(terms, search.Term{Field: "experiment", Values: []search.Value{{Text: p.Name}}})}
	err := s.Store.EachRun(ctx, query, experiment.MaxTrials+1, func(run *store.Summary) {
		// Of the texts, only the id of a task with this input is needed.
		run.Input, run.FinalAnswer, run.StepKinds, run.Traits = dataset.IDOf(run.Input), "", nil, store.Traits{Codes: run.Codes}
		runs = append(runs, run)
	})
	if err != nil {
		return nil, s.storeError(err)
	}
	if len(runs) > experiment.MaxTrials {
		return nil, status.Errorf(codes.FailedPrecondition, "the experiment has over %d runs", experiment.MaxTrials)
	}
	slices.Reverse(runs)
	return runs, nil
}

// taggedTrial is the runs that share a task and a trial.
type taggedTrial struct {
	result *pb.TaskResult
	number string
	runs   []*store.Summary
	trial  *pb.Trial
}

func (s *experimentService) taggedResults(ctx context.Context, p *plan) (*pb.Experiment, error) {
	runs, err := s.tagged(ctx, p)
	if err != nil {
		return nil, err
	}
	head := p.Experiment
	if head.Created.IsZero() && len(runs) == 0 {
		return nil, notFound("there is no experiment %q in the project %q", p.Name, p.Project)
	} else if head.Created.IsZero() {
		head.Created = runs[0].FirstReceived
	}
	e := describePlan(head)
	trials := groupTrials(e, p, runs)
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(batchWorkers)
	for _, t := range trials {
		workers.Go(func() (err error) {
			task, running := p.byID[t.result.GetId()], slices.IndexFunc(t.runs, func(run *store.Summary) bool { return !run.Finished })
			if running >= 0 || len(t.runs) == 1 && task.GetReference() == nil && len(s.Policy.Rubrics()) == 0 {
				t.trial = experiment.TrialOf(t.runs[max(running, 0)], nil, s.Policy)
			} else {
				t.trial, err = s.gradeTrial(ctx, p.Project, idsOf(t.runs), task, false)
			}
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		return nil, err
	}
	for _, t := range trials {
		if t.trial.Number = t.number; len(p.tasks) > 0 && p.byID[t.result.GetId()] == nil && t.trial.GetOutcome() == experiment.Passed {
			t.trial.Outcome, t.trial.Reason = experiment.Ungraded, "The dataset has no task with this id."
		}
		t.result.Trials = append(t.result.Trials, t.trial)
	}
	return e, nil
}

// groupTrials gives the experiment its tasks. A planned task with no run gets one trial with none.
func groupTrials(e *pb.Experiment, p *plan, runs []*store.Summary) (trials []*taggedTrial) {
	results, idOfInput := map[string]*pb.TaskResult{}, map[string]string{}
	for _, task := range p.tasks {
		results[task.GetId()], idOfInput[dataset.IDOf(task.GetInput())] = resultOf(task), task.GetId()
	}
	groups, tried := map[[2]string]*taggedTrial{}, map[string]bool{}
	for _, run := range runs {
		key := [2]string{cmp.Or(run.TaskID, idOfInput[run.Input], run.Input), cmp.Or(run.Trial, run.ID.String())}
		if groups[key] == nil {
			results[key[0]], tried[key[0]] = cmp.Or(results[key[0]], &pb.TaskResult{Id: key[0]}), true
			groups[key] = &taggedTrial{result: results[key[0]], number: key[1]}
			trials = append(trials, groups[key])
		}
		groups[key].runs = append(groups[key].runs, run)
	}
	for id, result := range results {
		if e.Tasks = append(e.Tasks, result); !tried[id] {
			trials = append(trials, &taggedTrial{result: result, number: "1"})
		}
	}
	// Shorter first puts numbers in order.
	natural := func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }
	slices.SortFunc(e.GetTasks(), func(a, b *pb.TaskResult) int { return natural(a.GetId(), b.GetId()) })
	slices.SortFunc(trials, func(a, b *taggedTrial) int { return natural(a.number, b.number) })
	return trials
}
