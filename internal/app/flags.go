// Package app reads the flags and the config, and wires the parts of Backstep into a process.
package app

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

// Main parses the command line into cli and runs the chosen command until it ends or is
// interrupted. Every flag is also the variable BACKSTEP_<NAME>. It does not return.
func Main(name, description string, cli any) {
	const couldNotRun = 2
	paceCollector()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	command := kong.Parse(cli,
		kong.Name(name), kong.Description(description), kong.DefaultEnvars("BACKSTEP"),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Exit(func(code int) { os.Exit(min(code, 1) * couldNotRun) }),
	)
	if err := command.Run(); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(couldNotRun)
	}
	os.Exit(0)
}

type commonFlags struct {
	Config      string        `type:"path" placeholder:"FILE" help:"YAML file that names model providers, prices and a policy."`
	Policy      string        `type:"path" placeholder:"FILE" help:"YAML file with tools, budgets and rules. Replaces the config's policy."`
	IdleTimeout time.Duration `default:"60s" help:"Silence after which a run whose root span never came counts as finished."`
	LogLevel    slog.Level    `default:"info" help:"Least severe messages to log: debug, info, warn or error."`
	Access      accessFlags   `embed:""`
}

type ingestFlags struct {
	OTLPHTTPAddr string `name:"otlp-http-addr" default:"127.0.0.1:4318" help:"Address for OTLP over HTTP."`
	OTLPGRPCAddr string `name:"otlp-grpc-addr" default:"127.0.0.1:4317" help:"Address for OTLP over gRPC."`
}

type dashboardFlags struct {
	HTTPAddr string `name:"http-addr" default:"127.0.0.1:7420" help:"Address for the dashboard, the REST API, health checks and metrics."`
	GRPCAddr string `name:"grpc-addr" default:"127.0.0.1:7421" help:"Address for the gRPC API."`
}

// Serve is the command that does everything in one process.
type Serve struct {
	Data       string `type:"path" default:"~/.backstep" placeholder:"DIR" help:"Folder for the embedded ClickHouse's data (default: ${default})."`
	ClickHouse string `name:"clickhouse" placeholder:"DSN" help:"Use this ClickHouse server, 26.3 or newer, instead of the embedded one."`
	Engine     string `type:"path" placeholder:"FILE" help:"ClickHouse library to embed, instead of the one that npm fetches."`
	Demo       bool   `help:"Run the example agents on a scripted model, into a project of their own."`

	Common    commonFlags    `embed:""`
	Dashboard dashboardFlags `embed:""`
	Ingest    ingestFlags    `embed:""`
}

// Run serves until ctx ends.
func (c *Serve) Run(ctx context.Context) error {
	return run(ctx, roles{
		commonFlags: c.Common, dsn: c.ClickHouse, data: c.Data, engine: c.Engine, demo: c.Demo,
		httpAddr: c.Dashboard.HTTPAddr, dashboard: &c.Dashboard, ingest: &c.Ingest,
	})
}

// Collector is the command that only receives and settles spans.
type Collector struct {
	ClickHouse string `name:"clickhouse" required:"" placeholder:"DSN" help:"The ClickHouse server, 26.3 or newer."`
	HTTPAddr   string `name:"http-addr" default:"127.0.0.1:7422" help:"Address for health checks and metrics."`
	Shard      shard  `default:"0/1" placeholder:"I/N" help:"Settle share I of N, from 0. Every share needs a running collector; with none, this one only receives."`

	Common commonFlags `embed:""`
	Ingest ingestFlags `embed:""`
}

// Run collects until ctx ends.
func (c *Collector) Run(ctx context.Context) error {
	return run(ctx, roles{commonFlags: c.Common, dsn: c.ClickHouse, httpAddr: c.HTTPAddr, ingest: &c.Ingest, shard: c.Shard})
}

// UI is the command that only serves the dashboard, the API and replays.
type UI struct {
	ClickHouse  string   `name:"clickhouse" required:"" placeholder:"DSN" help:"The ClickHouse server, 26.3 or newer."`
	Coordinator *url.URL `placeholder:"URL" help:"The HTTP address of the one UI process that runs replays, alerts and sweeps. That one is started without this."`

	Common    commonFlags    `embed:""`
	Dashboard dashboardFlags `embed:""`
}

// Run serves until ctx ends.
func (c *UI) Run(ctx context.Context) error {
	if u := c.Coordinator; u != nil && (u.Scheme != "http" && u.Scheme != "https" || u.Host == "") {
		return fmt.Errorf("--coordinator is %q; give a URL such as http://coordinator:7420", u.Redacted())
	}
	return run(ctx, roles{commonFlags: c.Common, dsn: c.ClickHouse, httpAddr: c.Dashboard.HTTPAddr, dashboard: &c.Dashboard, coordinator: c.Coordinator})
}

// shard is one of several equal shares of the traces. The zero value is all of them.
type shard struct {
	index, count int
	none         bool
}

func (s *shard) UnmarshalText(text []byte) error {
	if s.none = string(text) == "none"; s.none {
		return nil
	}
	_, err := fmt.Sscanf(string(text)+"\n", "%d/%d\n", &s.index, &s.count)
	if err != nil || s.index < 0 || s.index >= s.count {
		return fmt.Errorf("%q is not I/N with I from 0 to N-1, such as 0/2, or none", text)
	}
	return nil
}
