package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/store/embedded"
)

// contender is a program that is measured.
type contender struct {
	name string
	// command takes the data folder as one more argument.
	command []string
	grades  bool
}

// system is a contender that is running, with its engine.
type system struct {
	contender
	data, otlp, dashboard string
	startup               time.Duration
	cmd                   *exec.Cmd
	*meter
}

var ownVariables = regexp.MustCompile(`^(BACKSTEP_|OTEL_|GOGC=|GOMEMLIMIT=)`)

// command runs a program with its defaults, whatever the caller's environment says.
func command(ctx context.Context, line ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, line[0], line[1:]...) //nolint:gosec // It is one of the two contenders.
	cmd.Env = slices.DeleteFunc(os.Environ(), ownVariables.MatchString)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

func (c contender) start(ctx context.Context, data string, more ...string) (*system, error) {
	s := &system{contender: c, data: data, cmd: command(ctx, slices.Concat(c.command, []string{data}, more)...)}
	s.cmd.Stderr = os.Stderr
	out, err := s.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	began := time.Now()
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	for lines := bufio.NewScanner(out); s.otlp == "" && lines.Scan(); {
		switch name, address, _ := strings.Cut(strings.TrimSpace(lines.Text()), " "); name {
		case "Dashboard":
			s.dashboard = strings.TrimSpace(address)
		case "OTLP/HTTP":
			s.otlp = strings.TrimSpace(address)
		}
	}
	if s.startup = time.Since(began); s.otlp == "" {
		return nil, fmt.Errorf("%s did not start: %w", c.name, s.cmd.Wait())
	}
	if s.meter, err = startMeter(s.cmd.Process.Pid); err != nil {
		s.stop()
	}
	return s, err
}

// stop may be called twice.
func (s *system) stop() {
	if s.meter != nil {
		s.meter.stop()
	}
	_ = s.cmd.Process.Signal(syscall.SIGTERM)
	_ = s.cmd.Wait()
}

// fresh runs work on a new copy of a contender, and removes its data afterwards.
func (b *bench) fresh(ctx context.Context, c contender, work func(*system) error) error {
	data, err := os.MkdirTemp(b.dir, "data-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(data)
	s, err := c.start(ctx, data)
	if err != nil {
		return err
	}
	defer s.stop()
	return work(s)
}

// inEngine gives work the engine of a data folder that no server is using.
func inEngine(ctx context.Context, data string, work func(clickhouse.Conn) error) error {
	engine, err := embedded.Start(ctx, embedded.Options{Dir: filepath.Join(data, "clickhouse"), Schema: store.LatestSchema()})
	if err != nil {
		return err
	}
	defer engine.Close()
	options, err := clickhouse.ParseDSN(engine.DSN())
	if err != nil {
		return err
	}
	options.ReadTimeout = time.Hour
	conn, err := clickhouse.Open(options)
	if err != nil {
		return err
	}
	defer conn.Close()
	return work(conn)
}

// diskAfterMerges merges every table whole, and returns the bytes of all of them with their indexes.
func diskAfterMerges(ctx context.Context, data string) (bytes uint64, err error) {
	err = inEngine(ctx, data, func(conn clickhouse.Conn) error {
		var tables []string
		err := conn.QueryRow(ctx, "SELECT groupUniqArray(concat(database, '.', table)) FROM system.parts WHERE active").Scan(&tables)
		for _, table := range tables {
			err = errors.Join(err, conn.Exec(ctx, "OPTIMIZE TABLE "+table+" FINAL"))
		}
		return errors.Join(err, conn.QueryRow(ctx, "SELECT sum(bytes_on_disk) FROM system.parts WHERE active").Scan(&bytes))
	})
	return bytes, err
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * exporters}}

// fetch makes a request of the dashboard's address, which must succeed: a POST if it has a body.
func (s *system) fetch(ctx context.Context, path, body string) (string, error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, s.dashboard+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %.300s", path, response.Status, reply)
	}
	return string(reply), err
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
	return ctx.Err()
}
