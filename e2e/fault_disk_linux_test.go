package e2e

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// fillDisk makes a file of all but so many of the free bytes.
func fillDisk(t *testing.T, path string, leave int64) {
	t.Helper()
	file, err := os.Create(path)
	must(t, err)
	defer file.Close()
	// It grows in steps, since the engine may write meanwhile, and a step that does not fit is undone whole.
	var size int64
	eventually(t, "the disk is full", func() bool {
		var disk syscall.Statfs_t
		must(t, syscall.Statfs(path, &disk))
		room := int64(disk.Bavail)*disk.Bsize - leave
		step := max(room-64<<20, min(room, 64<<20))
		if room > 0 && syscall.Fallocate(int(file.Fd()), 0, size, step) != nil {
			return false
		}
		size += step
		return step == room
	})
}

func TestFaultDiskFull(t *testing.T) {
	if testing.Short() {
		t.Skip("store/embedded fills a disk too")
	}
	t.Parallel()
	mount, random := t.TempDir(), seeded(0)
	if err := syscall.Mount("tmpfs", mount, "tmpfs", 0, byForm("size=512m", "size=2g")); err != nil {
		t.Skipf("this test needs the privilege to mount a tmpfs: %v", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(mount, syscall.MNT_DETACH)) })
	data, filler := filepath.Join(mount, "data"), filepath.Join(mount, "filler")
	flags := []string{"--data", data, "--idle-timeout", "1s", "--config", tempFile(t, "backstep.yaml", "limits: {free_disk_mib: 16}")}
	s := serve(t, flags...)
	l := newLedger(t, s, "default")
	l.resultWords = 1000
	first, steps := l.steps()
	s.export(t, steps.addRoot().json(t))
	l.note(first, 4, nil)
	s.awaitFound(t, "verdict:pass", steps.id.String())
	stop := l.load(4)

	wantReadsOnly := func() {
		t.Helper()
		l.awaitRefusal("the disk that holds the data is full")
		// An engine that has failed a write is restarting.
		for _, path := range []string{"/runs", "/runs/" + steps.id.String()} {
			eventually(t, path+" can be read", func() bool {
				status, page := fetch(t, http.MethodGet, s.URL+path, "")
				return status == http.StatusOK && strings.Contains(page, "support")
			})
		}
		eventually(t, "a save says that the disk is full", func() bool {
			status, reply := fetch(t, http.MethodPost, s.URL+"/api/v1/views", `{"view": {"name": "failed", "query": "verdict:fail"}}`)
			if status != http.StatusServiceUnavailable {
				t.Fatalf("a save gives %d %s", status, reply)
			}
			return strings.Contains(reply, "the disk that holds the data is full")
		})
	}
	// The engine reserves room before it writes, so it is held in the midst of a write while the disk fills.
	caught := map[string]int{}
	for round := range byForm(2, 12) {
		l.awaitRuns(10)
		write, engine := []string{"tmp_insert", "tmp_merge"}[round%2], s.engine(t)
		underWay := func() bool {
			return slices.ContainsFunc([]string{"content", "spans", "documents"}, func(table string) bool {
				parts, _ := filepath.Glob(filepath.Join(data, "clickhouse", "clickhouse", "data", "backstep", table, write+"_*"))
				return len(parts) > 0
			})
		}
		for deadline := time.Now().Add(patience); ; pauseUpTo(random, 5*time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("no %s was seen", write)
			}
			if !underWay() {
				continue
			}
			must(t, engine.Signal(syscall.SIGSTOP))
			if underWay() {
				break
			}
			must(t, engine.Signal(syscall.SIGCONT))
		}
		failures := strings.Count(s.output.String(), "restarting the engine to protect")
		fillDisk(t, filler, int64(round/2%3)*random.Int64N(16<<10))
		if err := engine.Signal(syscall.SIGCONT); !errors.Is(err, os.ErrProcessDone) {
			must(t, err)
		}
		wantReadsOnly()
		must(t, os.Remove(filler))
		l.awaitRuns(10)
		caught[write] += min(1, strings.Count(s.output.String(), "restarting the engine to protect")-failures)
	}
	t.Logf("the fillings that cut a write short: %v", caught)

	fillDisk(t, filler, 0)
	s.kill()
	s = serve(t, flags...)
	l.target.Store(s)
	wantReadsOnly()
	must(t, os.Remove(filler))
	l.awaitRuns(10)
	stop()
	auditFolder(t, s, data, l)
}
