package api

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/experiment"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/internal/review"
	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	maxTracesOfTrial = 1000
)

// keepPlan reads a plan and caches it, with no deletion of its tasks in between.
func (s *experimentService) keepPlan(ctx context.Context, key [2]string) (*plan, error) {
	s.planning.Lock()
	defer s.planning.Unlock()
	p, err := s.plan(ctx, key[0], key[1])
	if err == nil && p.Trials > 0 {
		s.plans.Add(key, p)
	}
	return p, err
}

func (s *experimentService) ReportTrial(ctx context.Context, request *pb.ReportTrialRequest) (*pb.Trial, error) {
	key := [2]string{request.GetProject(), request.GetName()}
	p, cached := s.plans.Get(key)
	if !cached || request.GetTrial() > p.Trials {
		var err error
		if p, err = s.keepPlan(ctx, key); err != nil {
			return nil, err
		}
	}
	task := p.byID[request.GetTaskId()]
	if task == nil || request.GetTrial() < 1 || request.GetTrial() > p.Trials {
		return nil, notFound("the experiment %q plans no trial %d of the task %.200q", p.Name, request.GetTrial(), request.GetTaskId())
	}
	ids := request.GetRunIds()
	if len(ids) == 0 && request.GetAttempt() != "" {
		runs, err := s.tagged(ctx, p, search.Term{Field: search.FieldAttribute, Key: "backstep.attempt", Values: []search.Value{{Text: request.GetAttempt()}}})
		if err != nil {
			return nil, err
		}
		ids = idsOf(runs)
	}
	trial, err := s.gradeTrial(ctx, p.Project, ids, task, true)
	if err != nil {
		return nil, err
	}
	trial.Number = strconv.Itoa(int(request.GetTrial()))
	if failure := s.Redactor.Text(p.Project, request.GetFailure()); failure != "" || request.GetTimedOut() {
		if s.Redactor.NoContent(p.Project) {
			failure, _, _ = strings.Cut(failure, "\n") // The rest is the agent's output.
		}
		if trial.Outcome, trial.Reason = experiment.Crashed, failure[:min(len(failure), maxFailureBytes)]; request.GetTimedOut() {
			trial.Outcome = experiment.TimedOut
		}
	}
	body, err := proto.Marshal(wire.Valid(trial))
	if err == nil {
		err = s.Store.PutTrial(ctx, p.Project, p.Name, store.TrialKey{TaskID: task.GetId(), Number: request.GetTrial()}, body)
	}
	if err != nil {
		return nil, s.storeError(err)
	}
	return trial, nil
}

func idsOf(runs []*store.Summary) (ids []string) {
	for _, run := range runs {
		ids = append(ids, run.ID.String())
	}
	return ids
}

// gradeTrial grades some traces as one finished run. task may be nil. With keep, a trial that is one
// stored run gets the reference for good, so that its page and the lists agree with the experiment.
func (s *experimentService) gradeTrial(ctx context.Context, project string, ids []string, task *pb.Task, keep bool) (_ *pb.Trial, err error) {
	defer recovered(&err)
	if len(ids) == 0 {
		return &pb.Trial{Outcome: experiment.NoTrace, Reason: "No span arrived. The agent must export to OTEL_EXPORTER_OTLP_ENDPOINT, and flush before it exits."}, nil
	}
	if len(ids) > maxTracesOfTrial {
		return &pb.Trial{Outcome: experiment.Ungraded, Reason: "It has over 1,000 traces."}, nil
	}
	var parts []*loaded
	for _, id := range ids {
		r, err := s.load(ctx, project, id)
		if code := status.Code(err); code == codes.FailedPrecondition || code == codes.DataLoss || code == codes.NotFound {
			return &pb.Trial{Outcome: experiment.Ungraded, Reason: status.Convert(err).Message(), RunIds: ids}, nil
		} else if err != nil {
			return nil, err
		}
		parts = append(parts, r)
	}
	whole := s.asOneRun(parts)
	judgement, refusal := s.decisiveJudgement(ctx, whole, whole == parts[0])
	if refusal != nil && status.Code(refusal) != codes.FailedPrecondition {
		return nil, refusal
	}
	expected := s.redactedReference(project, task.GetReference())
	reference, err := wire.ReferenceOf(expected)
	if err != nil {
		return &pb.Trial{Outcome: experiment.Ungraded, Reason: "Once it is redacted, " + err.Error(), RunIds: ids}, nil
	}
	report := judge.Evaluate(whole.run, grading.Options{Reference: reference, Policy: s.Policy}, judgement)
	summary := store.Summarize(project, whole.trace, whole.run, report)
	if keep && reference != nil && whole == parts[0] {
		text, err := protojson.Marshal(expected)
		if err = cmp.Or(err, s.Store.PutReference(ctx, whole.key(), string(text)), s.Store.Relist(ctx, summary)); err != nil {
			return nil, s.storeError(err)
		}
	}
	trial := experiment.TrialOf(summary, reference, s.Policy)
	if trial.RunIds = nil; refusal != nil && trial.GetOutcome() == experiment.Ungraded {
		trial.Reason = status.Convert(refusal).Message()
	}
	for _, part := range parts {
		if trial.RunIds = append(trial.RunIds, part.run.ID); trial.GetFault() != nil && part.run.Step(trial.GetFault().GetStepId()) != nil {
			trial.FaultRunId = part.run.ID
		}
	}
	return trial, nil
}

// decisiveJudgement asks the judge where the policy lets it fail the run, since a trial cannot wait for sampling.
func (s *experimentService) decisiveJudgement(ctx context.Context, r *loaded, isStored bool) (judgement string, err error) {
	switch decisive := slices.ContainsFunc(s.Policy.Rubrics(), func(rubric string) bool { return s.Policy.FailsOnJudge(r.run.Agent, rubric) }); {
	case !decisive || s.judgeOf(r.project) == nil:
		return r.trace.Judgement, nil
	case isStored:
		_, judgement, err = s.judgeAndKeep(ctx, r)
		return judgement, err
	}
	return s.askJudge(ctx, r.project, r.trace, r.run)
}

// asOneRun puts several traces under one root, as an agent with no span around its work leaves them.
// It sorts parts by their start, and leaves out those with no step.
func (s *experimentService) asOneRun(parts []*loaded) *loaded {
	slices.SortStableFunc(parts, func(a, b *loaded) int {
		return cmp.Or(cmp.Compare(min(len(b.run.Steps), 1), min(len(a.run.Steps), 1)), a.run.Start.Compare(b.run.Start))
	})
	if empty := slices.IndexFunc(parts, func(r *loaded) bool { return len(r.run.Steps) == 0 }); empty >= 0 {
		parts = parts[:max(empty, 1)]
	}
	first := parts[0]
	if len(parts) == 1 && first.run.Finished {
		return first
	}
	joined := first.trace
	if len(parts) > 1 {
		joined = &store.Trace{Trace: dialect.Trace{ID: first.trace.ID}}
		root := dialect.Span{Span: ptrace.NewSpan(), Resource: first.trace.Spans[0].Resource, Scope: pcommon.NewInstrumentationScope()}
		root.SetSpanID(pcommon.SpanID(first.trace.ID[:8]))
		root.SetName(cmp.Or(first.run.Service, first.run.Agent))
		root.SetStartTimestamp(pcommon.NewTimestampFromTime(first.run.Start))
		for _, part := range parts {
			root.SetEndTimestamp(max(root.EndTimestamp(), pcommon.NewTimestampFromTime(part.run.End)))
			joined.Logs = append(joined.Logs, part.trace.Logs...)
			for _, span := range part.trace.Spans {
				if shared := span.Span; shared.ParentSpanID().IsEmpty() {
					span.Span = ptrace.NewSpan()
					shared.CopyTo(span.Span)
					span.SetParentSpanID(root.SpanID())
				}
				joined.Spans = append(joined.Spans, span)
			}
		}
		joined.Spans = append(joined.Spans, root)
	}
	return &loaded{project: first.project, trace: joined, run: s.Assemble(&joined.Trace, true, s.Policy)}
}

// applyLabels gives each trial that ran to its end the reviewers' verdict on its runs, where there is one.
func (s *experimentService) applyLabels(ctx context.Context, e *pb.Experiment) error {
	var keys []store.TraceKey
	keysOf := map[*pb.Trial][]store.TraceKey{}
	for _, task := range e.GetTasks() {
		for _, trial := range task.GetTrials() {
			if !slices.Contains([]pb.TrialOutcome{experiment.Passed, experiment.Failed, experiment.Ungraded}, trial.GetOutcome()) {
				continue
			}
			for _, run := range trial.GetRunIds() {
				id, _ := parseRunID(run) // The server wrote it.
				key := store.TraceKey{Project: e.GetProject(), ID: id}
				keys, keysOf[trial] = append(keys, key), append(keysOf[trial], key)
			}
		}
	}
	labels, err := s.Store.Labels(ctx, keys...)
	if err != nil {
		return s.storeError(err)
	}
	for trial, own := range keysOf {
		var given []store.Label
		for _, key := range own {
			given = append(given, labels[key]...)
		}
		switch verdict := review.Verdict(given); {
		case verdict == grading.VerdictPass:
			trial.Outcome, trial.Reason, trial.Fault, trial.FaultStep, trial.FaultRunId = experiment.Passed, "", nil, "", ""
		case verdict == grading.VerdictFail && trial.GetOutcome() != experiment.Failed:
			trial.Outcome, trial.Reason = experiment.Failed, "A reviewer failed it."
		}
	}
	return nil
}
