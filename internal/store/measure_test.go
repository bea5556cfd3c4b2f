package store

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/internal/testengine"
)

func TestMeasuresCountOnlyARunsLatestSummary(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		s, all := open(t, newDSN(t)), RunQuery{Project: DefaultProject}
		s.onEach(t, "SYSTEM STOP MERGES runs")
		s.put(t, summary(1, func(s *Summary) { s.Models, s.Report.Verdict = []string{"stale"}, grading.VerdictFail }))
		s.put(t, summary(1, func(s *Summary) { s.Version, s.Models = 4, []string{awkward} }), summary(2, func(*Summary) {}))
		groups, err := s.Measure(t.Context(), all, Grouping{Fields: []string{"model"}, Period: time.Hour, Limit: 10})
		if must(t, err); len(groups) != 1 || groups[0].Keys[0] != awkward || groups[0].Runs != 1 || groups[0].Passed != 1 || !groups[0].Period.Equal(noon) {
			t.Errorf("the groups are %+v", groups)
		}
		facets, err := s.Facets(t.Context(), all, []string{"model", "verdict"}, "", 10)
		if must(t, err); !reflect.DeepEqual(facets, []Facet{{"verdict", "pass", 2}, {"model", awkward, 1}}) {
			t.Errorf("the facets are %+v", facets)
		}
		for query, want := range map[string]uint64{"model:" + search.Quote(awkward): 1, "verdict:fail": 0, "-word -label:fail since:2026-03-01": 2} {
			matching, err := search.Parse(query, noon)
			must(t, err)
			hits, runs, err := s.Share(t.Context(), all, matching)
			if must(t, err); hits != want || runs != 2 {
				t.Errorf("%s: %d of %d", query, hits, runs)
			}
		}
		must(t, s.Shelve(t.Context(), Views, DefaultProject, awkward, []byte("\xff\x00")))
		bodies, err := s.Shelved(t.Context(), Views, DefaultProject, 10)
		if must(t, err); len(bodies) != 1 || string(bodies[0]) != "\xff\x00" {
			t.Errorf("the shelf holds %q", bodies)
		}
	})
}

// BenchmarkMeasure reads a million runs over a week, each with eight calls of four tools and seven grades.
func BenchmarkMeasure(b *testing.B) {
	s, all := open(b, testengine.DSN(b)), RunQuery{Project: DefaultProject}
	s.exec(b, `INSERT INTO runs (project, trace_id, first_received, listed_ns, start_ns, end_ns, finished, agent, verdict, cost_usd, models, models_answered,
			tools, grades, calls_by_tool, outcomes_by_tool, errors_by_tool, seconds_by_tool)
		SELECT 'default', sipHash128(number), fromUnixTimestamp64Nano(at), toInt64(1.77e18) + toInt64(number) * 600000000 AS at, at, at + number % 1000 * 10000000, true,
			concat('agent', number % 5), if(number % 10 = 0, 'fail', 'pass'), 0.01, [concat('model', number % 3), 'alias'], 1,
			arrayMap(i -> concat('tool', (number + i) % 20), range(4)), arrayMap(i -> concat('grader', i, ':pass'), range(7)),
			[2, 2, 2, 2], [2, 2, 2, 2], arrayMap(i -> (number + i) % 25 = 0, range(4)), arrayMap(i -> [(number + i) % 100 / 10, 1], range(4))
		FROM numbers(1000000)`)
	for _, by := range []struct {
		fields []string
		period time.Duration
	}{{nil, 0}, {[]string{"model"}, 0}, {[]string{"tool"}, 0}, {[]string{"grade"}, time.Hour}} {
		b.Run(fmt.Sprint(by.fields, by.period), func(b *testing.B) {
			for b.Loop() {
				_, err := s.Measure(b.Context(), all, Grouping{Fields: by.fields, Period: by.period, Limit: 20_000})
				must(b, err)
			}
		})
	}
	b.Run("facets", func(b *testing.B) {
		for b.Loop() {
			_, err := s.Facets(b.Context(), all, []string{"agent", "model", "tool", "verdict"}, "", 10)
			must(b, err)
		}
	})
}
