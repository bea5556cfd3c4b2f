package api

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	// The sampler looks this often for runs of this age at most, and rests longer after a failure.
	samplePause, sampleAge, sampleRest = 3 * time.Second, 24 * time.Hour, time.Minute
	sampleBatch                        = 20
)

// judgeOf returns the judge of a project, or nil. The demo's runs never spend a user's money.
func (l *loader) judgeOf(project string) *judge.Judge {
	if project == l.DemoProject {
		return nil
	}
	return l.Judge
}

func (s *reviewService) JudgeRun(ctx context.Context, request *pb.JudgeRunRequest) (*pb.GradeResponse, error) {
	r, err := s.load(ctx, request.GetProject(), request.GetRunId())
	switch {
	case err != nil:
		return nil, err
	case s.Judge == nil:
		return nil, status.Error(codes.FailedPrecondition, "there is no judge; add a judge section to the file given to --config")
	case s.judgeOf(r.project) == nil:
		return nil, status.Error(codes.FailedPrecondition, "the demo's runs are not sent to your models")
	case !r.run.Finished:
		return nil, status.Errorf(codes.FailedPrecondition, "run %s is still running", r.run.ID)
	}
	report, _, err := s.judgeAndKeep(ctx, r)
	return wire.Report(report), err
}

// askJudge returns a judgement, as it is stored.
func (l *loader) askJudge(ctx context.Context, project string, t *store.Trace, run *trajectory.Run) (string, error) {
	subject := judge.Subject{Project: project, TraceID: t.ID, Run: run, Report: grading.Evaluate(run, grading.Options{Policy: l.Policy})}
	judgement, err := l.judgeOf(project).Read(ctx, l.Store, subject)
	if errors.Is(err, judge.ErrOverBudget) {
		return "", status.Error(codes.FailedPrecondition, err.Error())
	} else if err != nil {
		return "", l.storeError(err)
	}
	return judgement.String(), nil
}

// judgeAndKeep has a finished run judged, so that its page and the lists show the result.
func (l *loader) judgeAndKeep(ctx context.Context, r *loaded) (_ grading.Report, judgement string, err error) {
	defer recovered(&err)
	if judgement, err = l.askJudge(ctx, r.project, r.trace, r.run); err != nil {
		return grading.Report{}, "", err
	}
	report := (&store.Trace{Judgement: judgement, Reference: r.trace.Reference}).Grade(r.run, grading.Options{Policy: l.Policy})
	if err := l.Store.PutJudgement(ctx, store.Summarize(r.project, r.trace, r.run, report), judgement); err != nil {
		return report, "", l.storeError(err)
	}
	return report, judgement, nil
}

// sample judges a share of the runs as they arrive, until ctx ends.
func (l *loader) sample(ctx context.Context) {
	for lastFailure := ""; ; {
		pause := samplePause
		if more, err := l.sampleOnce(ctx); err != nil && ctx.Err() == nil {
			if pause = sampleRest; err.Error() != lastFailure {
				l.Logger.Warn("the judge has paused", "error", status.Convert(err).Message())
			}
			lastFailure = err.Error()
		} else if more {
			pause = 0
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (l *loader) sampleOnce(ctx context.Context) (more bool, _ error) {
	share, selection := l.Judge.Sampling()
	query, err := search.Parse(selection, time.Now())
	if err != nil {
		return false, err
	}
	since := time.Now().Add(-sampleAge)
	projects, err := l.Store.ActiveProjects(ctx, since)
	if err != nil {
		return false, err
	}
	for _, project := range projects {
		if l.judgeOf(project) == nil {
			continue
		}
		keys, err := l.Store.ToJudge(ctx, store.RunQuery{Project: project, Search: l.redactedSearch(project, query)}, share, since, sampleBatch)
		if err != nil {
			return false, err
		}
		for _, key := range keys {
			if err := l.judgeSampled(ctx, key); err != nil {
				return false, err
			}
		}
		more = more || len(keys) == sampleBatch
	}
	return more, nil
}

func (l *loader) judgeSampled(ctx context.Context, key store.TraceKey) error {
	listed, err := l.Store.Run(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil // It has just been deleted.
	} else if err != nil {
		return err
	}
	r, err := l.read(ctx, key)
	switch {
	case errors.Is(err, store.ErrTooLarge), errors.Is(err, store.ErrDamaged), errors.Is(err, store.ErrNotFound), err == nil && !r.run.Finished:
		// An empty judgement keeps it from being picked again until it changes.
		return l.Store.PutJudgement(ctx, listed, "")
	case err == nil:
		_, _, err = l.judgeAndKeep(ctx, r)
	}
	return err
}
