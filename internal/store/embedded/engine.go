// Package embedded runs real ClickHouse as a supervised child process, on loopback.
//
// The child is the current executable run again: importing the package is all that a program or
// test needs to do for that to work.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	host = "127.0.0.1"
	user = "backstep"

	defaultMaxMemory   = 4 << 30
	smallestMaxMemory  = 512 << 20
	defaultMinFreeDisk = 512 << 20

	// serverPatience lets a server that was killed a moment ago release the folder.
	serverPatience = time.Second
	pollInterval   = time.Second
	checkTimeout   = 10 * time.Second

	// Restarts slow down while they fail or the engine keeps dying young.
	minRestartDelay = 100 * time.Millisecond
	maxRestartDelay = 5 * time.Second
	healthyLifetime = 10 * time.Second
)

var errClosed = errors.New("the engine is closed")

// Options configure Start. Only Dir is required.
type Options struct {
	// Dir is the data folder, which is created if need be. The engine owns all of it.
	Dir string
	// Library is the path of libchdb.so. If empty, it is the one beside the executable, or else
	// the one in the user's cache, fetched on first use.
	Library string
	// MaxMemory caps the engine's memory, in bytes: a query that would pass it fails. It is at
	// least 512 MiB. Zero means 4 GiB, or 60% of the machine's memory if that is less.
	MaxMemory int64
	// MinFreeDisk is the free space, in bytes, below which writes are refused. Zero means 512 MiB.
	MinFreeDisk int64
	// Schema is the version of the tables that the caller keeps. A folder that has been opened with
	// a later one, or by a later engine, is refused before anything in it is touched.
	Schema int
	// Port is that of the native protocol, for an engine that others must find. Zero means a free one.
	Port int
	// Progress shows the fetching of the library. Nil shows nothing.
	Progress io.Writer
	// Logger records restarts and disk failures. Nil means slog.Default.
	Logger *slog.Logger
}

// An Engine is a running ClickHouse. It is restarted whenever it dies, until Close.
type Engine struct {
	folder      folder
	library     string
	password    string
	ports       ports
	minFreeDisk int64
	stopTimeout time.Duration
	log         *slog.Logger

	lock   *os.File
	stop   context.CancelFunc
	closed chan struct{}

	mu       sync.Mutex
	current  *process
	replaced chan struct{} // closed when current changes
}

// Start returns once the engine answers queries. The context bounds only the start.
// One folder serves one Engine at a time.
func Start(ctx context.Context, o Options) (_ *Engine, err error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	o.MinFreeDisk = cmp.Or(o.MinFreeDisk, defaultMinFreeDisk)
	dir, err := filepath.Abs(o.Dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("create the data folder: %w", err)
	}
	e := &Engine{
		folder:      folder(dir),
		minFreeDisk: o.MinFreeDisk,
		stopTimeout: stopTimeout,
		log:         cmp.Or(o.Logger, slog.Default()),
		closed:      make(chan struct{}),
		replaced:    make(chan struct{}),
	}
	e.lock, err = e.folder.lock(ctx, serverLock, serverPatience)
	if errors.Is(err, errLocked) {
		return nil, fmt.Errorf("%s is in use by another Backstep server: stop that one, or choose another folder with --data", dir)
	}
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = e.lock.Close()
		}
	}()

	if e.library, err = findLibrary(ctx, o.Library, cmp.Or(o.Progress, io.Discard)); err != nil {
		return nil, err
	}
	if err := e.folder.stamp(o.Schema); err != nil {
		return nil, err
	}
	if e.password, err = e.folder.password(); err != nil {
		return nil, fmt.Errorf("set the engine's password: %w", err)
	}
	if err := e.folder.configure(o, e.password); err != nil {
		return nil, fmt.Errorf("configure the engine: %w", err)
	}
	if e.current, err = e.launch(ctx, ports{native: o.Port}); err != nil {
		return nil, err
	}
	e.ports = e.current.ports
	ctx, e.stop = context.WithCancel(context.WithoutCancel(ctx))
	go e.supervise(ctx, e.current)
	return e, nil
}

func (o Options) validate() error {
	switch {
	case o.Dir == "":
		return errors.New("the engine needs a data folder")
	case o.MaxMemory != 0 && o.MaxMemory < smallestMaxMemory:
		return fmt.Errorf("the engine's memory cap is %d bytes, but it needs at least %d (512 MiB)", o.MaxMemory, smallestMaxMemory)
	case o.MinFreeDisk < 0:
		return fmt.Errorf("the free-space floor is %d bytes, but it cannot be negative", o.MinFreeDisk)
	}
	return nil
}

// DSN returns the address of the native protocol, with the password and without a database.
// It stays valid until Close.
func (e *Engine) DSN() string { return e.dsn("clickhouse", e.ports.native) }

// HTTPDSN is like DSN, for the HTTP protocol.
func (e *Engine) HTTPDSN() string { return e.dsn("http", e.ports.http) }

func (e *Engine) dsn(scheme string, port int) string {
	u := url.URL{Scheme: scheme, User: url.UserPassword(user, e.password), Host: address(port)}
	return u.String()
}

// Close cancels running queries, stops the engine and releases the folder. Calling it again does nothing.
// It is quickest once clients have closed their connections.
func (e *Engine) Close() error {
	e.stop()
	<-e.closed
	if err := e.lock.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

// running returns the live process, waiting briefly if it is being replaced.
func (e *Engine) running(ctx context.Context) (*process, error) {
	for {
		e.mu.Lock()
		p, replaced := e.current, e.replaced
		e.mu.Unlock()
		if p.alive() {
			return p, nil
		}
		select {
		case <-replaced:
		case <-e.closed:
			return nil, errClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(restartPatience):
			return nil, errors.New("the engine is restarting; the server's log says why")
		}
	}
}

// supervise keeps one process running until ctx ends.
func (e *Engine) supervise(ctx context.Context, p *process) {
	defer close(e.closed)
	var delay time.Duration
	for {
		born := time.Now()
		e.watch(ctx, p)
		if ctx.Err() != nil {
			p.stop(e.stopTimeout)
			return
		}
		p.disconnect()
		e.log.Error("the engine stopped; restarting it", "status", p.cmd.ProcessState.String(), "stderr", p.stderr.String())
		if time.Since(born) > healthyLifetime {
			delay = 0
		}
		for p = nil; p == nil; {
			if sleep(ctx, delay) != nil {
				return
			}
			delay = min(max(2*delay, minRestartDelay), maxRestartDelay)
			var err error
			if p, err = e.launch(ctx, e.ports); err != nil && ctx.Err() == nil {
				e.log.Error("could not restart the engine", "error", err, "retry_in", delay)
			}
		}
		e.mu.Lock()
		close(e.replaced)
		e.current, e.replaced = p, make(chan struct{})
		e.mu.Unlock()
		e.log.Info("the engine is running again")
	}
}

// watch returns when p exits or ctx ends. Meanwhile it looks for failed writes by background
// merges, which no Guard would see on an idle server.
func (e *Engine) watch(ctx context.Context, p *process) {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.exited:
			return
		case <-poll.C:
			checkCtx, cancel := context.WithTimeout(ctx, checkTimeout)
			err := e.check(checkCtx, p)
			cancel()
			if err != nil && p.alive() && ctx.Err() == nil {
				e.log.Warn("could not check the engine for failed writes", "error", err)
			}
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
