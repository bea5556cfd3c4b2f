package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"golang.org/x/sync/errgroup"

	"github.com/backstep-dev/backstep/internal/testengine"
)

func TestMain(m *testing.M) { testengine.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dsn string) *Store {
	t.Helper()
	s, err := Open(t.Context(), Options{DSN: dsn})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	must(t, s.Migrate(t.Context()))
	return s
}

func overBothProtocols(t *testing.T, test func(*testing.T, func(testing.TB) string)) {
	t.Run("native", func(t *testing.T) { test(t, testengine.DSN) })
	t.Run("http", func(t *testing.T) { test(t, testengine.HTTPDSN) })
}

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func (s *Store) setClock(now time.Time) { s.now = func() time.Time { return now } }

func (s *Store) count(t testing.TB, from string) int {
	t.Helper()
	var n uint64
	must(t, s.reader.QueryRow(t.Context(), "SELECT count() FROM "+from).Scan(&n))
	return int(n)
}

func (s *Store) exec(t testing.TB, statement string) {
	t.Helper()
	must(t, s.writer.Exec(t.Context(), statement))
}

// onEach runs a statement on each server that holds rows.
func (s *Store) onEach(t testing.TB, statement string) {
	t.Helper()
	for _, holder := range s.holders() {
		holder.exec(t, statement)
	}
}

// traceID has bytes that would break a query that held them as text.
func traceID(n int) pcommon.TraceID {
	id := pcommon.TraceID{'\\', '\'', 0xff}
	binary.BigEndian.PutUint32(id[8:], uint32(n))
	return id
}

func history(trace, messages int) string {
	texts := make([]string, messages)
	for i := range texts {
		texts[i] = fmt.Sprintf(`{"role":"user","content":"%d of %d: %s"}`, i, trace, strings.Repeat("Where is order A-1001? ", 20))
	}
	return "[" + strings.Join(texts, ",") + "]"
}

// spans returns spans of a trace, by their numbers. Number 1 is the root, and each has as many
// messages as its number, up to 40.
func spans(trace int, numbers ...int) ptrace.Traces {
	traces := ptrace.NewTraces()
	resource := traces.ResourceSpans().AppendEmpty()
	resource.Resource().Attributes().PutStr("service.name", "shop")
	scope := resource.ScopeSpans().AppendEmpty()
	scope.Scope().SetName("test")
	for _, n := range numbers {
		span := scope.Spans().AppendEmpty()
		span.SetTraceID(traceID(trace))
		span.SetSpanID(pcommon.SpanID{5: byte(n >> 16), byte(n >> 8), byte(n)})
		if n != 1 {
			span.SetParentSpanID(pcommon.SpanID{7: 1})
		}
		span.Attributes().PutStr("messages", history(trace, min(n, 40)))
	}
	return traces
}

func firstSpan(traces ptrace.Traces) ptrace.Span {
	return traces.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0)
}

func (s *Store) send(t testing.TB, traces ptrace.Traces) {
	t.Helper()
	must(t, s.Commit(t.Context(), NewSpanBatch(DefaultProject, traces)))
}

func (s *Store) readFirst(t testing.TB) *Trace {
	t.Helper()
	got, err := s.Trace(t.Context(), DefaultProject, traceID(1))
	must(t, err)
	return got
}

func TestProcessesStartingAtOnceAllComeUp(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		dsn := newDSN(t)
		var group errgroup.Group
		for i := range 5 {
			group.Go(func() error {
				s, err := Open(t.Context(), Options{DSN: dsn})
				if err != nil {
					return err
				}
				return errors.Join(s.Migrate(t.Context()), s.Commit(t.Context(), NewSpanBatch(DefaultProject, spans(1, i+1))), s.Close())
			})
		}
		must(t, group.Wait())
		if got := open(t, dsn).readFirst(t).SpanCount; got != 5 {
			t.Errorf("got %d spans", got)
		}
	})
}

func TestANewerSchemaIsRefused(t *testing.T) {
	files, err := fs.Glob(migrations, "migrations/*")
	if err != nil || len(files) != schemaVersion {
		t.Fatalf("schemaVersion is %d, and the migrations are %v (%v)", schemaVersion, files, err)
	}
	dsn := testengine.DSN(t)
	s := open(t, dsn)
	s.exec(t, "DROP TABLE "+versionTable)
	s.exec(t, "CREATE VIEW "+versionTable+" AS SELECT toInt64(99) AS version_id")
	_, err = Open(t.Context(), Options{DSN: dsn})
	for _, err := range []error{err, s.Migrate(t.Context())} {
		if err == nil || !strings.Contains(err.Error(), "schema version 99") {
			t.Errorf("got %v", err)
		}
	}
}

// goose makes its table and then writes the first row, and a process may be killed in between.
func TestAMigrationThatWasCutShortIsFinished(t *testing.T) {
	s := open(t, testengine.DSN(t))
	s.onEach(t, "TRUNCATE TABLE "+versionTable)
	s.onEach(t, "DROP TABLE pending SYNC")
	for _, n := range s.cluster.nodes {
		n.exec(t, "DROP VIEW "+n.node.database+"."+versionTable)
	}
	must(t, s.Migrate(t.Context()))
	s.send(t, spans(1, 1))
}

func TestFailuresHaveTheirKind(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		s, ctx := open(t, newDSN(t)), t.Context()
		ignore := func(driver.Rows) error { return nil }
		if err := s.query(ctx, "test", "SELECT groupArray(number) FROM numbers(1e7) SETTINGS max_memory_usage = 1e6", ignore); !errors.Is(err, ErrOutOfMemory) {
			t.Errorf("got %v", err)
		}
		err := s.write(ctx, "test", func(ctx context.Context) error {
			return s.insert(ctx, "pending (batch)", func(rows driver.Batch) error { return rows.Append(time.Time{}) })
		})
		if err == nil || errors.Is(err, ErrUnavailable) {
			t.Errorf("for a row that does not fit, got %v", err)
		}

		const damaged = "SELECT throwIf(1, 'bad marks', toInt16(246)) SETTINGS allow_custom_error_code_in_throwif = 1"
		if err := s.query(ctx, "test", damaged, ignore); !errors.Is(err, ErrDamaged) {
			t.Errorf("got %v", err)
		}
		s.guard = func(context.Context, func(context.Context) error) error { return syscall.ENOSPC }
		if err := s.query(ctx, "test", damaged, ignore); !errors.Is(err, ErrDiskFull) || errors.Is(err, ErrDamaged) {
			t.Errorf("on a full disk, got %v", err)
		}

		s.queryTime = 50 * time.Millisecond
		must(t, s.query(WithQueryTime(ctx, time.Hour), "test", "SELECT sleep(0.2)", ignore))
		err = s.query(ctx, "test", "SELECT sum(sleepEachRow(0.01)) FROM system.numbers SETTINGS max_block_size = 1", ignore)
		if !errors.Is(err, ErrTooSlow) || !errors.Is(err, ErrUnavailable) {
			t.Errorf("got %v", err)
		}
		s.awaitNoSum(t)
	})
}

func TestCheckVersion(t *testing.T) {
	for version, ok := range map[string]bool{"26.3.1.2": true, "26.10.1": true, "27.1.1": true, "26.2.9": false, "25.12.1": false, "": false} {
		if err := checkVersion(version); (err == nil) != ok {
			t.Errorf("%q: got %v", version, err)
		}
	}
}

func TestCheckProject(t *testing.T) {
	for name, ok := range map[string]bool{
		"a": true, "0-a_b": true, strings.Repeat("a", 63): true,
		strings.Repeat("a", 64): false, "": false, "-a": false, "Shop": false, "a\n": false,
	} {
		if err := CheckProject(name); (err == nil) != ok {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestTheDefaultDatabase(t *testing.T) {
	options, err := parseDSN("clickhouse://127.0.0.1:1\n")
	if err != nil || options.Auth.Database != "backstep" {
		t.Errorf("got %+v, %v", options, err)
	}
}

// hangsUp returns the address of a server that closes every connection.
func hangsUp(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestErrorsHoldNoPassword(t *testing.T) {
	check := func(dsn string, unavailable bool) {
		t.Helper()
		_, err := Open(t.Context(), Options{DSN: dsn})
		if err == nil || strings.Contains(err.Error(), "hunter") || errors.Is(err, ErrUnavailable) != unavailable {
			t.Errorf("%s: got %v", dsn, err)
		}
	}
	address := hangsUp(t)
	check("clickhouse://u:hunter2@"+address, true)
	check("http://u:hunter2@"+address, true)
	check("http://"+address+"?username=u&password=hunter%402", true)
	check("clickhouse://u:hunter/2@"+address, false)
	check("clickhouse://u:12/hunter@"+address, false)
	check("clickhouse://u:hunter%zz@"+address, false)
	for _, dsn := range []string{testengine.DSN(t), testengine.HTTPDSN(t)} {
		u, err := url.Parse(dsn)
		must(t, err)
		u.User = url.UserPassword(u.User.Username(), "hunter2")
		check(u.String(), false)
	}
}

func TestTheGuardWrapsEveryWrite(t *testing.T) {
	full := errors.New("the disk is full")
	var verdict error
	s, err := Open(t.Context(), Options{DSN: testengine.DSN(t), Guard: func(ctx context.Context, write func(context.Context) error) error {
		return errors.Join(write(ctx), verdict)
	}})
	must(t, err)
	defer s.Close()
	verdict = full
	migrating := s.Migrate(t.Context())
	verdict = nil
	must(t, s.Migrate(t.Context()))
	verdict = full
	for name, err := range map[string]error{
		"migrate": migrating,
		"commit":  s.Commit(t.Context(), NewSpanBatch(DefaultProject, spans(1, 1))),
		"settle":  s.Settle(t.Context(), []Settlement{{Timer: &Timer{}}}),
		"replay":  s.PutReplay(t.Context(), Replay{Created: noon}),
	} {
		if !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), full.Error()) {
			t.Errorf("%s: got %v", name, err)
		}
	}

	// What the guard did not vouch for may be gone, so its pieces must be written again.
	s.onEach(t, "TRUNCATE TABLE content")
	verdict = nil
	s.send(t, spans(1, 1))
	s.readFirst(t)
}

func TestReadsThatDoNotFinish(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		s := open(t, newDSN(t))
		err := s.query(t.Context(), "test", "SELECT throwIf(number = 2000000) FROM system.numbers", func(driver.Rows) error { return nil })
		if err == nil {
			t.Error("an error in mid-result was lost")
		}

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, cancel)
		endless := "SELECT sum(sleepEachRow(0.01)) FROM system.numbers SETTINGS max_block_size = 1"
		if err := s.query(ctx, "test", endless, func(driver.Rows) error { return nil }); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		s.awaitNoSum(t)
	})
}

func (s *Store) awaitNoSum(t *testing.T) {
	t.Helper()
	running := "system.processes WHERE current_database = currentDatabase() AND startsWith(query, 'SELECT sum')"
	for deadline := time.Now().Add(30 * time.Second); s.count(t, running) > 0; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the cancelled query is still running")
		}
	}
}
