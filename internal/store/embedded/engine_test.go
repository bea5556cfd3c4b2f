package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestRunningEngine(t *testing.T) {
	t.Parallel()
	e := start(t, Options{MaxMemory: 1 << 30})
	conn := connect(t, e.DSN())
	storeRows(t, e.DSN())
	first := e.process()
	unharmed := func(t *testing.T) {
		t.Helper()
		wantRows(t, e.DSN())
		wantRows(t, e.HTTPDSN())
		must(t, first.checkWrites(t.Context()))
	}

	t.Run("serves both protocols", unharmed)

	t.Run("refuses other logins", func(t *testing.T) {
		for _, dsn := range []string{e.DSN(), e.HTTPDSN()} {
			for login, want := range map[*url.Userinfo]string{
				url.User("default"):             "session count 1",
				url.User(user):                  "Authentication failed",
				url.UserPassword(user, "wrong"): "Authentication failed",
			} {
				u, err := url.Parse(dsn)
				must(t, err)
				u.User = login
				wantError(t, connect(t, u.String()).Exec(t.Context(), "SELECT 1"), want)
			}
		}
		unharmed(t)
	})

	t.Run("survives dropped connections", func(t *testing.T) {
		for _, port := range []int{e.ports.native, e.ports.http} {
			for _, sent := range []string{"", "\x00\x05Cl", "POST / HTTP/1.1\r\nHost: local"} {
				c, err := net.Dial("tcp", address(port))
				must(t, err)
				_, err = c.Write([]byte(sent))
				must(t, errors.Join(err, c.(*net.TCPConn).SetLinger(0), c.Close()))
			}
		}
		for _, dsn := range []string{e.DSN(), e.HTTPDSN()} {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			if connect(t, dsn).Exec(ctx, "SELECT sleep(3)") == nil {
				t.Error("the query was not cancelled")
			}
			cancel()
		}
		unharmed(t)
	})

	t.Run("caps memory", func(t *testing.T) {
		err := conn.Exec(t.Context(), "SELECT length(range(200000000 + number)) FROM numbers(1)")
		wantError(t, err, "code: 241", "1.00 GiB")
		eventually(t, "memory to be freed", func() bool { return first.checkWrites(t.Context()) == nil })
		unharmed(t)
	})

	t.Run("makes plain tables durable", func(t *testing.T) {
		got := value[string](t, conn, `SELECT arrayStringConcat(arraySort(groupArray(name || '=' || value)), ' ')
			FROM system.merge_tree_settings
			WHERE name IN ('fsync_after_insert', 'fsync_part_directory', 'min_free_disk_bytes_to_perform_insert', 'old_parts_lifetime')`)
		if want := "fsync_after_insert=1 fsync_part_directory=1 min_free_disk_bytes_to_perform_insert=536870912 old_parts_lifetime=480"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		syncs := "SELECT sum(value) FROM system.events WHERE event = 'FileSync'"
		execute(t, conn, "CREATE TABLE d.synced (n UInt64) ENGINE = MergeTree ORDER BY n")
		before := value[uint64](t, conn, syncs)
		execute(t, conn, "INSERT INTO d.synced SELECT 1")
		if value[uint64](t, conn, syncs) == before {
			t.Error("an insert synced no file")
		}
	})

	t.Run("keeps the password private", func(t *testing.T) {
		info, err := os.Stat(e.folder.path(passwordFile))
		must(t, err)
		if info.Mode() != 0o600 {
			t.Errorf("the password file's mode is %v", info.Mode())
		}
		users, err := os.ReadFile(e.folder.path(usersFile))
		must(t, err)
		if strings.Contains(fmt.Sprint(first.cmd.Args, first.cmd.Env, first.stderr.String(), string(users)), e.password) {
			t.Error("the password is in the engine's arguments, environment, log or users file")
		}
	})

	t.Run("refuses a second server", func(t *testing.T) {
		before, err := os.ReadFile(e.folder.path(configFile))
		must(t, err)
		_, err = Start(t.Context(), Options{Dir: string(e.folder), MaxMemory: 2 << 30})
		wantError(t, err, string(e.folder), "in use by another Backstep server")
		if after, _ := os.ReadFile(e.folder.path(configFile)); string(after) != string(before) {
			t.Error("the refused server rewrote the configuration")
		}
		unharmed(t)
	})
}

func TestCloseCancelsQueriesAndExitsCleanly(t *testing.T) {
	t.Parallel()
	e := start(t, Options{})
	e.stopTimeout = time.Minute
	conn := connect(t, e.DSN())
	endless := make(chan error, 1)
	go func() { endless <- conn.Exec(t.Context(), "SELECT sum(sleep(0.01)) FROM system.numbers") }()
	eventually(t, "the endless query", func() bool {
		return value[uint64](t, e.process().conn, "SELECT count() FROM system.processes WHERE startsWith(query, 'SELECT sum(sleep')") == 1
	})

	must(t, e.Close())
	if state := e.process().cmd.ProcessState; !state.Success() {
		t.Errorf("the engine did not exit by itself: %v\n%s", state, e.process().stderr.String())
	}
	wantError(t, <-endless, "Query was cancelled")
	if err := e.Guard(t.Context(), nil); !errors.Is(err, errClosed) {
		t.Errorf("Guard after Close: %v", err)
	}
}

func TestCloseWithIdleClientsKeepsData(t *testing.T) {
	t.Parallel()
	e := start(t, Options{})
	storeRows(t, e.DSN())
	wantRows(t, e.HTTPDSN())
	must(t, e.Close())
	wantRows(t, start(t, Options{Dir: string(e.folder)}).DSN())
}

func TestRelativeFolderWithAwkwardName(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("config.xml", []byte("not ours"), 0o600))
	const dir = `-Jo's <données> & "more" 100%`
	storeRows(t, start(t, Options{Dir: dir}).DSN())
	if !exists(filepath.Join(dir, dataDir, "metadata", "d.sql")) {
		t.Error("the data is not in the folder")
	}
}

func TestFailedStart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	refused := func(o Options, want ...string) {
		t.Helper()
		e, err := Start(t.Context(), o)
		if err == nil {
			must(t, e.Close())
		}
		wantError(t, err, want...)
	}
	text := filepath.Join(t.TempDir(), "notes.txt")
	must(t, os.WriteFile(text, []byte("not a library"), 0o600))

	refused(Options{}, "needs a data folder")
	refused(Options{Dir: text}, "create the data folder", text)
	refused(Options{Dir: dir, MaxMemory: 4096}, "4096 bytes", "512 MiB")
	refused(Options{Dir: dir, MinFreeDisk: -1}, "negative")
	refused(Options{Dir: dir, Library: text + ".gone"}, "--engine", "no such file")
	refused(Options{Dir: dir, Library: dir}, "--engine", "is a folder")
	refused(Options{Dir: dir, Library: text}, "load the engine's library", text)

	e := start(t, Options{Dir: dir})
	storeRows(t, e.DSN())
	must(t, e.Close())
	must(t, os.WriteFile(filepath.Join(dir, dataDir, "metadata", "d.sql"), []byte("damaged"), 0o600))
	refused(Options{Dir: dir, Library: testLibrary}, "did not start", "Syntax error", "d.sql")
}

func TestCancelledStartLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	library, err := findLibrary(t.Context(), testLibrary, t.Output())
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	dir := folder(t.TempDir())
	if _, err := Start(ctx, Options{Dir: string(dir), Library: library}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	for _, name := range []string{serverLock, engineLock} {
		lock, err := dir.lock(t.Context(), name, serverPatience)
		must(t, err)
		must(t, lock.Close())
	}
}

func BenchmarkStart(b *testing.B) {
	dir := b.TempDir()
	for b.Loop() {
		e := start(b, Options{Dir: dir})
		b.StopTimer()
		must(b, e.Close())
		b.StartTimer()
	}
}
