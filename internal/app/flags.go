package app

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/alecthomas/kong"
)

type commonFlags struct {
	Config      string        `type:"path" placeholder:"FILE" help:"YAML file that names model providers, prices and a policy."`
	Policy      string        `type:"path" placeholder:"FILE" help:"YAML file with tools, budgets and rules. Replaces the config's policy."`
	IdleTimeout time.Duration `default:"60s" help:"Silence after which a run whose root span never came counts as finished."`
	LogLevel    slog.Level    `default:"info" help:"Least severe messages to log: debug, info, warn or error."`
	LogFormat   string        `enum:"text,json" default:"text" help:"How the log on standard error is written: text or json."`
	TraceTo     *url.URL      `placeholder:"URL" help:"Send traces of Backstep's own work to this OTLP/HTTP endpoint."`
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

// serveCommand does everything in one process.
type serveCommand struct {
	Data       string `type:"path" placeholder:"DIR" help:"Folder for the embedded ClickHouse's data (default: ~/.backstep)."`
	ClickHouse string `name:"clickhouse" placeholder:"DSN" help:"Use this ClickHouse server, 26.3 or newer, instead of the embedded one."`
	Engine     string `type:"path" placeholder:"FILE" help:"ClickHouse library to embed, instead of the one that npm fetches."`
	Demo       bool   `help:"Run the example agents on a scripted model, into a project of their own."`

	Common    commonFlags    `embed:""`
	Dashboard dashboardFlags `embed:""`
	Ingest    ingestFlags    `embed:""`
}

// Run serves until ctx ends.
func (c *serveCommand) Run(ctx context.Context) error { return run(ctx, c.roles()) }

func (c *serveCommand) roles() roles {
	// The parser would look ~ up in the list of users, where a container's or a service's has no home.
	if home, err := os.UserHomeDir(); c.Data == "" && err == nil {
		c.Data = filepath.Join(home, ".backstep")
	}
	return roles{
		commonFlags: c.Common, dsn: c.ClickHouse, data: c.Data, engine: c.Engine, demo: c.Demo,
		httpAddr: c.Dashboard.HTTPAddr, dashboard: &c.Dashboard, ingest: &c.Ingest,
	}
}

// collectorCommand only receives and settles spans.
type collectorCommand struct {
	ClickHouse string `name:"clickhouse" required:"" placeholder:"DSN" help:"The ClickHouse server, 26.3 or newer."`
	HTTPAddr   string `name:"http-addr" default:"127.0.0.1:7422" help:"Address for health checks and metrics."`
	Shard      shard  `default:"0/1" placeholder:"I/N" help:"Settle share I of N, from 0. Every share needs a running collector; with none, this one only receives."`

	Common  commonFlags      `embed:""`
	Ingest  ingestFlags      `embed:""`
	Version kong.VersionFlag `env:"-" help:"Print the version."`
}

// Run collects until ctx ends.
func (c *collectorCommand) Run(ctx context.Context) error {
	return run(ctx, roles{commonFlags: c.Common, dsn: c.ClickHouse, httpAddr: c.HTTPAddr, ingest: &c.Ingest, shard: c.Shard})
}

// uiCommand only serves the dashboard, the API and replays.
type uiCommand struct {
	ClickHouse  string   `name:"clickhouse" required:"" placeholder:"DSN" help:"The ClickHouse server, 26.3 or newer."`
	Coordinator *url.URL `placeholder:"URL" help:"The HTTP address of the one UI process that runs replays, alerts and sweeps. That one is started without this."`

	Common    commonFlags      `embed:""`
	Dashboard dashboardFlags   `embed:""`
	Version   kong.VersionFlag `env:"-" help:"Print the version."`
}

// Run serves until ctx ends.
func (c *uiCommand) Run(ctx context.Context) error {
	if c.Coordinator != nil {
		if err := checkWebAddress("--coordinator", c.Coordinator, "http://coordinator:7420"); err != nil {
			return err
		}
	}
	return run(ctx, roles{commonFlags: c.Common, dsn: c.ClickHouse, httpAddr: c.Dashboard.HTTPAddr, dashboard: &c.Dashboard, coordinator: c.Coordinator})
}

func checkWebAddress(flag string, address *url.URL, example string) error {
	if address.Scheme != "http" && address.Scheme != "https" || address.Host == "" {
		return fmt.Errorf("%s is %q; give a URL such as %s", flag, address.Redacted(), example)
	}
	return nil
}

// temporaryRoles are those of a server on free ports, for one command.
func temporaryRoles(config, policy, data, engine string) roles {
	const anyPort = "127.0.0.1:0"
	return roles{
		commonFlags: commonFlags{Config: config, Policy: policy, IdleTimeout: time.Minute, LogLevel: slog.LevelWarn},
		data:        data, engine: engine, temporary: true, httpAddr: anyPort, dashboard: &dashboardFlags{GRPCAddr: anyPort}, ingest: &ingestFlags{anyPort, anyPort},
	}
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
