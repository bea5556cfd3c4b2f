package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/policy"
	"github.com/backstep-dev/backstep/internal/yamlfile"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// Policy holds the commands that help to write a policy.
type Policy struct {
	Init  policyInit  `cmd:"" help:"Draft a policy from a server's runs."`
	Check policyCheck `cmd:"" help:"Look for mistakes in a policy file, with no server."`
	Try   policyTry   `cmd:"" help:"Show which of a server's runs a policy file would newly fail or clear. Changes nothing."`
}

const mostDraftRuns = 1000

type policyInit struct {
	Output string      `short:"o" default:"-" placeholder:"FILE" help:"Write to this new file instead of standard output."`
	Limit  int32       `default:"1000" placeholder:"N" help:"Read the newest N finished runs, at most 1000 (default: ${default})."`
	Filter runFilter   `embed:""`
	Server serverFlags `embed:""`
}

func (c *policyInit) Run(ctx context.Context) error {
	return finish(ctx, c.run(ctx, os.Stdout, os.Stderr))
}

func (c *policyInit) run(ctx context.Context, stdout, stderr io.Writer) error {
	if c.Limit < 1 || c.Limit > mostDraftRuns {
		return fmt.Errorf("--limit is %d; give a number from 1 to %d", c.Limit, mostDraftRuns)
	}
	if existing, err := os.Stat(c.Output); c.Output != "-" && err == nil && existing.Mode().IsRegular() && existing.Size() > 0 {
		return fmt.Errorf("%s exists, and may hold your edits; remove it, or name another file", c.Output)
	}
	server, err := c.Server.connectForGrading()
	if err != nil {
		return err
	}
	defer server.client.CloseIdleConnections()
	filter, drafted := c.Filter.request(c.Server.Project), &pb.DraftPolicyResponse{}
	filter.PageSize = c.Limit
	if err := server.exchange(ctx, "policy:draft", &pb.DraftPolicyRequest{Filter: filter}, drafted); err != nil {
		return err
	}
	if err := writeWhole(c.Output, stdout, func(out io.Writer) error {
		_, err := io.WriteString(out, drafted.GetPolicy())
		return err
	}); err != nil {
		return err
	}
	fmt.Fprintf(stderr, "Drafted a policy from %s.\n", count(int(drafted.GetRunCount()), "run"))
	return nil
}

type policyCheck struct {
	File string `arg:"" help:"The policy, or - for standard input."`
}

func (c *policyCheck) Run() error {
	_, parsed, err := readPolicy(c.File, os.Stdin)
	if err == nil {
		_, err = fmt.Printf("The policy is valid. Its version is %s.\n", parsed.Version())
	}
	return err
}

// readPolicy returns a checked policy, with its text in UTF-8.
func readPolicy(path string, source io.Reader) (string, *grading.Policy, error) {
	if path == "-" {
		path = stdinName
	} else {
		file, err := os.Open(path) //nolint:gosec // The user named it.
		if err != nil {
			return "", nil, err
		}
		defer file.Close()
		source = file
	}
	text, err := yamlfile.Text(path, source, policy.MaxBytes)
	if err != nil {
		return "", nil, err
	}
	parsed, err := grading.ParsePolicy(path, []byte(text))
	return text, parsed, err
}

type policyTry struct {
	File   string      `arg:"" help:"The policy, or - for standard input."`
	Limit  int         `placeholder:"N" help:"Only the newest N runs."`
	Filter runFilter   `embed:""`
	Forks  bool        `negatable:"" help:"Include the runs that replays made (default: no)."`
	Server serverFlags `embed:""`
}

var errNewlyFailed = errors.New("some runs would newly fail")

// Run exits with 1 if some run would newly fail, and otherwise with 2 if some could not be judged.
func (c *policyTry) Run(ctx context.Context) error {
	err := c.run(ctx, os.Stdin, os.Stdout, os.Stderr)
	if errors.Is(err, errNewlyFailed) {
		os.Exit(1)
	}
	return finish(ctx, err)
}

func (c *policyTry) run(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) error {
	if c.Limit < 0 {
		return fmt.Errorf("--limit is %d; give a number above 0", c.Limit)
	}
	text, parsed, err := readPolicy(c.File, stdin)
	if err != nil {
		return err
	}
	filter := c.Filter.request(c.Server.Project)
	filter.IncludeForks = c.Forks
	r := &regrading{stdout: stdout, stderr: stderr}
	if err := r.run(ctx, c.Server, "Trying", "policy:try", &pb.TryPolicyRequest{Policy: text, Filter: filter}, c.Limit); err != nil {
		return err
	}
	switch err := r.conclude(fmt.Sprintf("Tried policy %s on %s", parsed.Version(), count(r.graded, "run"))); {
	case err != nil:
		return err
	case r.failing > 0:
		return errNewlyFailed
	case r.broken+r.skipped > 0:
		return fmt.Errorf("the policy could not be applied to %s", count(r.broken+r.skipped, "run"))
	}
	return nil
}
