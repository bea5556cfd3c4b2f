package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/creack/pty"
)

const (
	// startTimeout leaves time to load a large data folder from a slow disk.
	startTimeout = 2 * time.Minute
	// orphanPatience is how long the engine of a killed server gets to exit.
	orphanPatience = 30 * time.Second
	// stopTimeout is how long a clean exit may take; a client that stays connected would stretch
	// it to five seconds. Killing the engine loses nothing.
	stopTimeout = time.Second
)

type ports struct{ native, http int }

func address(port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// A process is one life of the engine.
type process struct {
	cmd     *exec.Cmd
	console *os.File // our end of its terminal
	stderr  tail
	ports   ports
	conn    clickhouse.Conn
	exited  chan struct{}
}

// launch starts the engine on the given ports, or on free ones for zeros, and waits until it answers.
func (e *Engine) launch(ctx context.Context, want ports) (*process, error) {
	lock, err := e.folder.lock(ctx, engineLock, orphanPatience)
	if err != nil {
		return nil, fmt.Errorf("wait for the previous engine on %s to exit: %w", e.folder, err)
	}
	defer lock.Close()
	if err := checkFree(want); err != nil {
		return nil, err
	}
	announced, announce, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer announced.Close()
	p, err := spawn(e.folder, e.arguments(want), announce, lock)
	_ = announce.Close()
	if err != nil {
		return nil, fmt.Errorf("run the engine: %w", err)
	}

	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("no answer within %s", startTimeout))
	defer cancel()
	if err := p.connect(ctx, announced, e.password); err != nil {
		p.kill()
		p.disconnect()
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, fmt.Errorf("the engine did not start on %s: %w\n%s", e.folder, err, p.stderr.String())
	}
	return p, nil
}

// checkFree reports a taken port, on which the engine would hang.
func checkFree(want ports) error {
	for _, port := range []int{want.native, want.http} {
		if port == 0 {
			continue
		}
		listener, err := net.Listen("tcp", address(port))
		if err != nil {
			return err
		}
		_ = listener.Close()
	}
	return nil
}

func (e *Engine) arguments(want ports) []string {
	return []string{
		childName, e.library,
		"--config-file=" + e.folder.path(configFile),
		"--path=" + e.folder.path(dataDir),
		"--listen_host=" + host,
		"--tcp_port=" + strconv.Itoa(want.native),
		"--http_port=" + strconv.Itoa(want.http),
		// The engine makes this file private, so as root it would take /dev/null from every other user.
		"--interactive", "--disable_suggestion", "--history_file=" + e.folder.path(historyFile),
		// The ports come back through a pipe, which works on a full disk and is never stale.
		"--query=SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP; " +
			"SELECT getServerPort('tcp_port'), getServerPort('http_port') " +
			fmt.Sprintf("INTO OUTFILE '/dev/fd/%d' APPEND FORMAT TSV", portsFD),
	}
}

func spawn(dir folder, args []string, announce, lock *os.File) (*process, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	// Unless its stdin is a terminal, the engine aborts when a client drops a connection.
	console, terminal, err := pty.Open()
	if err != nil {
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	defer terminal.Close()
	watched, lifeline, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, console.Close())
	}
	defer watched.Close()

	p := &process{console: console, exited: make(chan struct{})}
	p.cmd = &exec.Cmd{
		Path:       self,
		Args:       args,
		Dir:        string(dir),
		Env:        childEnvironment(dir),
		Stdin:      terminal,
		Stdout:     terminal,
		Stderr:     &p.stderr,
		ExtraFiles: []*os.File{watched, announce, lock},
		// In a session of its own, the engine never sees the user's Ctrl-C.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := p.cmd.Start(); err != nil {
		return nil, errors.Join(err, console.Close(), lifeline.Close())
	}
	go func() {
		_, _ = io.Copy(io.Discard, console) // ends when the child is gone
		_ = p.cmd.Wait()
		_ = console.Close()
		_ = lifeline.Close()
		close(p.exited)
	}()
	return p, nil
}

func executable() (string, error) {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe", nil // still this program after an upgrade replaces the file
	}
	return os.Executable()
}

// childEnvironment keeps the user's secrets and ClickHouse client settings from the engine.
func childEnvironment(dir folder) []string {
	env := []string{"HOME=" + string(dir), "TERM=dumb", "TZ=UTC"}
	for _, name := range []string{"LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "TMPDIR"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// connect waits for the engine's ports and logs in. The exit status says nothing: a failed start exits with 0.
func (p *process) connect(ctx context.Context, announced *os.File, password string) error {
	defer context.AfterFunc(ctx, p.kill)()
	if _, err := fmt.Fscanln(announced, &p.ports.native, &p.ports.http); err != nil {
		return errors.New("it exited")
	}
	conn, err := clickhouse.Open(&clickhouse.Options{
		Addr:         []string{address(p.ports.native)},
		Auth:         clickhouse.Auth{Username: user, Password: password},
		MaxOpenConns: maxChecks,
		MaxIdleConns: maxChecks,
	})
	if err != nil {
		return err
	}
	p.conn = conn
	return p.requireCounter(ctx)
}

func (p *process) alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// kill returns once the process is gone.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it is gone already
	<-p.exited
}

func (p *process) disconnect() {
	if p.conn != nil {
		_ = p.conn.Close()
	}
}

// stop asks the engine to exit, and kills it if that is slow or unsafe.
func (p *process) stop(timeout time.Duration) {
	defer p.kill()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	// Running queries and open connections would hold up the exit.
	// After a failed write the engine must not tidy up, as that could remove a broken merge's sources.
	err := errors.Join(
		p.conn.Exec(ctx, "SYSTEM STOP MERGES"),
		p.conn.Exec(ctx, "KILL QUERY WHERE query_id != queryID() ASYNC FORMAT Null"),
		p.checkWrites(ctx),
	)
	p.disconnect()
	if err != nil {
		return
	}
	if _, err := p.console.WriteString("exit\n"); err != nil {
		return
	}
	select {
	case <-p.exited:
	case <-ctx.Done():
	}
}

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

const tailSize = 8 << 10

func (t *tail) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, b...)
	t.text = t.text[max(0, len(t.text)-tailSize):]
	return len(b), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(string(t.text))
}
