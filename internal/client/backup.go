package client

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"

	"github.com/backstep-dev/backstep/internal/store"
)

const backupType = "application/zstd"

var errAllProjects = errors.New("a backup holds every project, so leave out --project and unset BACKSTEP_PROJECT")

// Backup is the command that writes a backup.
type Backup struct {
	File   string      `arg:"" help:"The file to write, such as backstep.tar.zst, or - for standard output."`
	Server serverFlags `embed:""`
}

// Run gives the file its name only once all of it has been checked.
func (c *Backup) Run(ctx context.Context) error {
	switch {
	case c.Server.Project != "":
		return errAllProjects
	case strings.EqualFold(filepath.Ext(c.File), ".gz"):
		return errors.New("a backup is compressed with zstd and not gzip; end its name in .tar.zst")
	case c.File == "-" && isTerminal(os.Stdout):
		return errors.New("a backup is not text; name a file, or send standard output elsewhere")
	}
	server, err := c.Server.connect()
	if err != nil {
		return err
	}
	progress := newProgress(os.Stderr, "Backing up", 0, progressbar.OptionShowBytes(true))
	saved := &countingWriter{}
	err = writeWhole(c.File, os.Stdout, func(out io.Writer) error {
		reply, err := server.do(ctx, call{method: http.MethodGet, path: "backup", replyType: backupType})
		if err != nil {
			return err
		}
		defer reply.Close()
		saved.out = out
		err = store.CheckBackup(bufio.NewReaderSize(io.TeeReader(reply, io.MultiWriter(saved, progress)), 1<<20))
		if err != nil && saved.err == nil {
			return fmt.Errorf("%w; the server's log may have the cause", err)
		}
		return saved.err
	})
	_ = progress.Finish()
	if err == nil {
		fmt.Fprintf(os.Stderr, "Wrote a backup of %s.\n", humanize.IBytes(saved.bytes))
	}
	return finish(ctx, err)
}

// countingWriter keeps its error, to tell a full disk from a bad download.
type countingWriter struct {
	out   io.Writer
	bytes uint64
	err   error
}

func (w *countingWriter) Write(data []byte) (n int, _ error) {
	w.bytes += uint64(len(data))
	if w.err == nil {
		n, w.err = w.out.Write(data)
	}
	return n, w.err
}

// Restore is the command that restores a backup.
type Restore struct {
	File   string      `arg:"" help:"The backup, or - for standard input."`
	Server serverFlags `embed:""`
}

// Run adds the backup to what the server holds.
func (c *Restore) Run(ctx context.Context) error {
	if c.Server.Project != "" {
		return errAllProjects
	}
	server, err := c.Server.connectPatiently()
	if err != nil {
		return err
	}
	file, size, err := openBackup(c.File)
	if err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	defer file.Close()
	progress := newProgress(os.Stderr, "Restoring", size, progressbar.OptionShowBytes(true))
	server.client.Transport = &streamed{RoundTripper: server.client.Transport, body: io.TeeReader(file, progress), size: size}
	reply, err := server.do(ctx, call{
		method: http.MethodPost, path: "restore", replyType: "application/json", once: true,
		header: http.Header{"Content-Type": {backupType}, "Expect": {"100-continue"}},
	})
	_ = progress.Finish()
	if err != nil {
		if !refusedForGood(err) {
			err = fmt.Errorf("%w; it is safe to restore again", err)
		}
		return finish(ctx, err)
	}
	defer reply.Close()
	var restored store.Restored
	if err := json.NewDecoder(reply).Decode(&restored); err != nil {
		return fmt.Errorf("reading the server's reply: %w", err)
	}
	fmt.Println("Restored the backup, beside what the server already held.")
	for _, name := range restored.DeletedProjects {
		fmt.Printf("Left out the project %s, which was deleted after the backup was made.\n", printable(name))
	}
	for _, name := range restored.KeptDatasets {
		fmt.Printf("Kept the server's dataset %s, which differs from the backup's.\n", printable(name))
	}
	for _, name := range restored.KeptExperiments {
		fmt.Printf("Kept the server's experiment %s, which differs from the backup's.\n", printable(name))
	}
	return nil
}

// openBackup checks a file before any of it is sent. A pipe is left to the server, and has the size -1.
func openBackup(path string) (file *os.File, size int64, err error) {
	if path == "-" {
		return os.Stdin, -1, nil
	}
	if file, err = os.Open(path); err != nil { //nolint:gosec // The user named it.
		return nil, 0, withoutPath(err)
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = errors.New("it is a folder; give the file that `backstep backup` wrote")
	case !info.Mode().IsRegular():
		return file, -1, nil
	default:
		if err = store.CheckBackup(bufio.NewReader(io.NewSectionReader(file, 0, info.Size()))); err == nil {
			return file, info.Size(), nil
		}
	}
	return nil, 0, errors.Join(err, file.Close())
}

// streamed gives a request a body that is too large to hold in a [call].
type streamed struct {
	http.RoundTripper
	body io.Reader
	size int64
}

func (s *streamed) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Body, request.GetBody, request.ContentLength = io.NopCloser(s.body), nil, s.size
	return s.RoundTripper.RoundTrip(request)
}
