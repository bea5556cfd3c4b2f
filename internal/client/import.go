package client

import (
	"context"
	"errors"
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
		source.send(ctx, stdin, sender, progress)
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

// send imports one file, and reports what is wrong with it.
func (s source) send(ctx context.Context, stdin io.Reader, sender *sender, progress io.Writer) {
	tally := sender.tally
	if s.skip != "" {
		tally.skip(s.name, s.skip)
		return
	}
	content, err := s.open(ctx, stdin)
	if err != nil {
		tally.reject(origin{file: s.name}, err)
		return
	}
	defer content.Close()

	// A folder may hold other programs' files, so faults wait until one record shows that a file is ours.
	const maxDoubts = 1000
	var doubts []importer.Record
	isOurs := !s.inFolder
	for record := range importer.Read(io.TeeReader(content, progress)) {
		if ctx.Err() != nil {
			return
		}
		if !isOurs && (errors.Is(record.Err, importer.ErrForeignRecord) || errors.Is(record.Err, importer.ErrForeignFile) || errors.Is(record.Err, importer.ErrEmpty)) {
			if doubts = append(doubts, record); len(doubts) == maxDoubts || errors.Is(record.Err, importer.ErrForeignFile) {
				break
			}
			continue
		}
		isOurs = true
		for _, record := range append(doubts, record) {
			from := origin{s.name, record.Line}
			switch {
			case record.Err != nil:
				tally.reject(from, record.Err)
			case record.Note != "":
				tally.say(from, "note: "+record.Note)
			default:
				sender.add(ctx, from, record.Request)
			}
		}
		doubts = nil
	}
	switch {
	case isOurs:
		tally.files++
	case errors.Is(doubts[0].Err, importer.ErrForeignFile):
		tally.skip(s.name, importer.ErrForeignFile.Error())
	default:
		tally.skip(s.name, doubts[0].Err.Error())
	}
}
