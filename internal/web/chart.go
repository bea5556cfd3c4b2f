package web

import (
	"fmt"
	"slices"
	"time"
)

const maxPeriods = 40

const day = 24 * time.Hour

var periods = []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, day, 7 * day, 30 * day, 90 * day, 365 * day}

// timeAxis is a row of equal periods, counted from 1970 as MeasureRuns counts them.
type timeAxis struct {
	start  time.Time
	period time.Duration
	count  int
}

func newTimeAxis(from, to time.Time) (axis timeAxis) {
	for _, period := range periods {
		start := time.Unix(0, from.UnixNano()/int64(period)*int64(period)).UTC()
		if axis = (timeAxis{start, period, int(max(to.Sub(start), 0)/period) + 1}); axis.count <= maxPeriods {
			break
		}
	}
	return axis
}

func (a timeAxis) indexOf(t time.Time) int {
	return min(max(int(t.Sub(a.start)/a.period), 0), a.count-1)
}

func (a timeAxis) startOf(i int) time.Time { return a.start.Add(time.Duration(i) * a.period) }

// term selects the runs of one period.
func (a timeAxis) term(i int) string {
	const layout = "2006-01-02T15:04"
	return "time:" + a.startOf(i).Format(layout) + ".." + a.startOf(i+1).Add(-time.Minute).Format(layout)
}

func (a timeAxis) title(i int) string {
	if a.period >= day {
		return a.startOf(i).Format("2 Jan 2006")
	}
	return a.startOf(i).Format("2 Jan 15:04")
}

// x is the middle of a period.
func (a timeAxis) x(i int) string { return extent((float64(i) + 0.5) / float64(a.count)) }

type tally struct{ passed, failed int32 }

func (t tally) runs() int32   { return t.passed + t.failed }
func (t tally) rate() float64 { return float64(t.passed) / float64(t.runs()) }

func (t tally) String() string {
	return fmt.Sprintf("%s (%s of %s)", percent(t.rate()), number(t.passed), number(t.runs()))
}

// chart is a pass rate over time.
type chart struct {
	title string
	// judged is the term for the runs that count, and failing for those that failed.
	judged, failing string
	// series has a tally for each period.
	series [][]tally
}

func newChart(title, judged, failing string, series, periods int) *chart {
	c := &chart{title: title, judged: judged, failing: failing}
	for range series {
		c.series = append(c.series, make([]tally, periods))
	}
	return c
}

// add ignores a series that is not drawn, whose index is -1.
func (c *chart) add(series, period int, passed, failed int32) {
	if series >= 0 {
		c.series[series][period].passed += passed
		c.series[series][period].failed += failed
	}
}

func (c *chart) total(series int) (sum tally) {
	for _, t := range c.series[series] {
		sum = tally{sum.passed + t.passed, sum.failed + t.failed}
	}
	return sum
}

// floor is the rate at the bottom of the chart. Most rates are high, and a drop in one must show.
func (c *chart) floor() float64 {
	lowest := 1.0
	for _, t := range slices.Concat(c.series...) {
		if t.runs() > 0 {
			lowest = min(lowest, t.rate())
		}
	}
	for _, floor := range []float64{0.8, 0.5} {
		if lowest >= floor {
			return floor
		}
	}
	return 0
}

// dot is a period that has runs.
type dot struct {
	tally
	period int
	y      string
}

func (c *chart) dots(series int) (dots []dot) {
	floor := c.floor()
	for i, t := range c.series[series] {
		if t.runs() > 0 {
			dots = append(dots, dot{t, i, extent((1 - t.rate()) / (1 - floor))})
		}
	}
	return dots
}
