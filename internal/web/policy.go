package web

import (
	"net/http"
	"strconv"

	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const regradedAtOnce = 100

// policyForm is a policy that is being written. Backstep stores none: the server reads its own from a file.
type policyForm struct {
	site
	sheet
	trial   *pb.Regrading
	problem string
}

func (f *policyForm) inputs() []input {
	return []input{
		f.text("policy", "Policy, as YAML or JSON").ifEmpty("budgets:\n  model_calls: 20\nseverities:\n  loop: warning"),
		f.line("q", "Only the runs that this search finds").ifEmpty("agent:billing since:7d"),
	}
}

func (f *policyForm) filter() *pb.ListRunsRequest {
	return &pb.ListRunsRequest{Project: f.project, Query: f.inputs()[1].value, PageSize: previewedRuns}
}

// policyPage shows the posted form, once act has worked on it.
func (s *server) policyPage(c echo.Context, act func(*policyForm) error) error {
	posted, err := readForm(c)
	if err != nil {
		return err
	}
	f, code := &policyForm{site: s.site(c.QueryParam("project")).under("/graders"), sheet: sheet{typed: posted}}, http.StatusOK
	if err := act(f); err != nil {
		failure := s.explain(c, err)
		f.problem, code = failure.message, failure.status
	}
	return render(c, code, policyPage(f))
}

func (s *server) showPolicy(c echo.Context) error {
	return s.policyPage(c, func(*policyForm) error { return nil })
}

func (s *server) draftPolicy(c echo.Context) error {
	return s.policyPage(c, func(f *policyForm) error {
		draft, err := s.policies.DraftPolicy(c.Request().Context(), &pb.DraftPolicyRequest{Filter: f.filter()})
		if err == nil {
			f.typed.Set("policy", draft.GetPolicy())
		}
		return err
	})
}

func (s *server) tryPolicy(c echo.Context) error {
	return s.policyPage(c, func(f *policyForm) (err error) {
		f.trial, err = s.policies.TryPolicy(c.Request().Context(), &pb.TryPolicyRequest{Policy: f.inputs()[0].value, Filter: f.filter()})
		return err
	})
}

// regradeProgress is carried from each page of a regrade to the request for the next.
type regradeProgress struct {
	graded, changed, skipped, total int
	// next is empty at the end.
	next string
}

func (s *server) regrade(c echo.Context) error {
	at := s.site(c.QueryParam("project"))
	page, err := s.policies.RegradeRuns(c.Request().Context(), &pb.RegradeRunsRequest{
		Filter: &pb.ListRunsRequest{Project: at.project, IncludeForks: true, PageSize: regradedAtOnce, PageToken: c.QueryParam("page")},
	})
	if err != nil {
		return err
	}
	soFar := func(name string, more int) int {
		n, _ := strconv.Atoi(c.QueryParam(name))
		return n + more
	}
	p := regradeProgress{
		graded: soFar("graded", int(page.GetRunCount())), changed: soFar("changed", len(page.GetChanges())),
		skipped: soFar("skipped", len(page.GetSkipped())), total: int(page.GetTotalSize()),
	}
	if token := page.GetNextPageToken(); token != "" {
		at.project = page.GetProject()
		p.next = at.link("/policy/regrade", "page", token, "graded", strconv.Itoa(p.graded), "changed", strconv.Itoa(p.changed), "skipped", strconv.Itoa(p.skipped))
	}
	return render(c, http.StatusOK, regradeStatus(p))
}
