package client

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// chartWidth gives a character to every 5%, from 0 to 100.
const chartWidth = 21

// Blame is the command that looks for the step after which a run's failure became likely.
type Blame struct {
	RunID      string   `arg:"" name:"run" help:"The id of a run that failed."`
	Step       []string `placeholder:"STEP" help:"The steps to resample from, by id or by place from 1 (default: every model call)."`
	MaxSamples int32    `placeholder:"N" help:"The most forks to make (default: 60). It stops sooner once it is sure."`
	Check      bool     `help:"Estimate what the search would cost, list its caps, and stop."`
	Mode       string   `enum:"loop,program" default:"loop" help:"What runs: the loop of model and recorded tools, or the agent's program through a runner."`
	Model      *string  `placeholder:"NAME" help:"The model to ask, if not the recorded one."`
	LaterTurns bool     `help:"In loop mode, go on through the user's later turns."`
	JSON       bool     `name:"json" help:"Print the API's Replay."`

	Server  serverFlags `embed:""`
	Options forkFlags   `embed:"" group:"How forks run:"`
}

// Run exits with 0 if it came to a conclusion, and 3 if the samples were too few for one.
func (c *Blame) Run(ctx context.Context) error {
	status, err := c.run(ctx, os.Stdout, os.Stderr)
	return exit(ctx, status, err)
}

func (c *Blame) run(ctx context.Context, stdout, stderr io.Writer) (int, error) {
	server, err := c.Server.connect()
	if err != nil {
		return exitCouldNotRun, err
	}
	defer server.client.CloseIdleConnections()
	check, start, err := c.calls(ctx, server)
	if err != nil {
		return exitCouldNotRun, err
	}
	w, replay := &watcher{server: server, json: c.JSON, stdout: stdout, stderr: stderr}, &pb.Replay{}
	if err := server.decode(ctx, check, replay); err != nil {
		return exitCouldNotRun, err
	}
	if c.Check {
		return exitPassed, w.report(replay, describeBudget)
	}
	fmt.Fprint(stderr, describeBudget(replay))
	if replay, err = w.startAndFollow(ctx, start); err != nil {
		return exitCouldNotRun, err
	}
	return blameStatus(replay), w.report(replay, describeBlame)
}

// calls returns the call that estimates the search, and the one that starts it.
func (c *Blame) calls(ctx context.Context, server *server) (check, start call, _ error) {
	id, err := parseRunID(c.RunID)
	if err != nil {
		return check, start, err
	}
	options, err := c.Options.options()
	if err != nil {
		return check, start, err
	}
	options.LaterTurns = c.LaterTurns
	reference, err := referenceJSON(c.Options.Reference)
	if err != nil {
		return check, start, err
	}
	run, err := server.getRun(ctx, c.Server.Project, id)
	if err != nil {
		return check, start, err
	}
	request := &pb.BlameRunRequest{MaxSamples: c.MaxSamples, Mode: replayMode(c.Mode), Model: c.Model, Options: options, Project: run.GetProject()}
	for _, given := range c.Step {
		step, err := findStep(run, given)
		if err != nil {
			return check, start, err
		}
		request.StepIds = append(request.StepIds, step.GetId())
	}
	start, check = post("runs/"+id+":blame", nil), post("runs/"+id+":blame", nil)
	if start.body, err = withReference(request, reference); err == nil {
		request.CheckOnly = true
		check.body, err = withReference(request, reference)
	}
	return check, start, err
}

func describeBudget(replay *pb.Replay) string {
	if replay.GetProgress().GetEstimate() == nil {
		return ""
	}
	said := "If it takes every sample, about " + describeEstimate(replay.GetProgress().GetEstimate()) + ".\nCaps: " + describeLimits(replay.GetLimits()) + ".\n"
	for _, warning := range replay.GetWarnings() {
		said += "Warning: " + plainLine(warning.GetMessage()+" "+asFlags(warning.GetRemedy()), 2*maxSentence) + "\n"
	}
	return said
}

func anyJudged(blame *pb.Blame) bool {
	return slices.ContainsFunc(blame.GetPoints(), func(p *pb.BlamePoint) bool { return p.GetPassed()+p.GetFailed() > 0 })
}

func blameStatus(replay *pb.Replay) int {
	blame := replay.GetBlame()
	switch {
	case replay.GetStatus() == pb.ReplayStatus_REPLAY_STATUS_CANCELLED || !anyJudged(blame) && replay.GetStatus() == pb.ReplayStatus_REPLAY_STATUS_FAILED:
		return exitCouldNotRun
	case blame.GetConclusion() == pb.BlameConclusion_BLAME_CONCLUSION_FOUND || blame.GetConclusion() == pb.BlameConclusion_BLAME_CONCLUSION_FROM_THE_START:
		return exitPassed
	}
	return exitNothingJudged
}

// drawRate draws a rate as o, within its interval.
func drawRate(rate *pb.Interval) string {
	cells := []byte(strings.Repeat(" ", chartWidth))
	if rate != nil {
		cell := func(share float64) int { return min(max(int(math.Round(share*(chartWidth-1))), 0), chartWidth-1) }
		for i := cell(rate.GetLow()); i <= cell(rate.GetHigh()); i++ {
			cells[i] = '-'
		}
		cells[cell(rate.GetEstimate())] = 'o'
	}
	return "|" + string(cells) + "|"
}

func describeBlame(replay *pb.Replay) string {
	const pointWidth = 50
	var out strings.Builder
	blame, unjudged := replay.GetBlame(), 0
	var culprit *pb.BlamePoint
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	if !anyJudged(blame) {
		// Shares of blame would be only the prior's.
		return describeEnd(replay, false)
	}
	for i, point := range blame.GetPoints() {
		if i == 0 {
			fmt.Fprintf(table, "\n  STEP\tFAILED\t%-*s100%%\tRATE (95%%)\tTO BLAME\tWHAT HAPPENED\n", chartWidth-2, "0%")
		}
		mark, rate, drawn := " ", "no verdicts", drawRate(nil)
		if point.GetStepId() == blame.GetStepId() && blame.GetConclusion() == pb.BlameConclusion_BLAME_CONCLUSION_FOUND {
			mark, culprit = ">", point
		}
		if point.GetFailed()+point.GetPassed() > 0 {
			rate, drawn = describeRate(point.GetFailureRate()), drawRate(point.GetFailureRate())
		}
		unjudged += int(point.GetUnjudged())
		fmt.Fprintf(table, "%s %d\t%d/%d\t%s\t%s\t%s\t%s\n", mark, point.GetPosition(), point.GetFailed(), point.GetFailed()+point.GetPassed(),
			drawn, rate, percent(point.GetProbability()), plainLine(point.GetSummary(), pointWidth))
	}
	_ = table.Flush()
	out.WriteString("\nEach row is the forks that kept all before that step, and took it afresh.\n")
	if unjudged > 0 && !strings.Contains(blame.GetSummary(), "could not be judged") {
		fmt.Fprintf(&out, "%s could not be judged%s\n", count(unjudged, "fork"), firstForkError(replay))
	}
	if blame.GetSummary() != "" {
		fmt.Fprintln(&out, plainLine(asFlags(blame.GetSummary()), 2*maxSentence))
	}
	if culprit != nil {
		fmt.Fprintf(&out, "To blame: step %d (%s), with a probability of %s.\n", culprit.GetPosition(), plainLine(culprit.GetStepId(), maxLabel), percent(blame.GetProbability()))
	}
	return out.String() + describeEnd(replay, false)
}

func firstForkError(replay *pb.Replay) string {
	for _, fork := range replay.GetForks() {
		if fork.GetError() != "" {
			reason, _, _ := strings.Cut(fork.GetError(), "\n")
			return ". The first: " + plainLine(asFlags(reason), maxSentence)
		}
	}
	return "."
}
