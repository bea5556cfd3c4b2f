package web

import (
	"net/http"

	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	spansPerPage  = 300
	maxAttributes = 500
	maxSpanIndent = 12
)

type spansView struct {
	*runView
	list *pb.ListSpansResponse
	// page is the token that gave list.
	page string
	// span is the selected one, and nil when the trace has none.
	span *pb.Span
}

func (s *server) showSpans(c echo.Context) error {
	v, err := s.loadRun(c.Request().Context(), c.QueryParam("project"), c.Param("id"))
	if err != nil {
		return err
	}
	if alreadySeen(c, v.version()) {
		return c.NoContent(http.StatusNoContent)
	}
	return s.renderSpans(c, v)
}

func (s *server) renderSpans(c echo.Context, run *runView) error {
	ctx, runID := c.Request().Context(), run.run.GetId()
	v := spansView{runView: run, page: c.QueryParam("page")}
	var err error
	selected := c.QueryParam("span")
	if selected == "" || !wantsPane(c) {
		v.list, err = s.runs.ListSpans(ctx, &pb.ListSpansRequest{RunId: runID, Project: v.project, PageSize: spansPerPage, PageToken: v.page})
		if err != nil {
			return err
		}
	}
	if spans := v.list.GetSpans(); selected == "" && len(spans) > 0 {
		selected = spans[0].GetId()
	}
	if selected != "" {
		if v.span, err = s.runs.GetSpan(ctx, &pb.GetSpanRequest{RunId: runID, Id: selected, Project: v.project}); err != nil {
			return err
		}
	}
	if wantsPane(c) {
		return render(c, http.StatusOK, spanPane(v))
	}
	return render(c, http.StatusOK, spansPage(v, s.loadSurroundings(c, run)))
}

func (v spansView) spanLink(id string) string {
	return v.runLink(v.run.GetId(), "/spans", "span", id, "page", v.page)
}

func spanFacts(span *pb.Span) []fact {
	return []fact{{"Started", clock(span.GetStartTime())}, {"Duration", elapsed(span)}, {"Span id", span.GetId()}, {"Parent", span.GetParentId()}, {"Scope", span.GetScope()}}
}
