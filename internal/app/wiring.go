package app

import (
	"cmp"
	"context"
	"net/http"

	"google.golang.org/grpc/reflection"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/access"
	"github.com/backstep-dev/backstep/internal/api"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/ingest"
	"github.com/backstep-dev/backstep/internal/settle"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/web"
	"github.com/backstep-dev/backstep/trajectory"
)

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
		p.inBackground(func() { p.watchDisks(ctx) })
		p.inBackground(func() {
			p.alerts.Run(ctx, p.store, p.redactor, cmp.Or(p.config.PublicURL, urlOf(p.listeners.http)), p.logger)
		})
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
