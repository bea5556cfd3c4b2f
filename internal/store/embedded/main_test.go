package embedded

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"go.uber.org/goleak"
)

// parentVariable turns the test binary into a server on the folder that it names.
const parentVariable = "EMBEDDED_TEST_PARENT"

func TestMain(m *testing.M) {
	if dir := os.Getenv(parentVariable); dir != "" {
		if err := runParent(dir); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

// runParent prints the engine's pid and DSN. On Ctrl-C it drains, which needs that same engine.
func runParent(dir string) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	e, err := Start(interrupted, Options{Dir: dir, Library: testLibrary})
	if err != nil {
		return err
	}
	defer e.Close()
	p := e.process()
	fmt.Println(p.cmd.Process.Pid, e.DSN())
	<-interrupted.Done()
	return p.checkWrites(context.Background())
}

var testLibrary = os.Getenv("BACKSTEP_ENGINE")

func (e *Engine) process() *process {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.current
}

func start(t testing.TB, o Options) *Engine {
	t.Helper()
	o.Dir = cmp.Or(o.Dir, t.TempDir())
	o.Library = testLibrary
	o.Logger = cmp.Or(o.Logger, slog.New(slog.NewTextHandler(t.Output(), nil)))
	e, err := Start(t.Context(), o)
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

func connect(t testing.TB, dsn string) clickhouse.Conn {
	t.Helper()
	options, err := clickhouse.ParseDSN(dsn)
	must(t, err)
	conn, err := clickhouse.Open(options)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func execute(t testing.TB, conn clickhouse.Conn, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if err := conn.Exec(t.Context(), statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

func value[T any](t testing.TB, conn clickhouse.Conn, query string) (v T) {
	t.Helper()
	if err := conn.QueryRow(t.Context(), query).Scan(&v); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return v
}

// storeRows and wantRows bracket something that the data must survive.
func storeRows(t *testing.T, dsn string) {
	t.Helper()
	execute(t, connect(t, dsn), "CREATE DATABASE d",
		"CREATE TABLE d.t (n UInt64) ENGINE = MergeTree ORDER BY n",
		"INSERT INTO d.t SELECT number FROM numbers(1000)")
}

func wantRows(t *testing.T, dsn string) {
	t.Helper()
	if got := value[uint64](t, connect(t, dsn), "SELECT sum(n) FROM d.t"); got != 499500 {
		t.Errorf("the stored rows add up to %d, want 499500", got)
	}
}

func awaitRestart(t *testing.T, e *Engine, old *process) {
	t.Helper()
	eventually(t, "a restart", func() bool { p := e.process(); return p != old && p.alive() })
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}
