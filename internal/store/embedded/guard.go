package embedded

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"
)

const (
	// The engine reports success for writes that the disk cut short. Only this counter tells,
	// and it starts from zero in each process.
	failedWrites = "FROM system.events WHERE event = 'WriteBufferFromFileDescriptorWriteFailed'"

	// maxChecks is how many checks run at once; more wait their turn.
	maxChecks = 8
	// restartPatience is how long a write waits for an engine that is restarting.
	restartPatience = 5 * time.Second
)

var (
	errFailedWrite = diskError("the engine could not write to its disk, which is full or failing")
	errRestarted   = errors.New("the engine stopped before the write could be confirmed")
)

// diskError is a syscall.ENOSPC to errors.Is.
type diskError string

func (e diskError) Error() string { return string(e) }
func (diskError) Unwrap() error   { return syscall.ENOSPC }

// Guard runs write, which is one commit or migration, and returns nil only if what it wrote is on
// disk. After an error the write may or may not have been kept, so it must be safe to repeat.
//
// Below the free-space floor Guard refuses without calling write, so statements that free space
// should not go through it. It is safe for concurrent use.
func (e *Engine) Guard(ctx context.Context, write func(context.Context) error) error {
	free, err := e.folder.freeBytes()
	if err != nil {
		return err
	}
	if free < e.minFreeDisk {
		return diskError(fmt.Sprintf("the disk is nearly full: %s has %d bytes free, and writes need at least %d", e.folder, free, e.minFreeDisk))
	}
	p, err := e.running(ctx)
	if err != nil {
		return err
	}
	writeErr := write(ctx)
	checkErr := e.check(ctx, p)
	if writeErr != nil && !errors.Is(checkErr, errFailedWrite) {
		return writeErr
	}
	return errors.Join(checkErr, writeErr)
}

// check kills p if it has failed a write. Its successor sets the broken parts aside as it loads
// and falls back on their sources, which p would in time have deleted.
func (e *Engine) check(ctx context.Context, p *process) error {
	err := p.checkWrites(ctx)
	if errors.Is(err, errFailedWrite) {
		err = fmt.Errorf("%w: %s", err, e.folder)
		e.log.Error("restarting the engine to protect stored data", "error", err)
		p.kill()
	}
	return err
}

// checkWrites returns nil only if p is still running and has never failed a write.
func (p *process) checkWrites(ctx context.Context) error {
	var failed uint64
	err := p.conn.QueryRow(ctx, "SELECT sum(value) "+failedWrites).Scan(&failed)
	switch {
	// A successor starts only after p has exited, so if p is alive now the answer was its own.
	case !p.alive():
		return errRestarted
	case err != nil:
		return fmt.Errorf("confirm the write: %w", err)
	case failed > 0:
		return errFailedWrite
	}
	return nil
}

// requireCounter refuses a library without the counter, on which every check would pass.
func (p *process) requireCounter(ctx context.Context) error {
	var failed uint64
	if err := p.conn.QueryRow(ctx, "SELECT value "+failedWrites+" SETTINGS system_events_show_zero_values = 1").Scan(&failed); err != nil {
		return fmt.Errorf("read its count of failed writes: %w", err)
	}
	return nil
}
