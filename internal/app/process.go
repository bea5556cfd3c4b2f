package app

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/access"
	"github.com/backstep-dev/backstep/internal/alert"
	"github.com/backstep-dev/backstep/internal/api"
	"github.com/backstep-dev/backstep/internal/ingest"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/internal/llm"
	"github.com/backstep-dev/backstep/internal/prices"
	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/store"
)

// roles says what a process does. A nil ingest or dashboard leaves that part out.
type roles struct {
	commonFlags
	// dsn is empty for the embedded engine, which lives in data.
	dsn, data, engine string
	httpAddr          string
	ingest            *ingestFlags
	dashboard         *dashboardFlags
	shard             shard
	demo              bool
	// temporary is set for the server of one experiment, which raises no alert.
	temporary bool
	// coordinator is set for a dashboard that is not the coordinator itself.
	coordinator *url.URL
}

// keepsHouse reports whether the process is the one that sweeps and raises alerts.
func (r *roles) keepsHouse() bool { return r.dashboard != nil && r.coordinator == nil && !r.temporary }

// process is a running Backstep.
type process struct {
	roles
	retention
	config   config
	gate     *access.Gate
	redactor *redact.Redactor
	// tls is nil for plain listeners.
	tls       *tls.Config
	logger    *slog.Logger
	metrics   *prometheus.Registry
	listeners listeners
	store     *store.Store
	receiver  *ingest.Receiver
	policy    *grading.Policy
	prices    *prices.Table
	// replays is for users' projects, and demoProvider for the demo's alone.
	replays      api.ReplayConfig
	demoProvider *llm.Provider
	judge        *judge.Judge
	alerts       *alert.Watcher
	wakeSettler  func()
	ready        atomic.Bool

	// stops undo the steps of starting, and run in reverse.
	stops []func()
	// fail ends the process with an error.
	fail context.CancelCauseFunc
}

// run serves until ctx ends.
func run(ctx context.Context, r roles) error {
	return during(ctx, r, func(running context.Context, p *process) error {
		if r.LogFormat == "json" {
			p.logger.Info("Backstep is ready", "version", version(), "http", urlOf(p.listeners.http), "otlp_http", urlOf(p.listeners.otlpHTTP))
		} else {
			p.announce(os.Stdout)
		}
		<-running.Done()
		if ctx.Err() == nil {
			return context.Cause(running)
		}
		return nil
	})
}

// during starts a process, and stops it once work has returned. work's context ends if the process fails.
func during(ctx context.Context, r roles, work func(context.Context, *process) error) error {
	p := newProcess(r)
	running, fail := context.WithCancelCause(ctx)
	p.fail = fail
	defer func() {
		fail(nil)
		p.stop()
	}()
	if err := p.start(running); err != nil {
		return err
	}
	p.ready.Store(true)
	return work(running, p)
}

func newProcess(r roles) *process {
	options := &slog.HandlerOptions{Level: r.LogLevel}
	p := &process{roles: r, metrics: prometheus.NewRegistry(), wakeSettler: func() {}, logger: slog.New(slog.NewTextHandler(os.Stderr, options))}
	if r.LogFormat == "json" {
		p.logger = slog.New(slog.NewJSONHandler(os.Stderr, options))
		// What libraries log must be JSON too.
		slog.SetDefault(p.logger)
	}
	p.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return p
}

func (p *process) stop() {
	p.ready.Store(false)
	for _, stop := range slices.Backward(p.stops) {
		stop()
	}
	p.stops = nil
}

func (p *process) onStop(stop func()) { p.stops = append(p.stops, stop) }

// inBackground starts work that ends with the process's context, and waits for it at the stop.
func (p *process) inBackground(work func()) {
	var running sync.WaitGroup
	running.Go(work)
	p.onStop(running.Wait)
}

// configure reads and checks the flags and the config, and opens nothing.
func (p *process) configure() error {
	if p.IdleTimeout <= 0 {
		return errors.New("--idle-timeout must be positive")
	}
	if p.dsn == "" && p.data == "" {
		return errors.New("there is nowhere to keep the data; give --clickhouse or, to serve, --data")
	}
	config, err := readConfig(p.Config)
	if err != nil {
		return err
	}
	p.config = config
	if err := errors.Join(p.checkRedaction(), p.checkRetention(), p.checkLimits()); err != nil {
		return fmt.Errorf("%s: %w", p.Config, err)
	}
	if err := p.checkAccess(); err != nil {
		return err
	}
	if !p.temporary {
		if p.tls, err = config.TLS.load(p.logger); err != nil {
			return fmt.Errorf("%s: %w", p.Config, err)
		}
	}
	if p.policy, err = config.policy(p.Policy); err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	p.prices = config.prices(p.demo)
	if p.dashboard != nil {
		if p.replays, err = config.replays(); err != nil {
			return fmt.Errorf("%s: %w", p.Config, err)
		}
		spending, providers := p.newSpending(), p.replays.Provider
		p.replays.Provider = spending.meter("replay", providers)
		if p.judge, err = config.judge(spending.meter("judge", providers), p.prices, p.policy); err != nil {
			return fmt.Errorf("judge: %w", err)
		}
		if p.alerts, err = alert.New(config.Alerts, os.Getenv); err != nil {
			return fmt.Errorf("%s: alerts: %w", p.Config, err)
		}
	}
	return nil
}

// start does what can fail quickly first: the config and the ports, and then the store.
func (p *process) start(ctx context.Context) error {
	if err := p.configure(); err != nil {
		return err
	}
	for _, start := range []func(context.Context) error{p.listen, p.startTracing, p.openStore, p.startAccess, p.startRedaction, p.startRetention} {
		if err := start(ctx); err != nil {
			return err
		}
	}
	routes := p.operationsRoutes()
	if p.ingest != nil && !p.shard.none {
		p.startSettler(ctx)
	} else {
		p.startReceiver()
	}
	if p.ingest != nil {
		p.serveHTTP(p.listeners.otlpHTTP, p.receiver)
		p.serveGRPC(p.listeners.otlpGRPC, p.receiver.GRPCServer(p.grpcOptions()...))
	}
	if p.demo {
		if err := p.startDemo(ctx); err != nil {
			return fmt.Errorf("demo: %w", err)
		}
	}
	if p.dashboard != nil {
		if err := p.startDashboard(ctx, routes); err != nil {
			return err
		}
	}
	p.serveHTTP(p.listeners.http, routes)
	return nil
}

func (p *process) closeOnStop(what string, closer func() error) {
	p.onStop(func() {
		if err := closer(); err != nil {
			p.logger.Warn("could not close "+what, "error", err)
		}
	})
}
