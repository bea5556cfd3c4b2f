package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/backstep-dev/backstep/internal/fixture"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

const fixtureSuffix = ".fixture.json"

// Fixture is the command that writes a run as a file for the Test command.
type Fixture struct {
	RunID     string        `arg:"" name:"run" help:"The id of a finished run."`
	Output    string        `short:"o" placeholder:"FILE" help:"The file to write, or - for standard output (default: AGENT-RUN.fixture.json)."`
	Reference string        `placeholder:"FILE" help:"JSON file with a reference, to keep in the fixture and grade its tests against."`
	Volatile  volatileFlags `embed:""`
	Server    serverFlags   `embed:""`
}

// Run writes the file.
func (c *Fixture) Run(ctx context.Context) error {
	return exit(ctx, exitPassed, c.run(ctx, os.Stdout, os.Stderr))
}

func (c *Fixture) run(ctx context.Context, stdout, stderr io.Writer) error {
	if err := c.Volatile.check(); err != nil {
		return err
	}
	reference, err := referenceJSON(c.Reference)
	if err != nil {
		return err
	}
	made, err := c.fetch(ctx)
	if err != nil {
		return err
	}
	made.Reference, made.VolatileFields, made.VolatilePatterns = reference, c.Volatile.Volatile, c.Volatile.VolatilePattern
	data, err := made.Marshal()
	if err != nil {
		return err
	}
	path := c.Output
	if path == "" {
		path = fixtureName(made.Run)
	}
	if err := writeWhole(path, stdout, func(out io.Writer) error { return writeJSON(out, data) }); err != nil {
		return err
	}
	if path != "-" {
		fmt.Fprintf(stderr, "Wrote %s, with %s. To test an agent against it:\n  backstep test %s -- COMMAND\n",
			printable(path), count(len(made.Run.Steps), "step"), shellWord(path))
	}
	if err := whyUntestable(ctx, made.Run); err != nil {
		fmt.Fprintln(stderr, "Warning: `backstep test` will refuse this run:", asFlags(plainLine(err.Error(), 2*maxSentence)))
	}
	return nil
}

func (c *Fixture) fetch(ctx context.Context) (*fixture.Fixture, error) {
	id, err := parseRunID(c.RunID)
	if err != nil {
		return nil, err
	}
	server, err := c.Server.connect()
	if err != nil {
		return nil, err
	}
	defer server.client.CloseIdleConnections()
	reply, err := server.do(ctx, call{
		method: http.MethodGet, path: "runs/" + id + "/export", replyType: "application/json",
		query: url.Values{"format": {"fixture"}, "project": {c.Server.Project}},
	})
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	return fixture.Read("run "+id, reply)
}

// fixtureName keeps only letters and digits of the agent's name, which comes from a trace.
func fixtureName(run *trajectory.Run) string {
	const mostWords, idDigits = 4, 8
	agent := strings.ToLower(run.Agent[:min(len(run.Agent), 60)])
	words := strings.FieldsFunc(agent, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	words = append(words[:min(len(words), mostWords)], url.PathEscape(run.ID[:min(len(run.ID), idDigits)]))
	return strings.Join(words, "-") + fixtureSuffix
}

// whyUntestable asks what a test would, without starting an agent.
func whyUntestable(ctx context.Context, run *trajectory.Run) error {
	session, err := replay.Test{}.Start(ctx, run, replay.World{})
	if err == nil {
		_, _ = session.Finish("")
	}
	return err
}
