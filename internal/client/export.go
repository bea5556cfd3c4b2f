package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// Export is the command that writes runs to a file.
type Export struct {
	Runs   []string `arg:"" optional:"" name:"run" help:"Ids of the runs. Without any, all runs that the filters select."`
	Format string   `enum:"otlp,transcript" default:"otlp" help:"otlp keeps everything; transcript keeps the messages and the tools."`
	Output string   `short:"o" default:"-" placeholder:"FILE" help:"Write to this file instead of standard output, in gzip if its name ends in .gz."`

	Filter runFilter `embed:""`
	Forks  bool      `negatable:"" default:"true" help:"Include the runs that replays made (default: yes)."`

	Server serverFlags `embed:""`
}

// Run exits with 1 if some runs cannot be written in the format.
func (c *Export) Run(ctx context.Context) error {
	return finish(ctx, c.run(ctx, os.Stdout, os.Stderr))
}

func (c *Export) run(ctx context.Context, stdout, stderr io.Writer) error {
	server, err := c.Server.connect()
	if err != nil {
		return err
	}
	defer server.client.CloseIdleConnections()
	project, ids, err := c.selection(ctx, server)
	if err != nil {
		return err
	}
	display := stderr
	if c.Output == "-" && isTerminal(stdout) {
		display = io.Discard
	}
	progress := newProgress(display, "Exporting", int64(len(ids)))
	tally := newTally(stderr)
	err = writeWhole(c.Output, stdout, func(out io.Writer) error {
		for _, id := range ids {
			err := c.copyRun(ctx, server, project, id, out)
			if refused, ok := errors.AsType[*refusal](err); ok && refused.status.GetCode() == int32(codes.FailedPrecondition) {
				tally.reject(origin{file: "run " + id}, fmt.Errorf("left out: %w", err))
			} else if err != nil {
				return err
			}
			_ = progress.Add(1)
		}
		if tally.bad == len(ids) {
			return errors.New("there is no run to export, so nothing was written")
		}
		return nil
	})
	_ = progress.Finish()
	if err != nil {
		return err
	}
	fmt.Fprintf(stderr, "Exported %s.\n", count(len(ids)-tally.bad, "run"))
	if tally.bad > 0 {
		return errIncomplete
	}
	return nil
}

// selection returns the runs to export, and the project that they are in.
func (c *Export) selection(ctx context.Context, server *server) (project string, ids []string, _ error) {
	if len(c.Runs) > 0 {
		if c.Filter != (runFilter{}) {
			return "", nil, errors.New("give either run ids or filters, and not both")
		}
		return c.Server.Project, c.Runs, nil
	}
	query := url.Values{
		"verdict": {c.Filter.request("").GetVerdict().String()}, "agent": {c.Filter.Agent}, "query": {c.Filter.Search},
		"include_forks": {strconv.FormatBool(c.Forks)},
	}
	query.Set("project", c.Server.Project)
	query.Set("page_size", "1000")
	for {
		page := &pb.ListRunsResponse{}
		if err := server.decode(ctx, call{method: http.MethodGet, path: "runs", query: query}, page); err != nil {
			return "", nil, err
		}
		for _, run := range page.GetRuns() {
			ids = append(ids, run.GetId())
		}
		if page.GetNextPageToken() == "" {
			// Oldest first, like a log.
			slices.Reverse(ids)
			return page.GetProject(), ids, nil
		}
		query.Set("project", page.GetProject())
		query.Set("page_token", page.GetNextPageToken())
	}
}

func (c *Export) copyRun(ctx context.Context, server *server, project, id string, out io.Writer) error {
	if id == "" || strings.Trim(id, "0123456789abcdefABCDEF") != "" {
		return fmt.Errorf("%q is not a run id, which is 32 hex digits; a file is named with -o", id)
	}
	reply, err := server.do(ctx, call{
		method: http.MethodGet, path: "runs/" + id + "/export", replyType: "application/jsonl",
		query: url.Values{"format": {c.Format}, "project": {project}},
	})
	if err != nil {
		return err
	}
	defer reply.Close()
	if _, err := io.Copy(out, reply); err != nil {
		return fmt.Errorf("run %s: %w", id, err)
	}
	return nil
}
