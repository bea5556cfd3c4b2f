package store

import (
	"context"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// Credential is a key of a project, or a session, which has no project and expires. An empty Body revokes it.
type Credential struct {
	Hash, Project string
	Expires       time.Time
	Body          []byte
}

// PutCredential writes a credential in place of any with its hash.
func (s *Store) PutCredential(ctx context.Context, c Credential) error {
	return s.write(ctx, "write a credential", func(ctx context.Context) error {
		return s.insert(ctx, "credentials (hash, updated, project, expires, body)", func(rows driver.Batch) error {
			return rows.Append(c.Hash, s.now(), c.Project, time.Unix(max(c.Expires.Unix(), 0), 0), c.Body)
		})
	})
}

// Credential returns the body of a credential, which is empty if there is none.
func (s *Store) Credential(ctx context.Context, hash string) (body []byte, _ error) {
	err := s.query(ctx, "read a credential", "SELECT body FROM credentials FINAL WHERE hash = @hash",
		func(row driver.Rows) error { return row.Scan(&body) }, clickhouse.Named("hash", hash))
	return body, err
}

// Credentials returns the bodies of a project's keys, or with no project of all keys, newest first.
func (s *Store) Credentials(ctx context.Context, project string) (bodies [][]byte, _ error) {
	const sql = "SELECT body FROM credentials FINAL WHERE project != '' AND (project = @project OR @project = '') AND body != '' ORDER BY updated DESC"
	err := s.query(ctx, "list keys", sql, func(row driver.Rows) error {
		bodies = append(bodies, nil)
		return row.Scan(&bodies[len(bodies)-1])
	}, clickhouse.Named("project", project))
	return bodies, err
}

// Projects returns the names of up to limit projects that have runs, in order.
func (s *Store) Projects(ctx context.Context, limit int) (names []string, _ error) {
	err := s.query(ctx, "list projects", "SELECT DISTINCT project FROM runs ORDER BY project LIMIT @limit", func(row driver.Rows) error {
		names = append(names, "")
		return row.Scan(&names[len(names)-1])
	}, clickhouse.Named("limit", limit))
	return names, err
}
