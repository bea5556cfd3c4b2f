package app

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/backstep-dev/backstep/internal/store"
)

const (
	defaultPurgeDelay            = time.Hour
	minPurgeDelay, maxPurgeDelay = 4 * time.Second, 24 * time.Hour
	// ClickHouse's dates begin in 1970.
	maxRetentionDays     = 10_000
	maxRetentionProjects = 500
	// sweepRetry is the longest wait after a sweep has failed.
	sweepRetry = time.Minute
)

// retentionConfig is the config's retention.
type retentionConfig struct {
	Default    string            `yaml:"default"`
	Projects   map[string]string `yaml:"projects"`
	PurgeDelay string            `yaml:"purge_delay"`
}

// retention is the process's part in expiring and deleting.
type retention struct {
	keepDays   store.Retention
	purgeDelay time.Duration
}

// checkRetention runs before the ports and the store are opened.
func (p *process) checkRetention() (err error) {
	c := p.config.Retention
	if p.purgeDelay = defaultPurgeDelay; c.PurgeDelay != "" {
		if p.purgeDelay, err = time.ParseDuration(c.PurgeDelay); err != nil || p.purgeDelay < minPurgeDelay || p.purgeDelay > maxPurgeDelay {
			return fmt.Errorf("retention.purge_delay is %.40q; give a time from 4s to 24h, such as 1h", c.PurgeDelay)
		}
	}
	if c.Default != "" {
		if p.keepDays.Default, err = parseDays("retention.default", c.Default); err != nil {
			return err
		}
	}
	if len(c.Projects) > maxRetentionProjects {
		return fmt.Errorf("retention.projects has %d projects, and the limit is %d", len(c.Projects), maxRetentionProjects)
	}
	p.keepDays.Projects = map[string]int{}
	for _, project := range slices.Sorted(maps.Keys(c.Projects)) {
		if err := store.CheckProject(project); err != nil {
			return fmt.Errorf("retention.projects: %w", err)
		}
		if p.keepDays.Projects[project], err = parseDays("retention.projects."+project, c.Projects[project]); err != nil {
			return err
		}
	}
	return nil
}

// parseDays returns 0 for forever. It refuses a bare number and 0d, since a guess could delete data.
func parseDays(key, given string) (int, error) {
	if given == "forever" {
		return 0, nil
	}
	number, inDays := strings.CutSuffix(given, "d")
	days, err := strconv.Atoi(number)
	if !inDays || err != nil || days < 1 || days > maxRetentionDays {
		return 0, fmt.Errorf("%s is %.40q; give whole days from 1d to %dd, such as 30d, or forever", key, given, maxRetentionDays)
	}
	return days, nil
}

// startRetention runs once the store is migrated. Only the coordinator sweeps.
func (p *process) startRetention(ctx context.Context) error {
	if p.keepsHouse() {
		p.inBackground(func() { p.sweep(ctx) })
	}
	return nil
}

// sweep spends the purge delay so: a quarter until the next sweep, a quarter for its work, and half
// for ClickHouse to drop the files.
func (p *process) sweep(ctx context.Context) {
	swept := promauto.With(p.metrics).NewGauge(prometheus.GaugeOpts{
		Name: "backstep_sweep_last_success_timestamp_seconds", Help: "When the last sweep that succeeded began.",
	})
	gap := p.purgeDelay / 4
	for {
		began, wait := time.Now(), gap
		switch err := p.store.Sweep(ctx, p.keepDays, p.purgeDelay/2); {
		case ctx.Err() != nil:
			return
		case err != nil:
			wait = min(gap, sweepRetry)
			p.logger.Warn("a sweep failed and will be tried again, so deleted or expired data may still be on the disk", "in", wait, "error", err)
		default:
			swept.Set(float64(began.UnixMilli()) / 1000)
			if wait -= time.Since(began); wait < 0 {
				p.logger.Warn("a sweep took over a quarter of retention.purge_delay, so deleted data may leave the disk late", "took", time.Since(began).Round(time.Millisecond))
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(wait, gap/4)):
		}
	}
}
