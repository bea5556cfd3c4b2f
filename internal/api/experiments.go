package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/backstep-dev/backstep/internal/dataset"
	"github.com/backstep-dev/backstep/internal/experiment"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/text"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	maxExperimentName = 200
	maxTrialsOfTask   = 1000
	cachedPlans       = 8
)

type experimentService struct {
	pb.UnimplementedExperimentServiceServer
	*loader
	// planning is held from reading a plan to writing it.
	planning sync.Mutex
	// plans saves each report of a trial from reading all the tasks. A plan's tasks never change.
	plans *lru.Cache[[2]string, *plan]
}

// plan is an experiment's tasks. Without a stored plan, Created is zero.
type plan struct {
	store.Experiment
	tasks       []*pb.Task
	byID        map[string]*pb.Task
	fingerprint string
}

func (p *plan) setTasks(tasks []*pb.Task) {
	p.tasks, p.byID = tasks, map[string]*pb.Task{}
	for _, task := range tasks {
		p.byID[task.GetId()] = task
	}
}

// has reports whether these are the plan's tasks, in any order.
func (p *plan) has(tasks []*pb.Task) bool {
	return len(tasks) == len(p.tasks) && !slices.ContainsFunc(tasks, func(task *pb.Task) bool {
		return p.byID[task.GetId()] == nil || dataset.Digest(p.byID[task.GetId()]) != dataset.Digest(task)
	})
}

func (s *experimentService) plan(ctx context.Context, requested, name string) (*plan, error) {
	project, err := s.ownProject(requested)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(name) == "" || len(name) > maxExperimentName || strings.ContainsFunc(name, unicode.IsControl) {
		return nil, invalid("an experiment's name must be one line of 1 to %d bytes", maxExperimentName)
	}
	p, stored := &plan{}, &pb.PlanExperimentRequest{}
	if p.Experiment, err = s.Store.Experiment(ctx, project, name); err == nil {
		err = proto.Unmarshal(p.Tasks, stored)
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, s.storeError(err)
	}
	p.setTasks(stored.GetTasks())
	p.fingerprint = stored.GetFingerprint()
	return p, nil
}

func describePlan(e store.Experiment) *pb.Experiment {
	return &pb.Experiment{Name: e.Name, Project: e.Project, CreateTime: timestamppb.New(e.Created), Dataset: e.Dataset, PlannedTrials: e.Trials}
}

func (s *experimentService) ListExperiments(ctx context.Context, request *pb.ListExperimentsRequest) (*pb.ListExperimentsResponse, error) {
	project, err := s.ownProject(request.GetProject())
	if err != nil {
		return nil, err
	}
	listed, err := s.Store.Experiments(ctx, project)
	if err != nil {
		return nil, s.storeError(err)
	}
	response := &pb.ListExperimentsResponse{}
	for _, e := range listed {
		response.Experiments = append(response.Experiments, describePlan(e))
	}
	return response, nil
}

func (s *experimentService) PlanExperiment(ctx context.Context, request *pb.PlanExperimentRequest) (*pb.Experiment, error) {
	tasks, trials := proto.CloneOf(request).GetTasks(), request.GetTrials()
	switch err := dataset.CompleteAll(tasks); {
	case err != nil:
		return nil, invalid("%v", err)
	case len(tasks) == 0:
		return nil, invalid("the experiment has no tasks")
	case trials < 0 || trials > maxTrialsOfTask || int(trials)*len(tasks) > experiment.MaxTrials:
		return nil, invalid("an experiment may have at most %d trials of a task, and %d in all", maxTrialsOfTask, experiment.MaxTrials)
	}
	s.planning.Lock()
	defer s.planning.Unlock()
	p, err := s.plan(ctx, request.GetProject(), request.GetName())
	if err != nil {
		return nil, err
	}
	if p.Trials > 0 && !p.has(tasks) {
		return nil, status.Errorf(codes.AlreadyExists, "the experiment %q exists with other tasks; give this one another name", p.Name)
	}
	if p.Trials > 0 && p.fingerprint != request.GetFingerprint() {
		return nil, status.Errorf(codes.AlreadyExists, "the experiment %q was begun with another command; give this one another name", p.Name)
	}
	p.Trials, p.Dataset = max(p.Trials, trials), request.GetDataset()
	if p.setTasks(tasks); p.Created.IsZero() {
		p.Created = time.Now()
	}
	if p.Tasks, err = proto.Marshal(&pb.PlanExperimentRequest{Tasks: tasks, Fingerprint: request.GetFingerprint()}); err == nil {
		err = s.Store.PutExperiment(ctx, p.Experiment)
	}
	if err != nil {
		return nil, s.storeError(err)
	}
	return s.results(ctx, p, false)
}

func (s *experimentService) GetExperiment(ctx context.Context, request *pb.GetExperimentRequest) (*pb.Experiment, error) {
	return s.get(ctx, request.GetProject(), request.GetName(), nil, request.GetUseLabels())
}

// get takes tasks for an experiment that has none of its own.
func (s *experimentService) get(ctx context.Context, project, name string, tasks []*pb.Task, useLabels bool) (*pb.Experiment, error) {
	p, err := s.plan(ctx, project, name)
	if err != nil {
		return nil, err
	}
	if p.Trials == 0 && len(tasks) > 0 {
		p.setTasks(tasks)
	} else if len(tasks) > 0 && !p.has(tasks) {
		return nil, invalid("the experiment %q has tasks of its own, which are not these", name)
	}
	return s.results(ctx, p, useLabels)
}

func (s *experimentService) results(ctx context.Context, p *plan, useLabels bool) (e *pb.Experiment, err error) {
	if p.Trials > 0 {
		e, err = s.plannedResults(ctx, p)
	} else {
		e, err = s.taggedResults(ctx, p)
	}
	if err == nil && useLabels {
		err = s.applyLabels(ctx, e)
	}
	if err != nil {
		return nil, err
	}
	experiment.Summarize(e)
	return e, nil
}

func resultOf(task *pb.Task) *pb.TaskResult {
	return &pb.TaskResult{Id: task.GetId(), Digest: dataset.Digest(task), Tags: task.GetTags()}
}

func (s *experimentService) plannedResults(ctx context.Context, p *plan) (*pb.Experiment, error) {
	stored, err := s.Store.Trials(ctx, p.Project, p.Name)
	e := describePlan(p.Experiment)
	for _, task := range p.tasks {
		result := resultOf(task)
		for number := int32(1); number <= p.Trials; number++ {
			trial := &pb.Trial{Number: strconv.Itoa(int(number)), Outcome: experiment.Pending}
			if body, ended := stored[store.TrialKey{TaskID: task.GetId(), Number: number}]; ended {
				err = cmp.Or(err, proto.Unmarshal(body, trial))
			}
			result.Trials = append(result.Trials, trial)
		}
		e.Tasks = append(e.Tasks, result)
	}
	if err != nil {
		return nil, s.storeError(err)
	}
	return e, nil
}

func (s *experimentService) GateExperiment(ctx context.Context, request *pb.GateExperimentRequest) (*pb.Gate, error) {
	rules, tasks := request.GetRules(), proto.CloneOf(request).GetTasks()
	if err := cmp.Or(experiment.CheckRules(rules), s.checkCodes(rules.GetForbiddenCodes()), dataset.CompleteAll(tasks)); err != nil {
		return nil, invalid("%v", err)
	}
	if rules.GetBaseline() == request.GetName() {
		return nil, invalid("the baseline is the experiment itself")
	}
	e, err := s.get(ctx, request.GetProject(), request.GetName(), tasks, request.GetUseLabels())
	baseline := rules.GetBaselineResults()
	if err == nil && rules.GetBaseline() != "" {
		baseline, err = s.get(ctx, request.GetProject(), rules.GetBaseline(), tasks, request.GetUseLabels())
	}
	if err != nil {
		return nil, err
	}
	return experiment.Gate(e, baseline, rules), nil
}

// checkCodes refuses a code that no finding can have, since forbidding it would pass every run.
func (s *experimentService) checkCodes(forbidden []string) error {
	known := slices.Concat(s.Policy.Codes(), s.Judge.Codes())
	for _, code := range forbidden {
		if slices.Contains(s.Judge.Codes(), code) && !slices.Contains(s.Policy.Rubrics(), code) {
			return fmt.Errorf("only a sample of trials is judged, so %s would mostly go unseen; name the rubric under fail_on_judge in the policy", code)
		} else if slices.Contains(known, code) {
			continue
		}
		hint := "GET /api/v1/graders lists them"
		if nearest := text.Nearest(code, known); nearest != "" {
			hint = "did you mean " + nearest + "?"
		}
		return fmt.Errorf("no finding has the code %.80q; %s", code, hint)
	}
	return nil
}
