package client

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/schollz/progressbar/v3"

	"github.com/backstep-dev/backstep/internal/importer"
)

// Import is the command that sends files to a server.
type Import struct {
	Files []string `arg:"" name:"file" help:"Files or folders of spans, transcripts or step logs, or - for standard input."`

	Server serverFlags `embed:""`
}

// Run exits with 1 if some records were bad.
func (c *Import) Run(ctx context.Context) error {
	return finish(ctx, c.run(ctx, os.Stdin, os.Stdout, os.Stderr))
}

func (c *Import) run(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) error {
	sources, size, err := findSources(c.Files)
	if err != nil {
		return err
	}
	server, err := c.Server.connect()
	if err != nil {
		return err
	}
	defer server.client.CloseIdleConnections()
	tally := newTally(stderr)
	sender, ctx := newSender(ctx, server, c.Server.Project, tally)
	if err := sender.check(ctx); err != nil {
		return err
	}
	progress := newProgress(stderr, "Importing", size, progressbar.OptionShowBytes(true))
	for _, source := range sources {
		if ctx.Err() != nil {
			break
		}
		source.read(ctx, stdin, tally, progress, importer.Read, func(from origin, record importer.Record) {
			if record.Err != nil {
				tally.reject(from, record.Err)
			} else {
				sender.add(ctx, from, record.Request)
			}
		})
	}
	err = sender.close(ctx)
	_ = progress.Finish()
	fmt.Fprintln(stdout, tally.summary())
	switch {
	case err != nil:
		return fmt.Errorf("the import stopped early, and running it again repeats nothing: %w", err)
	case tally.bad > 0 || tally.files == 0:
		return errIncomplete
	}
	return nil
}
