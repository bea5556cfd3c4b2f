package app

import (
	"context"
	"os"
	"path/filepath"

	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/store/embedded"
)

func (p *process) openStore(ctx context.Context) error {
	limits := p.config.Limits
	options := store.Options{DSN: p.dsn, QueryTime: limits.queryTime, MaxTraceBytes: bytesOf(limits.TraceMiB)}
	if p.dsn == "" {
		engine, err := embedded.Start(ctx, embedded.Options{
			Dir: filepath.Join(p.data, "clickhouse"), Library: p.engine, Progress: os.Stderr, Logger: p.logger,
			Schema: store.LatestSchema(), MaxMemory: bytesOf(limits.EngineMemoryMiB), MinFreeDisk: bytesOf(limits.FreeDiskMiB),
		})
		if err != nil {
			return err
		}
		p.closeOnStop("the engine", engine.Close)
		options.DSN, options.Guard = engine.DSN(), engine.Guard
	}
	var err error
	if p.store, err = store.Open(ctx, options); err != nil {
		return err
	}
	p.closeOnStop("the store", p.store.Close)
	return p.store.Migrate(ctx)
}
