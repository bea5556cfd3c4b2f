package store

import (
	"context"
	"fmt"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// Replay is the stored state of a replay. The store does not look inside Body.
type Replay struct {
	Project, ID, Status string
	// RunIDs are the runs that it forks.
	RunIDs  []string
	Created time.Time
	// Version must grow with each change: the highest is the one that is read.
	Version uint64
	Body    []byte
}

// ReplayQuery selects replays. An empty field selects all, and so an empty Project all projects.
type ReplayQuery struct {
	Project, RunID, Status string
	// Limit is 1,000 if it is not positive.
	Limit int
}

const replayColumns = "project, id, run_ids, status, created, version, body"

// PutReplay writes a version of a replay.
func (s *Store) PutReplay(ctx context.Context, r Replay) error {
	return s.write(ctx, "write a replay", func(ctx context.Context) error {
		return s.insert(ctx, "replays ("+replayColumns+")", func(rows driver.Batch) error {
			return rows.Append(r.Project, r.ID, r.RunIDs, r.Status, r.Created, r.Version, r.Body)
		})
	})
}

// Replay returns the latest version of a replay, or [ErrNotFound].
func (s *Store) Replay(ctx context.Context, project, id string) (Replay, error) {
	var c conditions
	c.add("project = @project AND id = @id", clickhouse.Named("project", cutName(project)), clickhouse.Named("id", cutName(id)))
	replays, err := s.replays(ctx, c, 1)
	if err != nil {
		return Replay{}, err
	}
	if len(replays) == 0 {
		return Replay{}, fmt.Errorf("replay %.80q: %w", id, ErrNotFound)
	}
	return replays[0], nil
}

// Replays returns the replays whose latest version matches, newest first.
func (s *Store) Replays(ctx context.Context, q ReplayQuery) ([]Replay, error) {
	var c conditions
	c.equalIfSet("project", cutName(q.Project))
	if q.RunID != "" {
		c.add("has(run_ids, @run_id)", clickhouse.Named("run_id", cutName(q.RunID)))
	}
	c.equalIfSet("status", cutName(q.Status))
	if q.Limit <= 0 {
		q.Limit = maxPageSize
	}
	return s.replays(ctx, c, q.Limit)
}

func (s *Store) replays(ctx context.Context, c conditions, limit int) ([]Replay, error) {
	sql := "SELECT " + replayColumns + " FROM replays FINAL" + c.where() + " ORDER BY created DESC, id LIMIT @limit"
	var replays []Replay
	err := s.query(ctx, "read replays", sql, func(row driver.Rows) error {
		var r Replay
		err := row.Scan(&r.Project, &r.ID, &r.RunIDs, &r.Status, &r.Created, &r.Version, &r.Body)
		replays = append(replays, r)
		return err
	}, append(c.args, clickhouse.Named("limit", limit))...)
	if err != nil {
		return nil, err
	}
	return replays, nil
}
