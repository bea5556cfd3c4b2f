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

	"github.com/backstep-dev/backstep/internal/search"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	runsPerPage   = 50
	stripLength   = 14
	valuesOfFacet = 6
	// maxConversationID is the longest id that a stored summary holds whole, and so can be listed by.
	maxConversationID = 512
	// emptyVersion is what the set-up page polls with.
	emptyVersion = "empty"
)

// verdictTab is a tab of the run list. Its value is that of ?verdict=, and terms select its runs.
type verdictTab struct {
	value, title, terms string
	// always keeps the tab while it has no runs.
	always bool
}

var (
	verdictTabs = []verdictTab{
		{"", "All", "", true},
		{"fail", "Failed", "verdict:fail", true},
		{"pass", "Passed", "verdict:pass", true},
		{"not_enough_data", "Not enough data", "verdict:not_enough_data", false},
		{"error", "Grader error", "verdict:error", false},
		{"running", "Running", "verdict:running", false},
	}
	orders = []choice{
		{"newest", "Newest"}, {"oldest", "Oldest"}, {"slowest", "Slowest"},
		{"costliest", "Costliest"}, {"most_steps", "Most steps"}, {"most_tokens", "Most tokens"},
	}
	facetFields = []choice{
		{"code", "Finding"}, {"agent", "Agent"}, {"tool", "Tool"}, {"model", "Model"},
		{"stop", "Stop reason"}, {"release", "Release"}, {"environment", "Environment"},
	}
)

type listView struct {
	scope
	tab       verdictTab
	list      *pb.ListRunsResponse
	version   string
	firstPage bool
	// searchFault says why the search cannot be read.
	searchFault string

	// verdicts counts the runs of each tab. It and facets are nil until they are loaded.
	verdicts map[string]int32
	facets   map[string][]*pb.Facet
	views    []*pb.View
}

// order puts a conversation's runs as they were said, unless the reader chose otherwise.
func (v listView) order() string {
	if v.params.Get("conversation") != "" {
		return cmp.Or(v.params.Get("sort"), "oldest")
	}
	return cmp.Or(v.params.Get("sort"), "newest")
}

// searchWith is the page's search within its conversation, if it has one.
func (v listView) searchWith(terms string) string {
	if id := v.params.Get("conversation"); id != "" {
		return v.search(terms, term("conversation", id))
	}
	return v.search(terms)
}

func (v listView) wholeSearch() string { return v.searchWith(v.tab.terms) }

func (s *server) listRuns(c echo.Context) error {
	ctx := c.Request().Context()
	v := listView{scope: s.site(c.QueryParam("project")).scopeAt(c, "/runs", "verdict", "conversation", "sort", "live"), firstPage: c.QueryParam("page") == ""}
	tab := slices.IndexFunc(verdictTabs, func(tab verdictTab) bool { return strings.EqualFold(tab.value, v.params.Get("verdict")) })
	if tab < 0 {
		return status.Errorf(codes.InvalidArgument, "verdict must be pass, fail, not_enough_data, error or running, not %q", label(v.params.Get("verdict")))
	}
	v.tab = verdictTabs[tab]
	v.params.Set("verdict", v.tab.value)
	if only := c.QueryParam("only"); only == "facets" || only == "counts" {
		if err := s.loadCounts(ctx, &v, only == "counts", true); err != nil {
			return err
		}
		return render(c, http.StatusOK, lateCounts(v))
	}
	list, err := s.runs.ListRuns(ctx, &pb.ListRunsRequest{
		Project: v.project, Query: v.wholeSearch(), OrderBy: v.order(), PageSize: runsPerPage, PageToken: c.QueryParam("page"), SkipTotal: true,
	})
	if v.search() != "" && status.Code(err) == codes.InvalidArgument {
		v.searchFault = status.Convert(err).Message()
		return render(c, http.StatusOK, listPage(v))
	} else if err != nil {
		return err
	}
	v.list, v.project, v.version = list, list.GetProject(), versionOf(list)
	hasNoRuns := len(list.GetRuns()) == 0 && v.wholeSearch() == "" && v.firstPage
	switch {
	case hasNoRuns && alreadySeen(c, emptyVersion) || alreadySeen(c, v.version):
		return c.NoContent(http.StatusNoContent)
	case hasNoRuns:
		return render(c, http.StatusOK, setupPage(v.site, newSetup(s.OTLPEndpoint, v.project, s.Gate.Required())))
	}
	// What takes longest is left for the page to ask for, unless nobody is waiting.
	isRefresh := c.QueryParam("seen") != ""
	parsed, _ := search.Parse(v.search(), time.Now()) // The list has read it.
	isSlowToCount := parsed.ReadsText() && (list.GetNextPageToken() != "" || !v.firstPage)
	var group errgroup.Group
	group.Go(func() error { return s.loadCounts(ctx, &v, isRefresh || !isSlowToCount, isRefresh) })
	saved, err := s.insights.ListViews(ctx, &pb.ListViewsRequest{Project: v.project})
	if err := cmp.Or(group.Wait(), err); err != nil {
		return err
	}
	v.views = saved.GetViews()
	return render(c, http.StatusOK, listPage(v))
}

// count is that of a tab's runs, or nothing while it is unknown.
func (v listView) count(tab verdictTab) string {
	if v.verdicts == nil {
		return ""
	}
	return number(v.verdicts[tab.value])
}

// missing is the ?only= that loads what the view lacks.
func (v listView) missing() string {
	if v.verdicts == nil {
		return "counts"
	}
	return "facets"
}

func (s *server) loadCounts(ctx context.Context, v *listView, verdicts, facets bool) error {
	// The tabs count the search without the chosen one. Where that is the whole search, one request does for both.
	fields := map[string][]string{}
	if verdicts {
		fields[v.searchWith("")], v.verdicts = []string{"verdict"}, map[string]int32{}
	}
	if facets {
		for _, field := range facetFields {
			fields[v.wholeSearch()] = append(fields[v.wholeSearch()], field.value)
		}
		v.facets = map[string][]*pb.Facet{}
	}
	for query, fields := range fields {
		counted, err := s.insights.ListFacets(ctx, &pb.ListFacetsRequest{Project: v.project, Query: query, Fields: fields, Limit: valuesOfFacet})
		if err != nil {
			return err
		}
		for _, f := range counted.GetFacets() {
			if f.GetField() == "verdict" {
				v.verdicts[f.GetValue()] = f.GetRuns()
				v.verdicts[""] += f.GetRuns()
			} else {
				v.facets[f.GetField()] = append(v.facets[f.GetField()], f)
			}
		}
	}
	return nil
}

func (s *server) saveView(c echo.Context) error {
	form, err := readForm(c)
	if err != nil {
		return err
	}
	at := s.site(c.QueryParam("project"))
	view, err := s.insights.PutView(c.Request().Context(), &pb.PutViewRequest{
		Project: at.project, View: &pb.View{Name: form.Get("name"), Query: form.Get("q"), OrderBy: form.Get("sort")},
	})
	if err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, at.link("/runs", "q", view.GetQuery(), "sort", view.GetOrderBy()))
}

func (s *server) deleteView(c echo.Context) error {
	form, err := readForm(c)
	if err != nil {
		return err
	}
	at := s.site(c.QueryParam("project"))
	if _, err := s.insights.DeleteView(c.Request().Context(), &pb.DeleteViewRequest{Project: at.project, Name: form.Get("name")}); err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, at.link("/runs"))
}
