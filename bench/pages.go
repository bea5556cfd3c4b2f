package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"
)

// The large store holds a month at an even rate, and the small one its last three days.
const (
	storeDays, smallDays = 30, 3
	seedRuns             = 4000
	// diskPerSpan leaves room for the parts that merges have replaced.
	diskPerSpan = 3000
	pageLoads   = 40
)

// pages sends some runs, copies them within ClickHouse, and times the dashboard at two sizes.
func (b *bench) pages(ctx context.Context) error {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(b.dir, &disk); err != nil {
		return err
	}
	if free, needed := disk.Bavail*uint64(disk.Bsize), uint64(b.storeSpans)*diskPerSpan; free < needed { //nolint:gosec // Neither is negative.
		return fmt.Errorf("the large store needs %s free in %s, which has %s; choose another -dir, or fewer -spans", humanize.IBytes(needed), b.dir, humanize.IBytes(free))
	}
	return b.fresh(ctx, b.backstep, func(s *system) error {
		seed := &load{scripts: b.scripts.Agents(), runs: seedRuns}
		if err := seed.send(ctx, s); err != nil {
			return err
		}
		if err := s.awaitGrades(ctx, seedRuns); err != nil {
			return err
		}
		s.stop()
		perDay := int64(b.storeSpans) * seedRuns / seed.spans.Load() / storeDays
		for _, days := range [][2]int{{0, smallDays}, {smallDays, storeDays}} {
			var sample pageSample
			err := inEngine(ctx, s.data, func(conn clickhouse.Conn) error {
				if err := fillDays(ctx, conn, days[0], days[1], perDay); err != nil {
					return err
				}
				return sample.draw(ctx, conn)
			})
			if err != nil {
				return err
			}
			for range b.rounds {
				if err := b.timePages(ctx, s.data, sample); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// copies says what differs in a table's copied rows. Each copy has its own id, time and digits.
var copies = map[string]string{
	"content": "toDate(at) AS day",
	"spans":   "at AS received",
	"documents": "toDate(at) AS day, translate(words, '123456789', digits) AS words, " +
		"arrayMap(v -> translate(v, '123456789', digits), attribute_values) AS attribute_values",
	"runs": "at AS first_received, toUnixTimestamp64Nano(at) AS listed_ns, toUnixTimestamp64Nano(at) AS start_ns, " +
		"toUnixTimestamp64Nano(at) + end_ns - start_ns AS end_ns",
}

// fillDays adds so many runs for each of some spans of 24 hours, counted back from now.
func fillDays(ctx context.Context, conn clickhouse.Conn, from, to int, perDay int64) error {
	exec := func(sql string) error { return conn.Exec(ctx, sql) }
	for table := range copies {
		if err := exec("CREATE TABLE IF NOT EXISTS default." + table + " ENGINE = MergeTree ORDER BY trace_id AS SELECT * FROM backstep." + table + " FINAL"); err != nil {
			return err
		}
	}
	now, rounds := time.Now().Add(-time.Hour).Unix(), (perDay+seedRuns-1)/seedRuns
	for day := from; day < to; day++ {
		fmt.Fprintf(os.Stderr, "writing day %d of %d\n", day+1, storeDays)
		var group errgroup.Group
		group.SetLimit(2)
		for table, replaced := range copies {
			group.Go(func() error {
				return exec(fmt.Sprintf(`
					INSERT INTO backstep.%[1]s
					WITH sipHash128(trace_id, copy) AS id, fromUnixTimestamp64Micro(toInt64((%[3]d - cityHash64(id) %% 86400) * 1000000), 'UTC') AS at
					SELECT seed.* REPLACE (id AS trace_id, %[2]s) FROM default.%[1]s AS seed
					ARRAY JOIN range(%[4]d, %[5]d) AS copy WHERE cityHash64(id, 1) %% %[6]d < %[7]d
					SETTINGS prefer_column_name_to_alias = 1, max_block_size = 1000, max_threads = 1`,
					table, strings.ReplaceAll(replaced, "digits", digitsOf(day)), now-int64(day)*86400, int64(day)*rounds, int64(day+1)*rounds, rounds*seedRuns, perDay))
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return finishMerges(ctx, conn)
}

func digitsOf(day int) string {
	digits := []byte("123456789")
	rand.New(rand.NewPCG(uint64(day), 0)).Shuffle(len(digits), func(i, j int) { digits[i], digits[j] = digits[j], digits[i] }) //nolint:gosec // It must be repeatable.
	return "'" + string(digits) + "'"
}

// finishMerges merges each past day of runs, as ClickHouse does after an hour, and waits until it is at rest.
func finishMerges(ctx context.Context, conn clickhouse.Conn) error {
	var days []string
	err := conn.QueryRow(ctx, "SELECT groupUniqArray(_partition_id) FROM backstep.runs WHERE toDate(first_received) < today()").Scan(&days)
	for _, day := range days {
		err = errors.Join(err, conn.Exec(ctx, "OPTIMIZE TABLE backstep.runs PARTITION ID '"+day+"' FINAL"))
	}
	for merges := uint64(1); merges > 0 && err == nil; {
		err = errors.Join(pause(ctx, 2*time.Second), conn.QueryRow(ctx, "SELECT count() FROM system.merges").Scan(&merges))
	}
	return err
}

// pageSample is what the pages are asked for: other runs and other words each time.
type pageSample struct {
	spans      int64
	ids, codes []string
}

func (p *pageSample) draw(ctx context.Context, conn clickhouse.Conn) error {
	return conn.QueryRow(ctx, fmt.Sprintf(`
		SELECT (SELECT sum(span_count) FROM backstep.runs FINAL), groupArray(lower(hex(trace_id))), groupArray(extract(words, ' (\\w*\\d{3}\\w*) '))
		FROM backstep.documents WHERE trace_id IN (SELECT trace_id FROM backstep.runs WHERE tool_calls > 3 ORDER BY cityHash64(trace_id) LIMIT %d)`, pageLoads)).Scan(&p.spans, &p.ids, &p.codes)
}

func (b *bench) timePages(ctx context.Context, data string, sample pageSample) error {
	s, err := b.backstep.start(ctx, data)
	if err != nil {
		return err
	}
	defer s.stop()
	filters := []string{"verdict:fail", "agent:tau2-bench-retail verdict:pass", "tool:get_user_details steps>30", "code:loop", "since:1d model:gpt-4*"}
	words := []string{"refund", "roaming abroad", "exchange keyboard", "baggage", "cancel reservation"}
	phrases := []string{`"cancel my reservation"`, `"gift card" balance`, `"airplane mode"`, `"travel insurance"`}
	for _, page := range []struct {
		name, path string
		queries    []string
		loads      int
	}{
		{"open a run", "/runs/", sample.ids, pageLoads},
		{"a filtered list", "/runs?q=", filters, pageLoads},
		{"its counts by tool, model and so on, which load after it", "/runs?only=facets&q=", filters, pageLoads},
		{"the overview, of 7 days", "/overview?range=", []string{"7d"}, pageLoads},
		{"the overview, of all time", "/overview?range=", []string{"all"}, pageLoads / 2},
		{"search for an id", "/runs?q=", sample.codes, pageLoads},
		{"search for common words", "/runs?q=", words, pageLoads},
		{"search for a common phrase", "/runs?q=", phrases, pageLoads},
		{"its counts, which load after it (one load)", "/runs?only=counts&q=", phrases, 1},
		{"search for a rare phrase of common words (one load)", "/runs?q=", []string{`"card the gift"`}, 1},
	} {
		var times samples
		for i := range page.loads {
			began := time.Now()
			if _, err := s.fetch(ctx, page.path+url.QueryEscape(page.queries[i%len(page.queries)]), ""); err != nil {
				return err
			}
			times = append(times, time.Since(began).Seconds()*1000)
		}
		b.record("Pages", page.name+", p95, ms", fmt.Sprintf("%.1f million spans", float64(sample.spans)/1e6), times.quantile(0.95))
	}
	return nil
}
