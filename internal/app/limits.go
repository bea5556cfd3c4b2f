package app

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/internal/api"
	"github.com/backstep-dev/backstep/internal/ingest"
	"github.com/backstep-dev/backstep/internal/store"
)

const (
	defaultQueryTime        = "30s"
	defaultRecordsPerSecond = 100_000
	defaultMiBPerSecond     = 500
	// largestLimit keeps a number of MiB from overflowing as bytes.
	largestLimit = 1_000_000_000
)

// limitsConfig is the config's limits. What is nil has its default.
type limitsConfig struct {
	Rate              rateConfig            `yaml:"rate"`
	ProjectRates      map[string]rateConfig `yaml:"project_rates"`
	QueryTime         string                `yaml:"query_time"`
	ConcurrentReplays *int64                `yaml:"concurrent_replays"`
	TraceMiB          *int64                `yaml:"trace_mib"`
	EngineMemoryMiB   *int64                `yaml:"engine_memory_mib"`
	FreeDiskMiB       *int64                `yaml:"free_disk_mib"`

	// queryTime is set by checkLimits.
	queryTime time.Duration
}

type rateConfig struct {
	Records *int64 `yaml:"records_per_second"`
	MiB     *int64 `yaml:"mib_per_second"`
}

// checkLimits runs before the ports and the store are opened.
func (p *process) checkLimits() (err error) {
	c := &p.config.Limits
	var faults []error
	if c.queryTime, err = time.ParseDuration(cmp.Or(c.QueryTime, defaultQueryTime)); err != nil || c.queryTime < time.Second {
		faults = append(faults, fmt.Errorf("limits.query_time is %.40q; it must be a second or more, with its unit, such as 30s or 2m", c.QueryTime))
	}
	atLeast := func(least int64, key string, value *int64) {
		if value != nil && (*value < least || *value > largestLimit) {
			faults = append(faults, fmt.Errorf("limits.%s is %d; it must be from %d to %d", key, *value, least, largestLimit))
		}
	}
	rate := func(key string, r rateConfig) {
		atLeast(1, key+".records_per_second", r.Records)
		atLeast(1, key+".mib_per_second", r.MiB)
	}
	rate("rate", c.Rate)
	for _, project := range slices.Sorted(maps.Keys(c.ProjectRates)) {
		if err := store.CheckProject(project); err != nil {
			faults = append(faults, fmt.Errorf("limits.project_rates: %w", err))
		}
		rate("project_rates."+project, c.ProjectRates[project])
	}
	atLeast(1, "concurrent_replays", c.ConcurrentReplays)
	atLeast(1, "trace_mib", c.TraceMiB)
	atLeast(512, "engine_memory_mib", c.EngineMemoryMiB)
	atLeast(16, "free_disk_mib", c.FreeDiskMiB)
	return errors.Join(faults...)
}

func (p *process) limitIngest(options *ingest.Options) {
	c := p.config.Limits
	records, mib := cmp.Or(c.Rate.Records, new(int64(defaultRecordsPerSecond))), cmp.Or(c.Rate.MiB, new(int64(defaultMiBPerSecond)))
	options.Rate = func(project string) ingest.Rate {
		own := c.ProjectRates[project]
		return ingest.Rate{Records: *cmp.Or(own.Records, records), Bytes: bytesOf(cmp.Or(own.MiB, mib))}
	}
}

func (p *process) limitAPI(options *api.Options) {
	options.QueryTime = p.config.Limits.queryTime
	if most := p.config.Limits.ConcurrentReplays; most != nil {
		options.MaxRunningReplays = int(*most)
	}
}

// bytesOf gives zero, which asks for the default, for nil.
func bytesOf(mib *int64) int64 {
	if mib == nil {
		return 0
	}
	return *mib << 20
}
