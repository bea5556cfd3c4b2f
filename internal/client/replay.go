package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// Replay is the command that forks runs on a server.
type Replay struct {
	Runs       []string `arg:"" optional:"" name:"run" help:"Ids of the runs, or - to read them from standard input. Several are each forked at their first step."`
	Search     string   `placeholder:"SEARCH" help:"Fork the runs that this search finds, each at its first step."`
	Step       string   `placeholder:"STEP" help:"The step to fork at, by id or by its place from 1 (default: the first)."`
	ListSteps  bool     `help:"List the run's steps and what can be edited at each, and stop."`
	Check      bool     `help:"Say whether the replay can start and what it would cost, and stop."`
	Mode       string   `enum:"call,loop,program" default:"loop" help:"What runs: one model call, the loop of model and recorded tools, or the agent's program through a runner."`
	Samples    int32    `default:"1" placeholder:"N" help:"How many forks to make of each run (default: ${default})."`
	Control    bool     `help:"Make as many forks again without the edit, to tell whether it helped."`
	LaterTurns bool     `help:"In loop mode, go on through the user's later turns."`
	JSON       bool     `name:"json" help:"Print the API's Replay, or with --check its ReplayCheck."`
	Resume     string   `placeholder:"REPLAY" help:"Answer a paused fork of this replay, with --tool-result, --tool-error or --approval."`
	PausedFork string   `placeholder:"RUN" help:"With --resume: the fork to answer (default: the first that paused)."`

	Server  serverFlags `embed:""`
	Edit    editFlags   `embed:"" group:"Edits (TEXT and JSON may be @FILE):"`
	Options forkFlags   `embed:"" group:"How forks run:"`
}

// Run exits with 0 if the forks passed or the edit helped, 1 if not, and 3 if that cannot be told.
func (c *Replay) Run(ctx context.Context) error {
	status, err := c.run(ctx, os.Stdin, os.Stdout, os.Stderr)
	return exit(ctx, status, err)
}

func (c *Replay) run(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	server, err := c.Server.connect()
	if err != nil {
		return exitCouldNotRun, err
	}
	defer server.client.CloseIdleConnections()
	edit, err := c.Edit.edit()
	if err != nil {
		return exitCouldNotRun, err
	}
	w := &watcher{server: server, json: c.JSON, stdout: stdout, stderr: stderr}
	if isTerminal(stdin) && isTerminal(stderr) && !c.JSON {
		w.answers = stdin
	}
	var first call
	if c.Resume != "" {
		first, err = c.resumption(edit, stderr)
	} else {
		first, err = c.creation(ctx, w, edit, stdin)
	}
	if err != nil || c.ListSteps || c.Check {
		return exitPassed, err
	}
	replay, err := w.startAndFollow(ctx, first)
	if err != nil {
		return exitCouldNotRun, err
	}
	return w.conclude(ctx, replay)
}

// creation checks the replay, prints what that found, and returns the call that starts it.
func (c *Replay) creation(ctx context.Context, w *watcher, edit *pb.Edit, stdin io.Reader) (call, error) {
	request, err := c.request(edit, stdin)
	if err != nil {
		return call{}, err
	}
	reference, err := referenceJSON(c.Options.Reference)
	if err != nil {
		return call{}, err
	}
	var run *pb.Run
	if request.GetRunId() != "" {
		if run, err = w.server.getRun(ctx, c.Server.Project, request.GetRunId()); err != nil {
			return call{}, err
		}
	}
	if c.ListSteps && c.JSON {
		return call{}, writeMessage(w.stdout, run)
	} else if c.ListSteps {
		return call{}, w.server.listSteps(ctx, run, w.stdout)
	}
	if c.Step != "" {
		step, err := findStep(run, c.Step)
		if err != nil {
			return call{}, err
		}
		request.StepId = step.GetId()
	}
	body, err := withReference(request, reference)
	if err != nil {
		return call{}, err
	}
	check := &pb.ReplayCheck{}
	if err := w.server.decode(ctx, post("replays:check", body), check); err != nil {
		return call{}, err
	}
	switch {
	case c.Check && c.JSON:
		err = writeMessage(w.stdout, check)
	case c.Check:
		_, err = io.WriteString(w.stdout, describeCheck(request, run, check)+describeChoices(check))
	default:
		fmt.Fprint(w.stderr, describeCheck(request, run, check))
	}
	if check.GetObstacle() != "" {
		return call{}, errors.New("the replay cannot start: " + asFlags(check.GetObstacle()))
	}
	return post("replays", body), err
}

func (c *Replay) request(edit *pb.Edit, stdin io.Reader) (*pb.CreateReplayRequest, error) {
	if c.PausedFork != "" {
		return nil, errors.New("--paused-fork goes with --resume")
	}
	if c.Samples < 1 {
		return nil, fmt.Errorf("--samples is %d; give a number above 0", c.Samples)
	}
	options, err := c.Options.options()
	if err != nil {
		return nil, err
	}
	options.LaterTurns = c.LaterTurns
	request := &pb.CreateReplayRequest{Edit: edit, Mode: replayMode(c.Mode), Samples: c.Samples, Control: c.Control, Project: c.Server.Project, Options: options}
	if request.Query = c.Search; c.Search != "" {
		if len(c.Runs) > 0 || c.Step != "" || c.ListSteps {
			return nil, errors.New("--search selects the runs and forks each at its first step, so it takes no run, --step or --list-steps")
		}
		return request, nil
	}
	switch ids, err := runIDs(c.Runs, stdin); {
	case err != nil:
		return nil, err
	case len(ids) == 1:
		request.RunId = ids[0]
	case c.Step != "" || c.ListSteps:
		return nil, errors.New("--step and --list-steps take one run; several runs are each forked at their first step")
	default:
		request.ParentRunIds = ids
	}
	return request, nil
}

func (c *Replay) resumption(edit *pb.Edit, stderr io.Writer) (call, error) {
	if len(c.Runs) > 0 || c.Step != "" || c.ListSteps || c.Check {
		return call{}, errors.New("--resume goes on from where a fork paused, so it takes no run, --step, --list-steps or --check")
	}
	if edit == nil {
		return call{}, errors.New("--resume needs the answer: --tool-result, --tool-error or --approval")
	}
	options, err := c.Options.options()
	if unlessEmpty(options) != nil || c.Options.Reference != "" || c.LaterTurns || c.Control || c.Samples > 1 {
		fmt.Fprintln(stderr, "Warning: a resumed fork keeps the options of its replay, so those given here are not used.")
	}
	resume, resumeErr := resumeCall(&pb.ResumeReplayRequest{Id: c.Resume, ForkRunId: c.PausedFork, Edit: edit, Project: c.Server.Project})
	return resume, cmp.Or(err, resumeErr)
}
