package web

import (
	"context"
	"io"
	"net/http"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"
	"github.com/yuin/goldmark"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func (s *server) showGraders(c echo.Context) error {
	list, err := s.grades.ListGraders(c.Request().Context(), &pb.ListGradersRequest{})
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, gradersPage(s.site(c.QueryParam("project")).under("/graders"), list.GetGraders()))
}

// graderAnchor cannot be a code's name, which is that code's anchor.
func graderAnchor(name string) string { return "grader-" + name }

// documentedAnchors returns the anchors of the graders' page. A policy's own rules have none.
func (s *server) documentedAnchors(ctx context.Context) (map[string]bool, error) {
	list, err := s.grades.ListGraders(ctx, &pb.ListGradersRequest{})
	anchors := map[string]bool{}
	for _, grader := range list.GetGraders() {
		anchors[graderAnchor(grader.GetName())] = true
		for _, code := range grader.GetCodes() {
			anchors[code.GetName()] = true
		}
	}
	return anchors, err
}

// markdown is for the graders' own documentation. What a trace holds goes through inertMarkdown.
func markdown(text string) templ.Component {
	return templ.ComponentFunc(func(_ context.Context, w io.Writer) error { return goldmark.Convert([]byte(text), w) })
}
