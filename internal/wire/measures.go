package wire

import (
	"math"

	"github.com/backstep-dev/backstep/internal/store"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// Measures gives each measure of a group by its name. One that is unknown is not finite.
func Measures(g store.Group) map[string]float64 {
	per := func(amount, count uint64) float64 { return float64(amount) / float64(count) }
	quantile := func(seconds []float64, i int) float64 {
		if i >= len(seconds) {
			return math.NaN()
		}
		return seconds[i]
	}
	measures := map[string]float64{
		"runs": float64(g.Runs), "pass_rate": per(g.Passed, g.Passed+g.Failed), "recovery_rate": per(g.Recovered, g.WithErrors),
		"steps_per_success": per(g.Steps, g.Passed), "cost_per_success": g.CostUSD / float64(g.PricedPassed), "cost_per_run": g.CostUSD / float64(g.Priced),
		"cost_usd": g.CostUSD, "cache_hit_rate": g.CacheRead / g.CacheInput, "tool_error_rate": per(g.ToolErrors, g.ToolOutcomes),
		"median_seconds": quantile(g.RunSeconds, 0), "p95_seconds": quantile(g.RunSeconds, 1),
		"tool_median_seconds": quantile(g.ToolSeconds, 0), "tool_p95_seconds": quantile(g.ToolSeconds, 1),
	}
	if g.Priced == 0 {
		measures["cost_usd"] = math.NaN()
	}
	return measures
}

// Group converts a group.
//
//nolint:gosec // Counts of rows fit.
func Group(g store.Group) *pb.RunGroup {
	group := &pb.RunGroup{
		Keys: g.Keys, PeriodStart: timestamp(g.Period), FirstTime: timestamp(g.First), ExampleRunIds: g.Examples, Measures: Measures(g),
		Runs: int32(g.Runs), Passed: int32(g.Passed), Failed: int32(g.Failed), RunsWithErrors: int32(g.WithErrors), Recovered: int32(g.Recovered),
		ToolCalls: int64(g.ToolCalls), ToolErrors: int64(g.ToolErrors),
	}
	for name, value := range group.GetMeasures() {
		if math.IsNaN(value) || math.IsInf(value, 0) {
			delete(group.GetMeasures(), name)
		}
	}
	return group
}
