package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/internal/testengine"
)

func (s *Store) restore(t *testing.T, backup []byte) {
	t.Helper()
	_, err := s.Restore(t.Context(), bytes.NewReader(backup), func() {})
	must(t, err)
}

// The tables come from ClickHouse, and their rows are random, so a new table or column is tested too.
func TestEveryTableIsBackedUpAndAProjectIsDeletedFromEach(t *testing.T) {
	t.Parallel()
	source, target := open(t, testengine.HTTPDSN(t)), open(t, testengine.DSN(t))
	names, err := source.texts(t.Context(), "list", "SELECT name FROM system.tables WHERE database = currentDatabase() AND name NOT IN ('restoring', 'schema_versions')")
	must(t, err)
	for _, name := range names {
		source.exec(t, "INSERT INTO "+name+randomRows(t, source, name))
	}
	target.exec(t, "CREATE TABLE theirs (project String, trace_id FixedString(16)) ENGINE = MergeTree ORDER BY project AS SELECT 'shop', randomFixedString(16)")
	var backup bytes.Buffer
	must(t, source.Backup(t.Context(), &backup))
	for range 2 {
		target.restore(t, backup.Bytes())
	}
	for _, name := range names {
		sql := "SELECT hex(formatRowNoNewline('RowBinary', *)) FROM " + name + " FINAL ORDER BY 1"
		want, err := source.texts(t.Context(), "read", sql)
		must(t, err)
		got, err := target.texts(t.Context(), "read", sql)
		must(t, err)
		// A restore adds to pending, and a repeat doubles its signs.
		if len(want) == 0 || name != "pending" && !slices.Equal(got, want) || len(got) < len(want) {
			t.Errorf("%s has %d rows that are not the %d of the source", name, len(got), len(want))
		}
	}

	must(t, target.DeleteProject(t.Context(), "shop"))
	must(t, target.Sweep(t.Context(), Retention{}, time.Hour))
	for _, name := range append(names, "theirs", "restoring") {
		kept := slices.Contains([]string{"tombstones", "pending", "judge_calls", "credentials", "audit_log", "theirs"}, name)
		if rows := target.count(t, name+" SETTINGS apply_deleted_mask = 0"); rows > 0 != kept {
			t.Errorf("after the project's deletion, %s has %d rows", name, rows)
		}
	}
}

// randomRows completes an insert of three rows of the project shop.
func randomRows(t *testing.T, s *Store, name string) string {
	columns, err := s.texts(t.Context(), "list", "SELECT concat(name, ' ', type) FROM system.columns WHERE database = currentDatabase() AND table = '"+name+"' AND default_kind != 'MATERIALIZED' ORDER BY position")
	must(t, err)
	return " SELECT * REPLACE ('shop' AS project) FROM generateRandom(" + quoted(strings.Join(columns, ", ")) + ", 1) LIMIT 3"
}

// writerFunc lets a test act in the middle of a backup.
type writerFunc func([]byte)

func (w writerFunc) Write(data []byte) (int, error) {
	w(data)
	return len(data), nil
}

func TestABackupIsConsistentWhileTracesGrow(t *testing.T) {
	t.Parallel()
	source, target := open(t, testengine.DSN(t)), open(t, testengine.HTTPDSN(t))
	source.setClock(noon)
	source.send(t, spans(1, 1))
	source.send(t, spans(2, 1))
	source.onEach(t, "TRUNCATE TABLE pending")
	finished := func(s *Summary) { s.Version = 3 << regradeBits }
	source.put(t, summary(1, finished), summary(2, finished))
	// Random rows make the backup write, and so the trace grow, after runs and pending have been read.
	source.exec(t, fmt.Sprintf("INSERT INTO shelves (name, body) SELECT toString(number), randomString(%d) FROM numbers(3)", chunkBytes/2))
	var backup bytes.Buffer
	grown := 1
	must(t, source.Backup(t.Context(), io.MultiWriter(&backup, writerFunc(func([]byte) {
		if backup.Len() > grown*chunkBytes/4 {
			grown++
			source.send(t, spans(1, grown))
		}
	}))))
	target.restore(t, backup.Bytes())
	if due := target.dueAfter(t, 0, 1); due[0].ID != traceID(1) || target.readFirst(t).SpanCount < 2 {
		t.Errorf("the trace that grew has %d spans, and %v is due", target.readFirst(t).SpanCount, due)
	}
	target.wantRows(t, map[string]int{"shelves": 3})
}

func TestABackupThatDoesNotFitIsRefused(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	labels := []table{{Name: "labels", Columns: []column{{"note", "String"}}}}
	refused := func(cause string, m manifest, fill func(*archiveWriter)) {
		t.Helper()
		var file bytes.Buffer
		archive, err := newArchiveWriter(&file, m)
		must(t, err)
		fill(archive)
		must(t, archive.finish())
		if _, err := s.Restore(t.Context(), &file, func() { t.Error("rows were about to be added") }); !errors.Is(err, ErrBadBackup) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	nothing := func(*archiveWriter) {}
	refused("a newer Backstep", manifest{Format: backupFormat + 1}, nothing)
	refused("a newer Backstep", manifest{Format: backupFormat, Schema: schemaVersion + 1}, nothing)
	refused(`the table "system.users"`, manifest{Format: backupFormat, Tables: []table{{Name: "system.users"}}}, nothing)
	refused(`the type "UInt8"`, manifest{Format: backupFormat, Tables: []table{{Name: "labels", Columns: []column{{"note", "UInt8"}}}}}, nothing)
	refused("lacks the table", manifest{Format: backupFormat, Tables: labels}, func(w *archiveWriter) { must(t, w.chunk("runs", nil)) })
	refused("out of place", manifest{Format: backupFormat, Tables: labels}, func(w *archiveWriter) {
		must(t, w.chunk("labels", []byte("\x01a")))
		w.entries++
	})
	s.wantRows(t, map[string]int{"labels": 0, "restoring": 0})
}
