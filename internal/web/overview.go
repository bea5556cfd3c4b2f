package web

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/labstack/echo/v4"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/backstep-dev/backstep/internal/search"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	defaultRange = "7d"
	// judged is the term for the runs that a pass rate counts.
	judged = "verdict:pass,fail"
	// maxBreakdown is how many values of a field are read, and maxTableRows how many of them are shown.
	maxBreakdown, maxTableRows = 200, 10
	maxSeries                  = 6
	maxChanges                 = 8
	maxPoints                  = 20_000
	queriesAtOnce              = 4
)

var splits = []choice{{"", "Nothing"}, {"agent", "Agent"}, {"model", "Model"}, {"prompt", "Prompt version"}, {"release", "Release"}}

type overviewView struct {
	scope
	searchFault string
	// total is nil when no run is in scope.
	total *pb.RunGroup
	// by holds the largest groups of each field.
	by   map[string][]*pb.RunGroup
	axis timeAxis
	// These are grouped by period too. The split's value, if there is one, is the last key of the first two.
	verdictsOverTime, gradesOverTime, faultsOverTime, runsOverTime []*pb.RunGroup
}

func (v *overviewView) split() string { return v.params.Get("split") }

func (s *server) showOverview(c echo.Context) error {
	ctx := c.Request().Context()
	v := &overviewView{scope: s.site(c.QueryParam("project")).under("/overview").scopeAt(c, "/overview", "split", "as", "all")}
	if titleOf(splits, v.split()) == "" {
		return status.Errorf(codes.InvalidArgument, "split must be agent, model, prompt or release, not %q", label(v.split()))
	}
	tried := []string{v.params.Get("range")}
	if tried[0] == "" && !v.isBounded() {
		tried = []string{defaultRange, allTime}
	}
	for i := 0; i < len(tried) && v.total == nil; i++ {
		v.params.Set("range", tried[i])
		measured, err := s.insights.MeasureRuns(ctx, &pb.MeasureRunsRequest{Project: v.project, Query: v.search(), Skip: allBut("run_times")})
		if v.searchFault, err = mistake(err); err != nil {
			return err
		}
		if v.project = cmp.Or(measured.GetProject(), v.project); len(measured.GetGroups()) > 0 {
			v.total = measured.GetGroups()[0]
		}
	}
	if v.total != nil {
		if err := cmp.Or(s.loadBreakdowns(ctx, v), s.loadTrends(ctx, v)); err != nil {
			return err
		}
	}
	return render(c, http.StatusOK, overviewPage(v))
}

// allBut returns the slow parts of a measure, less the one that is shown.
func allBut(shown string) []string {
	return slices.DeleteFunc([]string{"run_times", "tool_times", "examples"}, func(part string) bool { return part == shown })
}

// measurer asks for several groupings of an overview's runs at once.
type measurer struct {
	*errgroup.Group
	ask func(into *[]*pb.RunGroup, terms string, request *pb.MeasureRunsRequest)
}

func (s *server) measurer(ctx context.Context, v *overviewView) measurer {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(queriesAtOnce)
	return measurer{group, func(into *[]*pb.RunGroup, terms string, request *pb.MeasureRunsRequest) {
		request.Project, request.Query = v.project, v.search(terms)
		group.Go(func() error {
			measured, err := s.insights.MeasureRuns(ctx, request)
			*into = measured.GetGroups()
			return err
		})
	}}
}

// loadBreakdowns also finds the newest run, where the time axis ends.
func (s *server) loadBreakdowns(ctx context.Context, v *overviewView) error {
	fields := []string{"fault", "tool", "stop", "route", "agent", "model", "prompt", "release"}
	groups, m := make([][]*pb.RunGroup, len(fields)), s.measurer(ctx, v)
	for i, field := range fields {
		m.ask(&groups[i], "", &pb.MeasureRunsRequest{GroupBy: []string{field}, Limit: maxBreakdown, Skip: allBut(map[string]string{"fault": "examples", "tool": "tool_times"}[field])})
	}
	newest, err := s.runs.ListRuns(ctx, &pb.ListRunsRequest{Project: v.project, Query: v.search("is:finished"), PageSize: 1, SkipTotal: true})
	if err := cmp.Or(m.Wait(), err); err != nil {
		return err
	}
	v.by = map[string][]*pb.RunGroup{}
	for i, field := range fields {
		v.by[field] = groups[i]
	}
	end := time.Now()
	if runs := newest.GetRuns(); len(runs) > 0 && runs[0].GetStartTime().GetSeconds() > 0 && runs[0].GetStartTime().AsTime().Before(end) {
		end = runs[0].GetStartTime().AsTime()
	}
	v.axis = newTimeAxis(v.total.GetFirstTime().AsTime(), end)
	return nil
}

func (s *server) loadTrends(ctx context.Context, v *overviewView) error {
	m := s.measurer(ctx, v)
	overTime := func(fields ...string) *pb.MeasureRunsRequest {
		return &pb.MeasureRunsRequest{GroupBy: fields, Period: durationpb.New(v.axis.period), Limit: maxPoints, Skip: allBut("")}
	}
	m.ask(&v.runsOverTime, "", overTime())
	if split := v.split(); split == "" {
		m.ask(&v.gradesOverTime, "", overTime("grade"))
	} else {
		drawn := anyOf(split, first(v.by[split], maxSeries))
		m.ask(&v.verdictsOverTime, drawn, overTime(split))
		m.ask(&v.gradesOverTime, drawn, overTime("grade", split))
	}
	m.ask(&v.faultsOverTime, "", overTime("fault"))
	err := m.Wait()
	if v.split() == "" {
		v.verdictsOverTime = v.runsOverTime
	}
	return err
}

// anyOf is a term for the runs of any of some groups.
func anyOf(field string, groups []*pb.RunGroup) string {
	var values []string
	for _, g := range groups {
		values = append(values, search.Quote(g.GetKeys()[0]))
	}
	if values == nil {
		return ""
	}
	return field + ":" + strings.Join(values, ",")
}

// seriesNames are the split's values that are drawn, or one empty name.
func (v *overviewView) seriesNames() (names []string) {
	if v.split() == "" {
		return []string{""}
	}
	for _, g := range first(v.by[v.split()], maxSeries) {
		names = append(names, g.GetKeys()[0])
	}
	return names
}

// charts are the pass rate of whole runs, and then of each grader that passed or failed any.
func (v *overviewView) charts() []*chart {
	names := v.seriesNames()
	place := func(c *chart, g *pb.RunGroup, passed, failed int32) {
		name := ""
		if v.split() != "" {
			name = g.GetKeys()[len(g.GetKeys())-1]
		}
		c.add(slices.Index(names, name), v.axis.indexOf(g.GetPeriodStart().AsTime()), passed, failed)
	}
	whole := newChart("Whole runs", judged, "verdict:fail", len(names), v.axis.count)
	for _, g := range v.verdictsOverTime {
		place(whole, g, g.GetPassed(), g.GetFailed())
	}
	ofGrader := map[string]*chart{}
	var graders []string
	for _, g := range v.gradesOverTime {
		grader, passed := strings.CutSuffix(g.GetKeys()[0], ":pass")
		grader, failed := strings.CutSuffix(grader, ":fail")
		if !passed && !failed {
			continue
		}
		if ofGrader[grader] == nil {
			graded := term("grade", grader+":pass") + "," + search.Quote(grader+":fail")
			ofGrader[grader], graders = newChart(graderTitle(grader), graded, term("grade", grader+":fail"), len(names), v.axis.count), append(graders, grader)
		}
		if passed {
			place(ofGrader[grader], g, g.GetRuns(), 0)
		} else {
			place(ofGrader[grader], g, 0, g.GetRuns())
		}
	}
	slices.SortFunc(graders, func(a, b string) int { return cmp.Or(headlineRank(a)-headlineRank(b), cmp.Compare(a, b)) })
	charts := []*chart{whole}
	for _, grader := range graders {
		charts = append(charts, ofGrader[grader])
	}
	return charts
}

// pointLink lists the runs behind one point of a chart.
func (v *overviewView) pointLink(c *chart, series string, period int) string {
	if v.split() != "" {
		series = term(v.split(), series)
	}
	return v.runsLink(c.judged, series, v.axis.term(period))
}

// timeMark is a period, after the first, in which agents, models, prompts or releases first appear.
type timeMark struct {
	period int
	// firsts hold each one's field and value.
	firsts []fact
}

// marks are for the values with the most runs, of the split's field if there is one. The oldest is first.
func (v *overviewView) marks() (marks []timeMark) {
	type arrival struct {
		fact
		*pb.RunGroup
	}
	var late []arrival
	for _, split := range splits[1:] {
		for _, g := range v.by[split.value] {
			if v.axis.indexOf(g.GetFirstTime().AsTime()) > 0 && cmp.Or(v.split(), split.value) == split.value {
				late = append(late, arrival{fact{split.value, g.GetKeys()[0]}, g})
			}
		}
	}
	slices.SortStableFunc(late, func(a, b arrival) int { return cmp.Compare(b.GetRuns(), a.GetRuns()) })
	for period := range v.axis.count {
		mark := timeMark{period: period}
		for _, f := range first(late, maxChanges) {
			if v.axis.indexOf(f.GetFirstTime().AsTime()) == period {
				mark.firsts = append(mark.firsts, f.fact)
			}
		}
		if mark.firsts != nil {
			marks = append(marks, mark)
		}
	}
	return marks
}

// listed gives the groups of a field that its table shows.
func (v *overviewView) listed(field string) []*pb.RunGroup {
	if v.params.Get("all") == field {
		return v.by[field]
	}
	return first(v.by[field], maxTableRows)
}

// trend gives, for each period, the share of runs with a fault, as a part of the highest such share.
func (v *overviewView) trend(fault string) []float64 {
	shares, runs := make([]float64, v.axis.count), make([]float64, v.axis.count)
	for _, g := range v.runsOverTime {
		runs[v.axis.indexOf(g.GetPeriodStart().AsTime())] += float64(g.GetRuns())
	}
	for _, g := range v.faultsOverTime {
		if i := v.axis.indexOf(g.GetPeriodStart().AsTime()); g.GetKeys()[0] == fault {
			shares[i] += float64(g.GetRuns()) / max(runs[i], 1)
		}
	}
	highest := max(slices.Max(shares), 1e-9)
	for i := range shares {
		shares[i] /= highest
	}
	return shares
}

func (v *overviewView) shareOfRuns(g *pb.RunGroup) float64 {
	return float64(g.GetRuns()) / float64(v.total.GetRuns())
}

// measureText words a measure of a group, and is empty for one that is unknown.
func measureText(g *pb.RunGroup, name string) string {
	value, known := g.GetMeasures()[name]
	switch {
	case !known:
		return ""
	case strings.HasSuffix(name, "_rate"):
		return percent(value)
	case strings.HasPrefix(name, "cost_"):
		return dollars(&value)
	case strings.HasSuffix(name, "_seconds"):
		return duration(time.Duration(value * float64(time.Second)))
	}
	return tenths(value)
}

// tile is a headline figure. Its link, if any, leads to the runs behind it.
type tile struct{ title, value, note, link string }

func (v *overviewView) tiles() []tile {
	g := v.total
	noted := func(name, before, after string) string {
		if text := measureText(g, name); text != "" {
			return before + text + after
		}
		return ""
	}
	return []tile{
		{"Runs", number(g.GetRuns()), noted("cost_usd", "", " in all"), v.runsLink()},
		{"Pass rate", measureText(g, "pass_rate"), number(g.GetFailed()) + " failed", v.runsLink(judged)},
		{"Recovery rate", measureText(g, "recovery_rate"), "passed, of " + number(g.GetRunsWithErrors()) + " runs with a tool error", v.runsLink("error:*")},
		{"Steps per success", measureText(g, "steps_per_success"), "failed runs included", v.runsLink() + "&sort=most_steps"},
		{"Cost per success", measureText(g, "cost_per_success"), noted("cost_per_run", "", " a run"), v.runsLink("cost>=0") + "&sort=costliest"},
		{"Cache hit rate", measureText(g, "cache_hit_rate"), "of input tokens", v.runsLink() + "&sort=most_tokens"},
		{"Median duration", measureText(g, "median_seconds"), noted("p95_seconds", "p95 ", ""), v.runsLink() + "&sort=slowest"},
	}
}
