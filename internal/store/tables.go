package store

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// table is one of Backstep's tables. Backup, deletion and expiry go by its columns, so they cover a
// new table without being told of it.
type table struct {
	Name    string   `json:"name"`
	Columns []column `json:"columns"`
	// engine is its full definition, with its settings.
	engine string
}

// column is a column that an insert can give.
type column struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

func (t table) has(name string) bool {
	return slices.ContainsFunc(t.Columns, func(c column) bool { return c.Name == name })
}

func (t table) columnNames() string {
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = "`" + c.Name + "`"
	}
	return strings.Join(names, ", ")
}

// ofRuns reports whether each row belongs to one trace. The settler alone clears pending, which holds only ids.
func (t table) ofRuns() bool { return t.has("trace_id") && t.Name != "pending" }

// ofProjects reports whether a row is deleted with its project.
func (t table) ofProjects() bool {
	return t.has("project") && !slices.Contains([]string{"tombstones", "credentials", "audit_log", "pending"}, t.Name)
}

var createTable = regexp.MustCompile(`(?im)^CREATE TABLE (?:IF NOT EXISTS )?(\w+)`)

// tables returns those that the migrations make, apart from restoring. The database may hold others'
// tables too, which are never touched.
func (s *Store) tables(ctx context.Context) ([]table, error) {
	files, err := fs.Glob(migrations, "migrations/*.sql")
	if err != nil {
		return nil, err
	}
	ours := map[string]bool{}
	for _, file := range files {
		text, err := migrations.ReadFile(file)
		if err != nil {
			return nil, err
		}
		for _, match := range createTable.FindAllSubmatch(text, -1) {
			ours[string(match[1])] = string(match[1]) != "restoring"
		}
	}
	const sql = `
		SELECT c.table, t.engine_full, c.name, c.type
		FROM (SELECT table, name, type, position FROM system.columns WHERE database = currentDatabase() AND default_kind IN ('', 'DEFAULT')) AS c
		JOIN (SELECT name, engine_full FROM system.tables WHERE database = currentDatabase()) AS t ON c.table = t.name
		ORDER BY c.table, c.position`
	var tables []table
	err = s.holders()[0].survey(ctx, "list the tables", sql, func(row driver.Rows) error {
		var t table
		var c column
		if err := row.Scan(&t.Name, &t.engine, &c.Name, &c.Type); err != nil || !ours[t.Name] {
			return err
		}
		if len(tables) == 0 || tables[len(tables)-1].Name != t.Name {
			tables = append(tables, t)
		}
		last := &tables[len(tables)-1]
		last.Columns = append(last.Columns, c)
		return nil
	})
	return tables, err
}

// survey is [Store.query] for upkeep, which may read whole tables and is free of the limits on pages.
func (s *Store) survey(ctx context.Context, operation, sql string, scan func(driver.Rows) error) error {
	surveying, cancel := context.WithCancel(ctx)
	defer cancel()
	rows, err := s.writer.Query(surveying, s.scoped(sql))
	if err != nil {
		return s.failure(ctx, operation, err)
	}
	for err == nil && rows.Next() {
		err = scan(rows)
	}
	if err != nil {
		cancel() // or Close would read the rest
		_ = rows.Close()
		return fmt.Errorf("%s: %w", operation, err)
	}
	defer rows.Close()
	return s.failure(ctx, operation, cmp.Or(rows.Err(), ctx.Err()))
}

// texts returns the one column of a query.
func (s *Store) texts(ctx context.Context, operation, sql string) ([]string, error) {
	var all []string
	err := s.survey(ctx, operation, sql, func(row driver.Rows) error {
		all = append(all, "")
		return row.Scan(&all[len(all)-1])
	})
	return all, err
}

// holds reports whether a table has a row that meets a condition.
func (s *Store) holds(ctx context.Context, table, where string) (bool, error) {
	found, err := s.texts(ctx, "look in "+table, "SELECT '' FROM "+table+" WHERE "+where+" LIMIT 1")
	return len(found) > 0, err
}

// change runs a statement that writes.
func (s *Store) change(ctx context.Context, operation, sql string) error {
	return s.write(ctx, operation, func(ctx context.Context) error { return s.writer.Exec(ctx, s.scoped(sql)) })
}

// mask hides rows at once, and leaves their bytes to the next sweep. ClickHouse keeps the
// condition on its disk, so that must hold nothing private.
func (s *Store) mask(ctx context.Context, table, where string) error {
	return s.onHolders(func(s *Store) error {
		if found, err := s.holds(ctx, table, where); err != nil || !found {
			return err
		}
		return s.change(ctx, "delete from "+table, "DELETE FROM "+table+" WHERE "+where+" SETTINGS lightweight_deletes_sync = 2")
	})
}

var quoting = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// quoted writes text as a literal, for conditions that are put together and passed around as text.
func quoted(text string) string { return "'" + quoting.Replace(text) + "'" }
