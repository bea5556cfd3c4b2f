// Package app reads the flags and the config, and wires the parts of Backstep into a process.
package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"

	"github.com/backstep-dev/backstep/internal/client"
)

// release is also in the Helm chart and the Python package.
const release = "0.1.0"

const couldNotRun = 2

// Program is one of the binaries.
type Program struct {
	Name, description string
	newCLI            func() any
}

// The programs.
var (
	Backstep  = Program{"backstep", "Finds the step where an AI agent went wrong, and replays the run from there.", func() any { return &commands{} }}
	Collector = Program{"collector", "Receives OTLP traces, stores them in ClickHouse and grades each run.", func() any { return &collectorCommand{} }}
	UI        = Program{"ui", "Serves Backstep's dashboard and API from the ClickHouse that collectors write to.", func() any { return &uiCommand{} }}
)

type commands struct {
	Serve  serveCommand  `cmd:"" group:"Start:" help:"Receive traces, and serve the dashboard and the API."`
	Doctor doctorCommand `cmd:"" group:"Start:" help:"Check what serve needs, with the same flags, and say what to fix."`
	Import client.Import `cmd:"" group:"Start:" help:"Send files of spans, transcripts or step logs to a running server."`

	Runs      client.Runs      `cmd:"" group:"Inspect:" help:"Search a server's runs."`
	Show      client.Show      `cmd:"" group:"Inspect:" help:"Print a run's timeline and findings."`
	Compare   client.Compare   `cmd:"" group:"Inspect:" help:"Align two runs step by step, and show how they differ."`
	ToolCalls client.ToolCalls `cmd:"" group:"Inspect:" help:"Write the tool calls of the runs that a search finds, as JSON Lines or CSV."`
	Export    client.Export    `cmd:"" group:"Inspect:" help:"Write a server's runs as OTLP or as transcripts."`
	MCP       client.MCP       `cmd:"" group:"Inspect:" name:"mcp" help:"Let a coding agent search, read, replay and compare runs."`

	Grade   gradeCommand   `cmd:"" group:"Grade:" help:"Grade files of spans, transcripts or step logs, with no server."`
	Policy  client.Policy  `cmd:"" group:"Grade:" help:"Draft, check and try a policy."`
	Regrade client.Regrade `cmd:"" group:"Grade:" help:"Grade a server's runs again with its present policy and graders, so that lists show the result."`
	Judge   client.Judge   `cmd:"" group:"Grade:" help:"Have the server's model judge read some runs."`

	Replay client.Replay `cmd:"" group:"Replay:" help:"Fork a server's runs at a step, with something changed, and say whether that helped."`
	Blame  client.Blame  `cmd:"" group:"Replay:" help:"Resample a failed run from several steps, to find the one to blame."`
	Runner client.Runner `cmd:"" group:"Replay:" help:"Start your agent for each fork that a server makes in program mode."`

	Fixture     client.Fixture     `cmd:"" group:"Test:" help:"Write a server's run as a file to test your agent against."`
	Test        testCommand        `cmd:"" group:"Test:" help:"Run your agent against fixtures, with no server and no key, and grade it."`
	Dataset     client.Dataset     `cmd:"" group:"Test:" help:"Keep versioned lists of tasks."`
	Eval        evalCommand        `cmd:"" group:"Test:" help:"Run your agent on each task of a dataset, grade the trials, and decide a gate."`
	Gate        client.Gate        `cmd:"" group:"Test:" help:"Check an experiment against a minimum pass rate, a baseline and ceilings."`
	Experiments client.Experiments `cmd:"" group:"Test:" help:"List a server's experiments."`

	Key        client.Key        `cmd:"" group:"Administer:" help:"Make, list and revoke API keys."`
	AuditLog   client.AuditLog   `cmd:"" group:"Administer:" help:"Print who changed keys, deleted, exported and replayed."`
	Delete     client.Delete     `cmd:"" group:"Administer:" help:"Delete a run, a conversation, an end user's runs or a project."`
	Backup     client.Backup     `cmd:"" group:"Administer:" help:"Write all that a running server holds to a file."`
	Restore    client.Restore    `cmd:"" group:"Administer:" help:"Load a backup into a running server."`
	Completion completionCommand `cmd:"" group:"Administer:" help:"Print the line that has your shell complete commands and flags."`
	Version    versionCommand    `cmd:"" group:"Administer:" help:"Print the version."`

	ShowVersion kong.VersionFlag `name:"version" env:"-" hidden:""`
}

// Parser reads the program's command line. Every flag is also the variable BACKSTEP_<NAME>.
func (p Program) Parser(options ...kong.Option) *kong.Kong {
	return kong.Must(p.newCLI(), append(options,
		kong.Name(p.Name), kong.Description(p.description), kong.DefaultEnvars("BACKSTEP"), kong.Vars{"version": version()}, kong.PostBuild(addExamples),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
	)...)
}

// Main runs the chosen command until it ends or is interrupted. It does not return.
func (p Program) Main() {
	paceCollector()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	parser := p.Parser(kong.BindTo(ctx, (*context.Context)(nil)), kong.Exit(func(code int) { os.Exit(min(code, 1) * couldNotRun) }))
	kongplete.Complete(parser)
	args := os.Args[1:]
	if len(args) == 0 && len(parser.Model.Children) > 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	parser.FatalIfErrorf(err)
	if err := command.Run(); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", p.Name, err)
		os.Exit(couldNotRun)
	}
	os.Exit(0)
}

// version has the commit, if the build knew it.
func version() string {
	if build, known := debug.ReadBuildInfo(); known {
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				return fmt.Sprintf("%s (%.12s)", release, setting.Value)
			}
		}
	}
	return release
}

type versionCommand struct{}

func (versionCommand) Run() error {
	_, err := fmt.Println(version())
	return err
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

// Run has the shell ask the program itself, with the line in COMP_LINE.
func (c *completionCommand) Run() error {
	const bash = "complete -o default -C backstep backstep"
	_, err := fmt.Println(map[string]string{
		"bash": bash,
		"zsh":  "autoload -Uz compinit bashcompinit; (( $+functions[compdef] )) || compinit; bashcompinit; " + bash,
		"fish": `complete -c backstep -a '(env COMP_LINE=(commandline -cp) backstep)'`,
	}[c.Shell])
	return err
}
