package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/launch"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// Eval is the command that runs an agent on each task of a dataset, several times.
type Eval struct {
	Dataset string   `arg:"" help:"A file of tasks, or NAME[@VERSION] of a dataset on the server."`
	Command []string `arg:"" optional:"" passthrough:"partial" help:"The command that starts the agent, after --. No shell reads it."`

	Trials     int32         `default:"1" placeholder:"N" help:"How often to try each task (default: ${default})."`
	Parallel   int           `default:"4" placeholder:"N" help:"How many trials run at once (default: ${default})."`
	Timeout    time.Duration `default:"5m" placeholder:"DURATION" help:"How long one trial may take (default: ${default})."`
	Experiment string        `placeholder:"NAME" help:"The experiment's name. Naming one that was interrupted resumes it (default: the dataset and the time)."`
	Tag        []string      `placeholder:"TAG" help:"Only the tasks with one of these tags."`
	Task       []string      `sep:"none" placeholder:"ID" help:"Only this task. Repeatable."`
	ShowOutput bool          `help:"Show what the agent writes."`
	Server     string        `placeholder:"URL" help:"The dashboard's address (default: start a temporary server)."`
	Project    string        `placeholder:"NAME" help:"The project, if not the default one."`
	Key        string        `placeholder:"KEY" help:"An API key with the scopes read and ingest, if the server needs one."`

	Gate gateFlags `embed:"" group:"Rules and reports:"`
}

// Host runs work while a server of an experiment's own answers at a URL. From the time
// that work begins an experiment until it completes it, the data is kept for calls with the same name.
type Host func(ctx context.Context, experiment string, work func(url string) (begun, complete bool)) error

// Judge runs the experiment and ends the process with the gate's status, unless it fails. host is used
// if no server is given, and keepsRuns says whether that one's runs can be opened afterwards.
func (c *Eval) Judge(ctx context.Context, host Host, keepsRuns bool) error {
	ctx, release := launch.Guard(ctx)
	defer release()
	e, err := c.prepare(os.Stdout, os.Stderr)
	if err != nil {
		return exit(ctx, exitCouldNotRun, err)
	}
	status := exitCouldNotRun
	work := func(url string) (bool, bool) {
		status, err = e.run(ctx, url)
		return e.begun, e.complete
	}
	if c.Server != "" {
		work(c.Server)
	} else if failure := host(ctx, e.name, work); failure != nil {
		err = failure
	}
	if e.begun && !e.complete {
		fmt.Fprintf(e.stderr, "The trials that ended are kept. To go on, run the same command with --experiment %s\n", shellWord(e.name))
	} else if err == nil && status != exitPassed && c.Server == "" && !keepsRuns {
		fmt.Fprintln(e.stderr, "\nThe temporary server is gone. To look at runs, give --data DIR and then start `backstep serve --data DIR`.")
	}
	return exit(ctx, status, err)
}

// evaluation is the work of one Eval command.
type evaluation struct {
	*Eval
	stdout, stderr  io.Writer
	name, source    string
	command         []string
	tasks           []*pb.Task
	rules           *pb.GateRules
	server          *server
	begun, complete bool
}

// prepare refuses what it can without a server.
func (c *Eval) prepare(stdout, stderr io.Writer) (_ *evaluation, err error) {
	e := &evaluation{Eval: c, stdout: stdout, stderr: stderr}
	switch {
	case len(c.Command) == 0 || c.Command[0] != "--":
		return nil, errors.New("give one dataset, then --, then the command that starts the agent, as in: backstep eval tasks.yaml -- python agent.py")
	case c.Trials < 1 || c.Timeout <= 0:
		return nil, errors.New("--trials and --timeout must be above 0")
	case c.Parallel < 1 || c.Parallel > maxParallel:
		return nil, fmt.Errorf("--parallel must be from 1 to %d", maxParallel)
	case c.Server == "" && !isFile(c.Dataset) && c.Dataset != "-":
		return nil, fmt.Errorf("there is no file %s; for a dataset on a server, give --server", c.Dataset)
	}
	e.command = c.Command[1:]
	if e.rules, err = c.Gate.rules(); err != nil {
		return nil, err
	}
	stem, _, _ := strings.Cut(filepath.Base(c.Dataset), ".")
	e.name = cmp.Or(strings.TrimSpace(c.Experiment), plainLine(stem, 40)+time.Now().UTC().Format("-20060102-150405.000"))
	return e, launch.Find(e.command)
}

func (e *evaluation) run(ctx context.Context, url string) (_ int, err error) {
	if e.server, err = (serverFlags{Server: url, Key: e.Key}).connectForGrading(); err != nil {
		return exitCouldNotRun, err
	}
	defer e.server.client.CloseIdleConnections()
	plan, err := e.plan(ctx)
	if err != nil {
		return exitCouldNotRun, err
	}
	if err := e.runTrials(ctx, plan); err != nil {
		return exitCouldNotRun, err
	}
	report := gateReport{Gate: &pb.Gate{}}
	if err := e.gate(ctx, report.Gate); err != nil {
		return exitCouldNotRun, err
	}
	if e.complete = true; e.Server != "" {
		report.server = e.server
	}
	return e.Gate.conclude(report, e.stdout, e.stderr)
}

func (e *evaluation) gate(ctx context.Context, gate *pb.Gate) error {
	return e.server.exchange(ctx, experimentPath(e.name, ":gate"), &pb.GateExperimentRequest{Project: e.Project, Rules: e.rules}, gate)
}

// plan makes or finds the experiment, and tries the gate's rules on it before any trial is paid for.
func (e *evaluation) plan(ctx context.Context) (_ *pb.Experiment, err error) {
	// A key that cannot read the result must not leave an experiment behind.
	if err := e.server.get(ctx, "views", e.Project, &pb.ListViewsResponse{}); err != nil {
		return nil, err
	}
	if e.tasks, e.source, err = findTasks(ctx, e.server, e.Project, e.Dataset, e.stderr); err != nil {
		return nil, err
	}
	if err := e.selectTasks(); err != nil {
		return nil, err
	}
	plan := &pb.Experiment{}
	request := &pb.PlanExperimentRequest{Name: e.name, Project: e.Project, Tasks: e.tasks, Dataset: strings.ToValidUTF8(e.source, ""), Trials: e.Trials}
	// A command line may hold a secret.
	request.Fingerprint = fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(e.command, "\x00"))))
	if err := e.server.exchange(ctx, "experiments", request, plan); err != nil {
		return nil, err
	}
	// Old results must not stand in for a changed agent, as they would where CI reuses a name.
	if plan.GetSummary().GetPending() == 0 {
		return nil, fmt.Errorf("the experiment %q is complete; give another name or more --trials, or check it with `backstep gate`", e.name)
	}
	if err := e.gate(ctx, &pb.Gate{}); err != nil {
		return nil, err
	}
	if bare := len(slices.DeleteFunc(slices.Clone(e.tasks), func(task *pb.Task) bool { return task.GetReference() != nil })); bare > 0 {
		fmt.Fprintf(e.stderr, "With no reference, %d of %s will be graded on conduct alone.\n", bare, count(len(e.tasks), "task"))
	}
	e.begun = true
	return plan, nil
}

func (e *evaluation) selectTasks() error {
	for _, id := range e.Task {
		if !slices.ContainsFunc(e.tasks, func(task *pb.Task) bool { return task.GetId() == id }) {
			return fmt.Errorf("%s has no task %q", e.source, id)
		}
	}
	for _, tag := range e.Tag {
		if !slices.ContainsFunc(e.tasks, func(task *pb.Task) bool { return slices.Contains(task.GetTags(), tag) }) {
			return fmt.Errorf("no task of %s has the tag %q", e.source, tag)
		}
	}
	if len(e.Task)+len(e.Tag) > 0 {
		e.tasks = slices.DeleteFunc(e.tasks, func(task *pb.Task) bool {
			return !slices.Contains(e.Task, task.GetId()) && !slices.ContainsFunc(task.GetTags(), func(tag string) bool { return slices.Contains(e.Tag, tag) })
		})
	}
	return nil
}
