// Package judge asks models what rules cannot see in a run, and turns their answers into grades.
package judge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// callsAtOnce bounds the calls for one run.
const callsAtOnce = 4

// Model answers a request.
type Model interface {
	Complete(ctx context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error)
}

// Judge is safe for concurrent use.
type Judge struct {
	config  Config
	rubrics []Rubric
	model   Model
	budget  budget
	asking  singleflight.Group
}

// New checks a config. price sets the costs of a run's model calls.
func New(config Config, model Model, price func(*trajectory.Run)) (*Judge, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	rubrics, err := config.rubrics()
	return &Judge{config: config, rubrics: rubrics, model: model, budget: budget{most: Spend{*config.MaxDailyCostUSD, *config.MaxDailyTokens}, price: price}}, err
}

// Rubrics names the rubrics in use. A nil judge has none.
func (j *Judge) Rubrics() []string {
	if j == nil {
		return nil
	}
	return namesOf(j.rubrics)
}

// Sampling returns which of the runs that arrive are judged unasked.
func (j *Judge) Sampling() (share float64, search string) {
	return *j.config.SampleShare, j.config.Search
}

// Subject is a finished run to be judged.
type Subject struct {
	Project string
	TraceID pcommon.TraceID
	Run     *trajectory.Run
	// Report is what the rules found.
	Report grading.Report
}

// Read answers every rubric. A bad answer or a provider's failure is part of the judgement. An error
// means that there is none: the budget is spent, the ledger failed or ctx ended.
func (j *Judge) Read(ctx context.Context, ledger Ledger, s Subject) (Judgement, error) {
	judgement := Judgement{Spans: s.Run.SpanCount, Threshold: *j.config.Threshold}
	parts, tooLong := transcribe(s.Run, j.config.MaxPromptTokens*bytesPerToken-len(instructions))
	// One call that fails does not cancel the others, which are paid for by then.
	var calls errgroup.Group
	calls.SetLimit(callsAtOnce)
	for _, rubric := range j.rubrics {
		ruling := Ruling{Rubric: rubric.Name, Remedy: rubric.remedy, Skipped: rubric.skips(s.Run, s.Report), Opinions: make([]Opinion, len(j.config.Models))}
		if ruling.Blind = !holdsContent(s.Run); ruling.Blind || ruling.Skipped != "" {
			ruling.Opinions = nil
		}
		judgement.Rulings = append(judgement.Rulings, ruling)
		for i := range ruling.Opinions {
			calls.Go(func() (err error) {
				ruling.Opinions[i], err = j.opinion(ctx, ledger, s, rubric, j.config.Models[i], parts)
				if tooLong != nil {
					ruling.Opinions[i].Error = tooLong.Error()
				}
				return err
			})
		}
	}
	return judgement, calls.Wait()
}

func holdsContent(run *trajectory.Run) bool {
	return run.FinalAnswer != "" || slices.ContainsFunc(run.Steps, func(step *trajectory.Step) bool {
		return step.ToolCall != nil && step.ToolCall.Arguments != nil || step.ModelCall != nil && step.ModelCall.Output.Text() != ""
	})
}

// opinion is that of a model on the part of the run that it scores lowest.
func (j *Judge) opinion(ctx context.Context, ledger Ledger, s Subject, rubric Rubric, model string, parts []part) (Opinion, error) {
	const longestReason, mostSteps = 1000, 10
	lowest := Opinion{Model: model}
	for i, p := range parts {
		q := newQuestion(model, rubric, p, len(s.Run.Steps), !j.config.NoSchema)
		reply, err, _ := j.asking.Do(s.Project+" "+q.key(), func() (any, error) { return j.ask(ctx, ledger, s, q) })
		if failed, isFailure := errors.AsType[failure](err); isFailure {
			return Opinion{Model: model, Error: failed.Error()}, nil
		} else if err != nil {
			return lowest, err
		}
		a, _ := reply.(answer)
		if score := (a.Score - 1) / 4; i == 0 || score < lowest.Score {
			lowest = Opinion{Model: model, Score: score, Reason: text.Line(a.Reason, longestReason)}
			for _, step := range a.Steps[:min(len(a.Steps), mostSteps)] {
				lowest.StepIDs = append(lowest.StepIDs, s.Run.Steps[int(step)-1].ID)
			}
		}
	}
	return lowest, nil
}

// failure is a model's or a provider's fault.
type failure struct{ error }

func (j *Judge) ask(ctx context.Context, ledger Ledger, s Subject, q question) (answer, error) {
	known, err := ledger.JudgeAnswer(ctx, s.Project, q.key())
	if err != nil {
		return answer{}, err
	}
	if a, err := q.read(known); err == nil {
		return a, nil
	}
	release, err := j.budget.reserve(ctx, ledger, q.request)
	if err != nil {
		return answer{}, err
	}
	defer release()
	reply, err := j.model.Complete(ctx, q.request)
	if ctx.Err() != nil && err != nil {
		return answer{}, ctx.Err()
	} else if err != nil {
		return answer{}, failure{err}
	}
	call := Call{Project: s.Project, TraceID: s.TraceID, Request: q.key(), Time: time.Now(), Spend: j.budget.cost(*reply)}
	a, fault := q.read(reply.Output.Text())
	if fault == nil {
		call.Answer = reply.Output.Text()
	} else if fault = (failure{fault}); reply.FinishReason != trajectory.FinishStop && reply.FinishReason != "" {
		fault = failure{fmt.Errorf("the answer ended with %s", reply.FinishReason)}
	}
	if err := ledger.PutJudgeCall(context.WithoutCancel(ctx), call); err != nil {
		return answer{}, err
	}
	return a, fault
}
