package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/backstep-dev/backstep/internal/importer"
)

const stdinName = "(standard input)"

// source is a file to import or to grade.
type source struct {
	name              string
	isStdin, inFolder bool
	// skip says why something in a folder is passed over.
	skip string
}

// findSources lists the files that the arguments name, those of a folder in the order of their
// paths. Their size is 0 if some of it is unknown.
func findSources(arguments []string) (sources []source, size int64, _ error) {
	sizeKnown := true
	for _, argument := range arguments {
		if argument == "-" {
			sources, sizeKnown = append(sources, source{name: stdinName, isStdin: true}), false
			continue
		}
		info, err := os.Stat(argument)
		if err != nil {
			return nil, 0, fmt.Errorf("%s: %w", argument, withoutPath(err))
		}
		if !info.IsDir() {
			sources, size = append(sources, source{name: argument}), size+info.Size()
			sizeKnown = sizeKnown && info.Mode().IsRegular()
			continue
		}
		// The separator makes the walk enter a folder that the argument links to.
		root := argument + string(filepath.Separator)
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			found := source{name: path, inFolder: true}
			switch info, statErr := os.Stat(path); {
			case err != nil || statErr != nil:
				// Reading it reports the cause.
			case path != root && strings.HasPrefix(entry.Name(), "."):
				found.skip = "it is hidden"
			case entry.IsDir():
				return nil
			case info.IsDir():
				found.skip = "it is a link to a folder"
			case !info.Mode().IsRegular():
				found.skip = "it is not a regular file"
			default:
				size += info.Size()
			}
			if sources = append(sources, found); entry != nil && entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		})
	}
	if !sizeKnown {
		size = 0
	}
	return sources, size, nil
}

func withoutPath(err error) error {
	if failure, named := errors.AsType[*fs.PathError](err); named {
		return failure.Err
	}
	return err
}

func (s source) open(ctx context.Context, stdin io.Reader) (io.ReadCloser, error) {
	if !s.isStdin {
		file, err := os.Open(s.name)
		return file, withoutPath(err)
	}
	// Nothing interrupts a read of standard input, so it is read apart and can be left behind.
	reader, writer := io.Pipe()
	go func() {
		defer context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })()
		_, err := io.Copy(writer, stdin)
		writer.CloseWithError(err)
	}()
	return reader, nil
}

// read gives take each record of a file, good or bad. It tells the tally of notes, and of a file that it skips.
func (s source) read(
	ctx context.Context, stdin io.Reader, tally *tally, progress io.Writer,
	records func(io.Reader) iter.Seq[importer.Record], take func(origin, importer.Record),
) {
	if s.skip != "" {
		tally.skip(s.name, s.skip)
		return
	}
	content, err := s.open(ctx, stdin)
	if err != nil {
		take(origin{file: s.name}, importer.Record{Err: err})
		return
	}
	defer content.Close()

	// A folder may hold other programs' files, so faults wait until one record shows that a file is ours.
	const maxDoubts = 1000
	var doubts []importer.Record
	isOurs := !s.inFolder
	for record := range records(io.TeeReader(content, lenient{progress})) {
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
			if from := (origin{s.name, record.Line}); record.Note != "" {
				tally.say(from, "note: "+record.Note)
			} else {
				take(from, record)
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

// lenient keeps a bar, which refuses to pass its total, from failing the read of a file that has grown.
type lenient struct{ io.Writer }

func (l lenient) Write(p []byte) (int, error) {
	_, _ = l.Writer.Write(p)
	return len(p), nil
}
