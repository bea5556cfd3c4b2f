package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/backstep-dev/backstep/internal/store"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// stallTime ends a backup or a restore whose client has stopped, since sweeps wait for them.
const stallTime = 2 * time.Minute

// serveBackup serves all that the store holds.
func (s *Server) serveBackup(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := s.data.untilShutdown(r.Context())
	defer cancel()
	control := http.NewResponseController(w)
	// The server's limit on reading a request would otherwise cancel it.
	_ = control.SetReadDeadline(time.Time{})
	serveStream(w, func(out io.Writer) error {
		w.Header().Set("Content-Type", "application/zstd")
		w.Header().Set("Content-Disposition", `attachment; filename="backstep.tar.zst"`)
		w.Header().Set("Cache-Control", "no-store")
		download := &download{Writer: out, control: control}
		err := s.data.Store.Backup(ctx, download)
		if err == nil || download.broken {
			return err
		}
		return s.data.storeError(err)
	})
}

// serveRestore takes what serveBackup served, and replies with what it left out, in JSON.
func (s *Server) serveRestore(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := s.data.untilShutdown(r.Context())
	defer cancel()
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Time{})
	serveStream(w, func(out io.Writer) error {
		restored, err := s.data.restore(ctx, upload{r.Body, control})
		if errors.Is(err, store.ErrBadBackup) {
			return invalid("%v; nothing was restored", err)
		} else if err != nil {
			return s.data.storeError(err)
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(out).Encode(restored)
	})
}

func (s *dataService) untilShutdown(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.replays.jobs.working, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (s *dataService) restore(ctx context.Context, backup io.Reader) (store.Restored, error) {
	release := func() {}
	defer func() { release() }()
	restored, err := s.Store.Restore(ctx, backup, func() { release = s.exclusively(true) })
	if err == nil {
		err = s.OnRestore(ctx)
	}
	if err != nil {
		return restored, err
	}
	deleted, err := s.Store.DeletedWithCopies(ctx)
	if err != nil {
		return restored, err
	}
	for project, runs := range deleted {
		found, copies, err := s.find(ctx, &store.Selection{Project: project, Runs: runs, Copies: true})
		if err == nil && found.Stored > 0 {
			err = s.Store.Delete(ctx, found)
		}
		if err == nil {
			err = copies.erase(ctx, s.Store)
		}
		if err != nil {
			return restored, err
		}
	}
	return restored, s.replays.failRestored(ctx)
}

// failRestored ends the replays that were running when the backup was made.
func (s *replayService) failRestored(ctx context.Context) error {
	running, err := s.Store.Replays(ctx, store.ReplayQuery{Status: pb.ReplayStatus_REPLAY_STATUS_RUNNING.String()})
	if err != nil {
		return err
	}
	for _, stored := range running {
		if s.jobs.find(stored.Project, stored.ID) != nil {
			continue
		}
		// One of this server's own may have ended since the list was read.
		record, err := s.GetReplay(ctx, &pb.GetReplayRequest{Id: stored.ID, Project: stored.Project})
		if err != nil {
			return err
		}
		if record.GetStatus() != pb.ReplayStatus_REPLAY_STATUS_RUNNING {
			continue
		}
		record.Status, record.EndTime, record.Error = pb.ReplayStatus_REPLAY_STATUS_FAILED, timestamppb.Now(), "this replay was running when the backup was made; start it again"
		if record.GetProgress() != nil {
			record.Progress.Activity = ""
		}
		if err := s.save(ctx, record); err != nil {
			return err
		}
	}
	return nil
}

// download sends each write at once, and gives it stallTime.
type download struct {
	io.Writer
	control *http.ResponseController
	broken  bool
}

func (d *download) Write(data []byte) (int, error) {
	_ = d.control.SetWriteDeadline(time.Now().Add(stallTime))
	n, err := d.Writer.Write(data)
	_ = d.control.Flush()
	_ = d.control.SetWriteDeadline(time.Time{})
	d.broken = err != nil
	return n, err
}

// upload gives each read stallTime.
type upload struct {
	io.Reader
	control *http.ResponseController
}

func (u upload) Read(data []byte) (int, error) {
	_ = u.control.SetReadDeadline(time.Now().Add(stallTime))
	defer u.control.SetReadDeadline(time.Time{}) //nolint:errcheck // Then the server's own limit holds.
	return u.Reader.Read(data)
}
