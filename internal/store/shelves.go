package store

import (
	"context"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// Shelf is a kind of small record that a project keeps by name.
type Shelf string

// The shelves.
const (
	Views         Shelf = "view"
	AlertEpisodes Shelf = "alert_episode"
)

// Shelve writes a record in place of any with its name. An empty body deletes it.
func (s *Store) Shelve(ctx context.Context, shelf Shelf, project, name string, body []byte) error {
	return s.write(ctx, "write a "+string(shelf), func(ctx context.Context) error {
		return s.insert(ctx, "shelves (shelf, project, name, updated, body)", func(rows driver.Batch) error {
			return rows.Append(string(shelf), project, name, s.now(), body)
		})
	})
}

// Shelved returns up to limit of a project's records, from the last name backwards.
func (s *Store) Shelved(ctx context.Context, shelf Shelf, project string, limit int) ([][]byte, error) {
	var bodies [][]byte
	const sql = "SELECT body FROM shelves FINAL WHERE shelf = @shelf AND project = @project AND body != '' ORDER BY name DESC LIMIT @limit"
	err := s.query(ctx, "read each "+string(shelf), sql, func(row driver.Rows) error {
		bodies = append(bodies, nil)
		return row.Scan(&bodies[len(bodies)-1])
	}, clickhouse.Named("shelf", string(shelf)), clickhouse.Named("project", project), clickhouse.Named("limit", limit))
	return bodies, err
}
