package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/backstep-dev/backstep/internal/store"
)

// doctorCommand takes the flags of serve, and changes none of its data.
type doctorCommand struct {
	Serve serveCommand `embed:""`
}

// doctor prints a line for each check.
type doctor struct {
	*process
	problems int
}

func (d *doctor) report(what string, err error, found string, args ...any) bool {
	mark, text := "ok", fmt.Sprintf(found, args...)
	if err != nil {
		mark, text = "FIX", strings.ReplaceAll(err.Error(), "\n", "\n"+strings.Repeat(" ", 16))
		d.problems++
	}
	fmt.Printf("%-4s %-10s %s\n", mark, what, text)
	return err == nil
}

// Run exits with 1 if anything must be fixed.
func (c *doctorCommand) Run(ctx context.Context) error {
	d := &doctor{process: newProcess(c.Serve.roles())}
	d.logger = slog.New(slog.DiscardHandler)
	if d.report("config", d.configure(), "%s", cmp.Or(d.Config, "none, so the defaults apply")) {
		d.checkProviders(ctx)
		d.checkServing(ctx)
	}
	if d.problems > 0 {
		fmt.Printf("\n%d to fix.\n", d.problems)
		os.Exit(1)
	}
	return ctx.Err()
}

func (d *doctor) checkProviders(ctx context.Context) {
	providers, _ := d.config.providers() // The config has been checked.
	if len(providers) == 0 {
		d.report("providers", nil, "none; grading needs none, and replay needs one in the config")
	}
	for _, provider := range providers {
		found, err := provider.Probe(ctx)
		d.report("provider", err, "%s %s", provider.Name, found)
	}
}

func (d *doctor) checkServing(ctx context.Context) {
	running := d.probeAt(d.httpAddr, d.ingest.OTLPHTTPAddr)
	isRunning := running.isBackstep(ctx)
	if isRunning {
		d.report("ports", nil, "Backstep is running at %s", running.dashboard)
	} else {
		err := d.listen(ctx)
		d.stop()
		d.report("ports", err, "free")
	}
	if d.dsn != "" {
		d.checkClickHouse(ctx, store.Options{DSN: d.dsn, QueryTime: 10 * time.Second})
	} else if !d.checkEngine(ctx, !isRunning) {
		return
	}
	switch {
	case isRunning:
		took, err := running.sendTrace(ctx)
		d.report("trace", err, "stored, graded and deleted again by the running server, in %s", took)
	case d.dsn != "":
		d.report("trace", nil, "not sent; start the server and run this again to send one")
	}
}

func (d *doctor) checkClickHouse(ctx context.Context, options store.Options) {
	s, err := store.Open(ctx, options)
	if !d.report("clickhouse", err, "it answers, and its version and schema will do") {
		return
	}
	defer s.Close()
	d.checkDisks(ctx, s)
}

func (d *doctor) checkDisks(ctx context.Context, s *store.Store) {
	disks, err := s.Disks(ctx)
	if err != nil {
		d.report("disk", err, "")
	}
	// Merges need room too, so the floor at which writes stop is already too little.
	least := 2 * uint64(cmp.Or(bytesOf(d.config.Limits.FreeDiskMiB), 512<<20)) //nolint:gosec // The config has been checked.
	for _, disk := range disks {
		where := cmp.Or(disk.Server, map[bool]string{true: d.data, false: "the ClickHouse server"}[d.dsn == ""])
		if err = nil; disk.Free < least {
			err = fmt.Errorf("%s has only %s free; make room, or set retention in the config", where, humanize.IBytes(disk.Free))
		}
		d.report("disk", err, "%s free for %s", humanize.IBytes(disk.Free), where)
	}
}

// checkEngine starts a server of its own, in a scratch folder on the disk of the data.
func (d *doctor) checkEngine(ctx context.Context, withTrace bool) bool {
	parent := d.data
	for _, err := os.Stat(parent); errors.Is(err, os.ErrNotExist); _, err = os.Stat(parent) {
		parent = filepath.Dir(parent)
	}
	scratch, err := os.MkdirTemp(parent, ".backstep-doctor-")
	if err != nil {
		return d.report("disk", fmt.Errorf("%w; let this user write there, or choose another folder with --data", err), "")
	}
	defer os.RemoveAll(scratch)
	own := temporaryRoles(d.Config, d.Policy, scratch, d.engine)
	err = during(ctx, own, func(ctx context.Context, p *process) error {
		d.report("engine", nil, "it starts and makes its tables")
		d.checkDisks(ctx, p.store)
		if withTrace {
			took, err := p.probeAt(p.listeners.http.Addr().String(), p.listeners.otlpHTTP.Addr().String()).sendTrace(ctx)
			d.report("trace", err, "stored and graded by a scratch server, in %s", took)
		}
		return nil
	})
	return err == nil || d.report("engine", err, "")
}

// localAddress is where a client on this machine finds a listener.
func localAddress(address string) string {
	if host, port, _ := net.SplitHostPort(address); host == "" || net.ParseIP(host).IsUnspecified() {
		return "127.0.0.1:" + port
	}
	return address
}
