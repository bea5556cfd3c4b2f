package textsql

import (
	"context"
	"database/sql"
	_ "embed" // for shop.sql
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	_ "modernc.org/sqlite" // the driver

	"github.com/backstep-dev/backstep/sdk"
)

const (
	maxRows      = 50
	queryTimeout = 10 * time.Second
)

//go:embed shop.sql
var shopSQL string

var (
	// oneSelect is strict: it also refuses a semicolon inside a string.
	oneSelect = regexp.MustCompile(`(?i)^\s*(select|with)\b[^;]*;?\s*$`)
	// driverNoise is what the driver puts around SQLite's own message.
	driverNoise = regexp.MustCompile(`^SQL logic error: | \(\d+\)$`)
)

// database is a small shop's data, in memory and read-only.
type database struct{ pool *sql.DB }

func openDatabase(ctx context.Context) (*database, error) {
	pool, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, fmt.Errorf("open the database: %w", err)
	}
	// Each connection to ":memory:" would be a database of its own.
	pool.SetMaxOpenConns(1)
	if _, err := pool.ExecContext(ctx, shopSQL); err != nil {
		return nil, errors.Join(fmt.Errorf("fill the database: %w", err), pool.Close())
	}
	return &database{pool}, nil
}

func (d *database) close() { _ = d.pool.Close() }

func (d *database) schema(ctx context.Context) (json.RawMessage, error) {
	return d.query(ctx, "SELECT sql FROM sqlite_schema WHERE type = 'table' ORDER BY name")
}

// check is the critic. It has SQLite compile the query without running it.
func (d *database) check(ctx context.Context, query string) error {
	if !oneSelect.MatchString(query) {
		return errors.New("only a single SELECT is allowed")
	}
	if _, err := d.pool.ExecContext(ctx, "EXPLAIN "+query); err != nil {
		return errors.New(strings.TrimSpace(driverNoise.ReplaceAllString(err.Error(), "")))
	}
	return nil
}

type table struct {
	Columns []string `json:"columns"`
	Rows    [][]any  `json:"rows"`
	// More is set when rows past maxRows were left out.
	More bool `json:"more,omitempty"`
}

func (d *database) query(ctx context.Context, query string) (json.RawMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := d.pool.QueryContext(ctx, query)
	if err != nil {
		return nil, sdk.ErrorRecoverable.Wrap(err)
	}
	defer func() { _ = rows.Close() }()

	result := table{Rows: [][]any{}}
	if result.Columns, err = rows.Columns(); err != nil {
		return nil, err
	}
	for rows.Next() {
		if result.More = len(result.Rows) == maxRows; result.More {
			break
		}
		row, targets := make([]any, len(result.Columns)), make([]any, len(result.Columns))
		for i := range row {
			targets[i] = &row[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		result.Rows = append(result.Rows, row)
	}
	if err := rows.Err(); err != nil {
		return nil, sdk.ErrorRecoverable.Wrap(err)
	}
	return json.Marshal(result)
}
