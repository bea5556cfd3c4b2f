package embedded

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestKilledEngineComesBack(t *testing.T) {
	t.Parallel()
	var log tail
	e := start(t, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	dsn, httpDSN := e.DSN(), e.HTTPDSN()
	storeRows(t, dsn)

	p := e.process()
	p.kill()
	awaitRestart(t, e, p)
	wantRows(t, dsn)
	wantRows(t, httpDSN)

	// The engine dies young, so its restart is delayed for long enough to take its port.
	p = e.process()
	p.kill()
	squatter, err := net.Listen("tcp", address(e.ports.http))
	must(t, err)
	eventually(t, "the busy port to be logged", func() bool { return strings.Contains(log.String(), "address already in use") })
	must(t, squatter.Close())
	awaitRestart(t, e, p)
	wantRows(t, httpDSN)

	if strings.Contains(log.String(), e.password) {
		t.Error("the password is in the log")
	}
}

// startParent runs a server in a process group of its own, as a shell does.
func startParent(t *testing.T, dir string) (parent *exec.Cmd, enginePID int, dsn string) {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	parent = exec.CommandContext(t.Context(), self)
	parent.Env = append(os.Environ(), parentVariable+"="+dir)
	parent.Stderr = t.Output()
	parent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	t.Cleanup(func() { _ = parent.Wait() })
	_, err = fmt.Fscanln(out, &enginePID, &dsn)
	must(t, err)
	return parent, enginePID, dsn
}

func TestKilledParentLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	parent, _, dsn := startParent(t, dir)
	storeRows(t, dsn)

	must(t, parent.Process.Kill())
	wantRows(t, start(t, Options{Dir: dir}).DSN())
	wantError(t, connect(t, dsn).Ping(t.Context()), "connection refused")
}

func TestSignalsLeaveTheEngineToItsParent(t *testing.T) {
	t.Parallel()
	parent, engine, dsn := startParent(t, t.TempDir())
	if group, err := syscall.Getpgid(engine); err != nil || group == parent.Process.Pid {
		t.Errorf("the engine is in its parent's process group (%v)", err)
	}
	must(t, syscall.Kill(engine, syscall.SIGTERM)) // as a service manager does
	storeRows(t, dsn)
	must(t, syscall.Kill(-parent.Process.Pid, syscall.SIGINT)) // as a terminal does
	if err := parent.Wait(); err != nil {
		t.Errorf("the parent could not drain: %v", err)
	}
	wantError(t, connect(t, dsn).Ping(t.Context()), "connection refused")
}
