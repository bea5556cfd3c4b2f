package api

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/policy/draft"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

const draftRuns = 1000

type policyService struct {
	pb.UnimplementedPolicyServiceServer
	*runService
}

func (s *policyService) TryPolicy(ctx context.Context, request *pb.TryPolicyRequest) (*pb.Regrading, error) {
	tried, err := grading.ParsePolicy("policy", []byte(request.GetPolicy()))
	if err != nil {
		return nil, invalid("%v", err)
	}
	return s.compare(ctx, request.GetFilter(), tried, func(listed *store.Summary, t *store.Trace) (before, after grading.Report) {
		// The stored grades may be from older graders, whose differences are not the policy's doing.
		_, before = s.reread(listed, t, s.Policy)
		_, after = s.reread(listed, t, tried)
		return before, after
	})
}

func (s *policyService) RegradeRuns(ctx context.Context, request *pb.RegradeRunsRequest) (*pb.Regrading, error) {
	const mostHeldBytes = 64 << 20
	var summaries []*store.Summary
	var early error
	held := 0
	response, err := s.compare(ctx, request.GetFilter(), s.Policy, func(listed *store.Summary, t *store.Trace) (before, after grading.Report) {
		run, report := s.reread(listed, t, s.Policy)
		summary := store.Summarize(listed.Project, t, run, report)
		summary.Supersede(listed)
		if summaries, held = append(summaries, summary), held+summary.Document.Size(); held > mostHeldBytes {
			early, summaries, held = cmp.Or(early, s.Store.PutSummaries(ctx, summaries)), nil, 0
		}
		return listed.Report, summary.Report
	})
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(early, s.Store.PutSummaries(ctx, summaries)); err != nil {
		return nil, s.storeError(err)
	}
	return response, nil
}

func (s *policyService) DraftPolicy(ctx context.Context, request *pb.DraftPolicyRequest) (*pb.DraftPolicyResponse, error) {
	query, err := s.query(ctx, request.GetFilter())
	if err != nil {
		return nil, err
	}
	if request.GetFilter().GetRunning() {
		return nil, invalid("a policy is drafted from finished runs, so running cannot be set")
	}
	query.Running, query.PageSize = new(false), cmp.Or(query.PageSize, draftRuns)
	page, err := s.Store.Runs(ctx, query)
	if err != nil {
		return nil, s.storeError(err)
	}
	var drafted draft.Draft
	skipped, err := s.eachTrace(ctx, page.Runs, func(_ *store.Summary, t *store.Trace) { drafted.Add(s.Assemble(&t.Trace, true, nil)) })
	if err != nil {
		return nil, err
	}
	if len(skipped) == len(page.Runs) {
		return nil, status.Errorf(codes.FailedPrecondition, "the project %q has no finished run that matches, to draft a policy from", query.Project)
	}
	if err := s.withholdWhatFails(ctx, &drafted, page.Runs); err != nil {
		return nil, err
	}
	text := drafted.String()
	if s.Policy != nil {
		text = "# This draft has nothing of the policy that the server now uses. Copy over what should stay.\n" + text
	}
	return &pb.DraftPolicyResponse{Policy: text, RunCount: wire.Count(len(page.Runs) - len(skipped))}, nil
}

// withholdWhatFails tries a draft on its own runs. One run's schema, say, may not fit another run's calls.
func (s *policyService) withholdWhatFails(ctx context.Context, drafted *draft.Draft, runs []*store.Summary) error {
	parse := func() (*grading.Policy, error) { return grading.ParsePolicy("the draft", []byte(drafted.String())) }
	policy, fault := parse()
	_, err := s.eachTrace(ctx, runs, func(listed *store.Summary, t *store.Trace) {
		for fault == nil {
			run, report := s.reread(listed, t, policy)
			if report.Verdict != grading.VerdictFail {
				return
			}
			if _, without := s.reread(listed, t, nil); without.Verdict == grading.VerdictFail {
				return
			}
			first := report.FirstFault
			if !drafted.Withhold(run, run.Step(first.StepID), first.Code, first.Code == "over_budget") {
				fault = fmt.Errorf("every draft would fail run %s with %s", run.ID, first.Code)
				return
			}
			policy, fault = parse()
		}
	})
	if fault != nil {
		return status.Errorf(codes.FailedPrecondition, "%v; draft from one agent's runs, or from fewer", fault)
	}
	return err
}

// reread reads a trace as the settler did when it listed it, under any policy.
func (s *policyService) reread(listed *store.Summary, t *store.Trace, policy *grading.Policy) (*trajectory.Run, grading.Report) {
	run := s.Assemble(&t.Trace, listed.Finished, policy)
	return run, t.Grade(run, grading.Options{Policy: policy})
}

// compare grades one page of runs, and says what changed.
func (s *policyService) compare(
	ctx context.Context, filter *pb.ListRunsRequest, policy *grading.Policy, grade func(*store.Summary, *store.Trace) (before, after grading.Report),
) (*pb.Regrading, error) {
	query, err := s.query(ctx, filter)
	if err != nil {
		return nil, err
	}
	page, err := s.Store.Runs(ctx, query)
	if err != nil {
		return nil, s.storeError(err)
	}
	var changes wire.Changes
	skipped, err := s.eachTrace(ctx, page.Runs, func(listed *store.Summary, t *store.Trace) {
		before, after := grade(listed, t)
		changes.Add(listed, before, after)
	})
	if err != nil {
		return nil, err
	}
	response := changes.Of(page.Runs)
	response.RunCount, response.Skipped, response.PolicyVersion = wire.Count(len(page.Runs)-len(skipped)), skipped, policy.Version()
	response.NextPageToken, response.TotalSize, response.Project = page.NextPageToken, wire.Count(page.Total), query.Project
	return wire.Valid(response), nil
}
