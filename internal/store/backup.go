package store

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// backupRank orders the tables, with 0 for any other. Writers fill them from the highest rank to the
// lowest, so a backup that reads them from the lowest finds whatever a row relies on. Pending comes
// after runs because it is cleared only once a run's labels are written. A restore goes backwards.
var backupRank = map[string]int{"runs": -2, "pending": -1, "spans": 1, "logs": 1, "content": 2, "tombstones": 3}

func inBackupOrder(tables []table) []table {
	return slices.SortedStableFunc(slices.Values(tables), func(a, b table) int { return cmp.Compare(backupRank[a.Name], backupRank[b.Name]) })
}

// Backup streams all that was committed before the call and is not deleted, while writes go on. Sweeps
// wait for it. After an error, what it wrote does not pass [CheckBackup].
func (s *Store) Backup(ctx context.Context, out io.Writer) error {
	tables, err := s.tables(ctx)
	if err != nil {
		return err
	}
	tables = inBackupOrder(tables)
	archive, err := newArchiveWriter(out, manifest{Format: backupFormat, Schema: schemaVersion, Created: s.now().UTC(), Tables: tables})
	if err != nil {
		return err
	}
	if err := s.upkeep.lock(ctx); err != nil {
		return err
	}
	defer s.upkeep.mu.Unlock()
	for _, t := range tables {
		if err := s.backUp(ctx, t, archive); err != nil {
			return err
		}
	}
	return archive.finish()
}

func (s *Store) backUp(ctx context.Context, t table, archive *archiveWriter) error {
	sql := "SELECT formatRowNoNewline('RowBinary', " + t.columnNames() + ") FROM " + t.Name
	// An earlier version of a record may hold something that was removed from it since.
	if !t.has("trace_id") && strings.Contains(t.engine, "Replacing") {
		sql += " FINAL"
	}
	if deleted := deletedRows(t, always); deleted != "" {
		sql += " WHERE NOT (" + deleted + ")"
	}
	// One thread reads part after part, so that a chunk has rows of few days. Small blocks bound the memory.
	sql += " SETTINGS max_threads = 1, max_block_size = 1024, preferred_block_size_bytes = 1000000, max_execution_time = 0"
	var chunk []byte
	var encoded string
	err := s.survey(ctx, "back up "+t.Name, sql, func(row driver.Rows) error {
		if err := row.Scan(&encoded); err != nil {
			return err
		}
		if chunk = append(chunk, encoded...); len(chunk) < chunkBytes {
			return nil
		}
		full := chunk
		chunk = chunk[:0]
		return archive.chunk(t.Name, full)
	})
	if err != nil || len(chunk) == 0 {
		return err
	}
	return archive.chunk(t.Name, chunk)
}
