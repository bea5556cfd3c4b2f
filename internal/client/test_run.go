package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/fixture"
	"github.com/backstep-dev/backstep/internal/launch"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

// testOutcome is how one test ended, as its line of the report says.
type testOutcome string

const (
	testPassed   testOutcome = "PASS"
	testChanged  testOutcome = "CHANGED"
	testFailed   testOutcome = "FAIL"
	testUnjudged testOutcome = "NOT JUDGED"
	testBroken   testOutcome = "ERROR"
)

// tester is the work of one Test command.
type tester struct {
	TestSetting
	test    replay.Test
	job     launch.Job
	budget  *replay.Budget
	timeout time.Duration
	grades  bool
	// reference, if set, stands in place of the fixtures' own.
	reference *grading.Reference
}

// run tests one fixture, and returns the lines that explain the outcome.
func (t *tester) run(ctx context.Context, path string) (testOutcome, []string) {
	recorded, err := readFixture(path)
	if err != nil {
		return testBroken, []string{err.Error()}
	}
	reference, err := t.referenceOf(recorded)
	if err != nil {
		return testBroken, []string{err.Error()}
	}
	run, err := t.play(ctx, recorded)
	switch {
	case errors.Is(err, replay.ErrDiverged):
		return testChanged, []string{asFlags(err.Error())}
	case err != nil:
		return testBroken, []string{asFlags(err.Error())}
	case !t.grades:
		return testPassed, nil
	}
	t.Prices.Apply(run)
	graded := gradedRun{run: run, report: grading.Evaluate(run, grading.Options{Policy: t.Policy, Reference: reference})}
	switch verdict := graded.report.Verdict; {
	case verdict == grading.VerdictFail && t.test.LiveModel:
		return testFailed, graded.explain()
	case verdict == grading.VerdictFail:
		return testFailed, append(graded.explain(), "The agent behaved as recorded. It is the grade that fails, which --no-grade leaves out.")
	case verdict == grading.VerdictError:
		return testBroken, graded.explain()
	case verdict != grading.VerdictPass && t.test.LiveModel:
		return testUnjudged, graded.explain()
	}
	return testPassed, nil
}

func (t *tester) referenceOf(recorded *fixture.Fixture) (*grading.Reference, error) {
	value, _ := canon.Parse(string(recorded.Reference))
	if t.reference != nil || value == nil {
		return t.reference, nil
	}
	return parseReference(value)
}

// play runs the agent against a fixture, and returns the run that it made.
func (t *tester) play(ctx context.Context, recorded *fixture.Fixture) (*trajectory.Run, error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	test := t.test
	test.VolatileFields = slices.Concat(recorded.VolatileFields, test.VolatileFields)
	test.VolatilePatterns = slices.Concat(recorded.VolatilePatterns, test.VolatilePatterns)
	limited, stop := context.WithTimeoutCause(ctx, t.timeout, fmt.Errorf("the agent did not finish within %s; --timeout gives it longer", t.timeout))
	defer stop()
	session, err := test.Start(limited, recorded.Run, t.World)
	if err != nil {
		return nil, fmt.Errorf("it cannot be tested: %w", err)
	}
	// Any process of the machine can reach the port, but only the agent knows the path.
	base := "/" + rand.Text()
	server := &http.Server{Handler: http.StripPrefix(base, session), ReadHeaderTimeout: time.Minute}
	defer server.Close()
	go func() { _ = server.Serve(listener) }()

	job := t.job
	job.Input, job.Env = session.Input(), launch.Fork{
		URL: "http://" + listener.Addr().String() + base, Agent: recorded.Run.Agent,
		RunID: recorded.Run.ID, StepID: recorded.Run.Steps[0].ID, ReplayID: "test", Keys: t.Keys,
	}.Environment(os.Environ())
	failure := job.Run(ctx, session.Halted())
	run, err := session.Finish(failure)
	if stop := recorded.Run.Stop(); err == nil && failure != "" && !t.test.LiveModel && stop != nil && stop.Reason == trajectory.StopCompleted {
		return run, fmt.Errorf("%w: that run completed, but %s", replay.ErrDiverged, failure)
	}
	return run, err
}
