package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

const batchRows = 3000

// A smallDisk is an engine on a tmpfs. It has next to no floor, as if something else filled
// the disk between the check for space and the write.
type smallDisk struct {
	*Engine
	t      *testing.T
	filler string
}

func startOnSmallDisk(t *testing.T) smallDisk {
	t.Helper()
	mount := t.TempDir()
	if err := syscall.Mount("tmpfs", mount, "tmpfs", 0, "size=64m"); err != nil {
		t.Skipf("this test needs the privilege to mount a tmpfs: %v", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(mount, syscall.MNT_DETACH)) })
	e := start(t, Options{Dir: filepath.Join(mount, "data"), MinFreeDisk: 1})
	// The text index takes more room than the engine reserves for a write.
	execute(t, connect(t, e.DSN()), `CREATE TABLE t (batch UInt64, body String,
		INDEX words body TYPE text(tokenizer = splitByNonAlpha)) ENGINE = MergeTree ORDER BY batch`)
	return smallDisk{Engine: e, t: t, filler: filepath.Join(mount, "filler")}
}

func (d smallDisk) leaveFree(bytes int64) {
	d.t.Helper()
	d.makeRoom()
	f, err := os.Create(d.filler)
	must(d.t, err)
	defer f.Close()
	eventually(d.t, "the disk to fill", func() bool { // the engine may be writing too
		free, err := d.folder.freeBytes()
		must(d.t, err)
		return syscall.Fallocate(int(f.Fd()), 0, 0, free-bytes) == nil
	})
}

func (d smallDisk) makeRoom() { must(d.t, os.RemoveAll(d.filler)) }

func (d smallDisk) insert(batch int) error {
	return d.Guard(d.t.Context(), func(ctx context.Context) error {
		return connect(d.t, d.DSN()).Exec(ctx, fmt.Sprintf(`INSERT INTO t
			SELECT %[1]d, arrayStringConcat(arrayMap(i -> hex(sipHash64(%[1]d, number, i)), range(30)), ' ')
			FROM numbers(%[2]d)`, batch, batchRows))
	})
}

// wantBatches restarts the engine, which is when it drops broken parts, and reads each batch in full.
func (d smallDisk) wantBatches(batches ...int) {
	d.t.Helper()
	p, err := d.running(d.t.Context())
	must(d.t, err)
	p.kill()
	awaitRestart(d.t, d.Engine, p)
	conn := connect(d.t, d.DSN())
	for _, batch := range batches {
		if got := value[uint64](d.t, conn, fmt.Sprint("SELECT uniqExact(body) FROM t WHERE batch = ", batch)); got != batchRows {
			d.t.Errorf("acknowledged batch %d has %d rows, want %d", batch, got, batchRows)
		}
	}
}

func TestFullDiskLosesNoAcknowledgedInsert(t *testing.T) {
	t.Parallel()
	d := startOnSmallDisk(t)
	must(t, d.insert(0))
	acknowledged, caught := []int{0}, 0
	for i, free := range []int64{3 << 20, 5 << 19, 2 << 20, 0} {
		d.leaveFree(free)
		p := d.process()
		switch err := d.insert(i + 1); {
		case err == nil:
			acknowledged = append(acknowledged, i+1)
		case errors.Is(err, errFailedWrite):
			caught++
			if p.alive() {
				t.Error("the engine that failed a write is still running")
			}
			awaitRestart(t, d.Engine, p)
		default:
			t.Logf("with %d bytes free: %v", free, err)
		}
	}
	if caught == 0 {
		t.Error("the guard caught no failed write")
	}
	d.makeRoom()
	must(t, d.insert(100))
	d.wantBatches(append(acknowledged, 100)...)
}

func TestFullDiskLosesNothingInAMerge(t *testing.T) {
	t.Parallel()
	d := startOnSmallDisk(t)
	conn := connect(t, d.DSN())
	must(t, errors.Join(d.insert(1), d.insert(2)))

	// The worst case is a broken merge that ends between two polls. Taking the poll's connections brings it about.
	p := d.process()
	execute(t, conn, "CREATE TABLE nothing (n UInt8) ENGINE = Null")
	var held []driver.Batch
	for range maxChecks {
		batch, err := p.conn.PrepareBatch(t.Context(), "INSERT INTO nothing")
		must(t, err)
		held = append(held, batch)
	}

	// The merge reserves its room first, so the disk must fill while it runs.
	merged := make(chan error, 1)
	go func() { merged <- conn.Exec(t.Context(), "OPTIMIZE TABLE t FINAL") }()
	eventually(t, "the merge", func() bool { return value[uint64](t, conn, "SELECT count() FROM system.merges") > 0 })
	must(t, p.cmd.Process.Signal(syscall.SIGSTOP))
	d.leaveFree(1 << 19)
	must(t, p.cmd.Process.Signal(syscall.SIGCONT))
	must(t, <-merged)
	for _, batch := range held {
		must(t, batch.Abort())
	}

	awaitRestart(t, d.Engine, p) // no Guard runs here, so this is the poll's doing
	d.makeRoom()
	must(t, d.insert(3))
	d.wantBatches(1, 2, 3)
	if value[uint64](t, connect(t, d.DSN()), "SELECT count() FROM system.detached_parts") == 0 {
		t.Error("the broken merge was not set aside")
	}
}

func TestStartsAndReadsOnAFullDisk(t *testing.T) {
	t.Parallel()
	d := startOnSmallDisk(t)
	must(t, d.insert(1))
	must(t, d.Close())
	d.leaveFree(0)

	d.Engine = start(t, Options{Dir: string(d.folder), MinFreeDisk: 1})
	must(t, d.process().checkWrites(t.Context()))
	wantError(t, d.insert(2), "nearly full")
	d.wantBatches(1)
}
