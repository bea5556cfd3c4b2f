package app

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"google.golang.org/grpc/reflection"

	"github.com/backstep-dev/backstep/api"
	"github.com/backstep-dev/backstep/dialect"
	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/ingest"
	"github.com/backstep-dev/backstep/internal/access"
	"github.com/backstep-dev/backstep/internal/alert"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/internal/llm"
	"github.com/backstep-dev/backstep/internal/prices"
	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/settle"
	"github.com/backstep-dev/backstep/store"
	"github.com/backstep-dev/backstep/trajectory"
	"github.com/backstep-dev/backstep/web"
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
		p.announce(os.Stdout)
		<-running.Done()
		if ctx.Err() == nil {
			return context.Cause(running)
		}
		return nil
	})
}

// during starts a process, and stops it once work has returned. work's context ends if the process fails.
func during(ctx context.Context, r roles, work func(context.Context, *process) error) error {
	if r.IdleTimeout <= 0 {
		return errors.New("--idle-timeout must be positive")
	}
	if r.dsn == "" && r.data == "" {
		return errors.New("--clickhouse is empty")
	}
	p := &process{
		roles: r, metrics: prometheus.NewRegistry(), wakeSettler: func() {},
		logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: r.LogLevel})),
	}
	p.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	running, fail := context.WithCancelCause(ctx)
	p.fail = fail
	defer func() {
		fail(nil)
		p.ready.Store(false)
		for _, stop := range slices.Backward(p.stops) {
			stop()
		}
	}()
	if err := p.start(running); err != nil {
		return err
	}
	p.ready.Store(true)
	return work(running, p)
}

func (p *process) onStop(stop func()) { p.stops = append(p.stops, stop) }

// inBackground starts work that ends with the process's context, and waits for it at the stop.
func (p *process) inBackground(work func()) {
	var running sync.WaitGroup
	running.Go(work)
	p.onStop(running.Wait)
}

// start does what can fail quickly first: the config and the ports, and then the store.
func (p *process) start(ctx context.Context) error {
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
		if p.judge, err = config.judge(p.replays.Provider, p.prices, p.policy); err != nil {
			return fmt.Errorf("judge: %w", err)
		}
		if p.alerts, err = alert.New(config.Alerts, os.Getenv); err != nil {
			return fmt.Errorf("%s: alerts: %w", p.Config, err)
		}
	}
	if err := p.listen(ctx); err != nil {
		return err
	}
	if err := p.openStore(ctx); err != nil {
		return err
	}
	for _, start := range []func(context.Context) error{p.startAccess, p.startRedaction, p.startRetention} {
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

// assemble is the one reading of a trace that lists, pages and replays share.
func (p *process) assemble(t *dialect.Trace, idle bool, policy *grading.Policy) *trajectory.Run {
	run := dialect.Assemble(t, dialect.Options{Idle: idle, Tools: policy.Tools})
	p.prices.Apply(run)
	return run
}

// startSettler starts the receiver too, since each must know the other.
func (p *process) startSettler(ctx context.Context) {
	settler := settle.New(p.store, settle.Options{
		IdleTimeout: p.IdleTimeout, Shard: p.shard.index, Shards: p.shard.count, Logger: p.logger, Registerer: p.metrics,
		IngestIsBusy: func() bool { return p.receiver.Busy() },
		Judge: func(t *store.Trace, idle bool) (*trajectory.Run, grading.Report) {
			run := p.assemble(&t.Trace, idle, p.policy)
			return run, t.Grade(run, grading.Options{Policy: p.policy})
		},
	})
	p.wakeSettler = settler.Wake
	p.startReceiver()
	p.inBackground(func() {
		if err := settler.Run(ctx); err != nil {
			p.fail(err)
		}
	})
}

// startReceiver is for every role, since imports come to the dashboard's address.
func (p *process) startReceiver() {
	options := ingest.Options{Logger: p.logger, Registerer: p.metrics, OnCommit: p.wakeSettler, Redactor: p.redactor}
	options.Authorize = func(ctx context.Context, project string) (string, error) {
		return p.gate.Authorize(ctx, project, access.Ingest)
	}
	p.limitIngest(&options)
	p.receiver = ingest.New(p.store, options)
	p.onStop(p.receiver.Close)
}

func (p *process) startDashboard(ctx context.Context, routes *http.ServeMux) error {
	options := api.Options{
		Store: p.store, Gate: p.gate, Policy: p.policy, Assemble: p.assemble, Price: p.prices.Apply, IdleTimeout: p.IdleTimeout,
		Replay: p.replayConfig, Judge: p.judge, DemoProject: demoProject, Alerts: p.alerts, OnCommit: p.wakeSettler, Logger: p.logger,
		Coordinator: p.coordinator,
	}
	if p.demo {
		options.FallbackProject = demoProject
	}
	options.Redactor, options.PurgeDelay, options.OnRestore = p.redactor, p.purgeDelay, p.readTokenKeys
	p.limitAPI(&options)
	services, err := api.New(ctx, options)
	if err != nil {
		return err
	}
	p.onStop(services.Close)
	if p.keepsHouse() {
		p.inBackground(func() { p.alerts.Run(ctx, p.store, p.redactor, urlOf(p.listeners.http), p.logger) })
	}
	rest, err := services.Handler(ctx)
	if err != nil {
		return err
	}
	routes.Handle("/api/", rest)
	routes.Handle("/api/v1/otlp/", http.StripPrefix("/api/v1/otlp", p.receiver))
	routes.Handle("/", web.New(web.Options{
		Services: services.Local(), Gate: p.gate, HasJudge: p.judge != nil, OTLPEndpoint: urlOf(p.listeners.otlpHTTP), Demo: p.demo, Logger: p.logger,
	}))
	server := services.GRPCServer(p.grpcOptions()...)
	reflection.Register(server)
	p.serveGRPC(p.listeners.grpc, server)
	return nil
}

// replayConfig keeps the two apart: demo runs never spend a user's money or call their tools, and
// users' runs never get scripted answers.
func (p *process) replayConfig(project string) api.ReplayConfig {
	switch {
	case project != demoProject:
		return p.replays
	case p.demoProvider != nil:
		return api.ReplayConfig{Provider: firstServing(p.demoProvider)}
	}
	return api.ReplayConfig{Provider: firstServing()}
}
