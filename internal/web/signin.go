package web

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/labstack/echo/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/access"
)

const maxSignInForm = 16 << 10

type visitorKey struct{}

// visitorIn is who a page is for. It may do nothing where nobody has signed in.
func visitorIn(ctx context.Context) access.Identity {
	who, _ := ctx.Value(visitorKey{}).(access.Identity)
	return who
}

// may reports whether a page should offer what needs a scope.
func (s site) may(ctx context.Context, scope access.Scope) bool {
	return visitorIn(ctx).Allows(s.project, scope)
}

// needing refuses a request before its handler reads anything. The services check again what each call needs.
func (s *server) needing(scope access.Scope, next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		r := c.Request()
		who, err := s.Gate.Identify(r.Context())
		if status.Code(err) == codes.Unauthenticated && r.Method != http.MethodPost && r.Header.Get("HX-Request") == "" {
			return c.Redirect(http.StatusSeeOther, site{}.link("/sign-in", "next", r.URL.RequestURI()))
		} else if err != nil {
			return err
		}
		c.SetRequest(r.WithContext(context.WithValue(r.Context(), visitorKey{}, who)))
		project, err := s.Gate.Authorize(r.Context(), c.QueryParam("project"), scope)
		if err != nil {
			return err
		}
		c.QueryParams().Set("project", project)
		return next(c)
	}
}

// ownAddress gives the dashboard's start for an address that could lead to another site.
func ownAddress(next string) string {
	if _, err := url.Parse(next); err != nil || !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.Contains(next, `\`) {
		return "/"
	}
	return next
}

// afterSignIn leads on, or shows the form again with why the attempt failed.
func (s *server) afterSignIn(c echo.Context, to, next string, err error) error {
	if err == nil {
		return c.Redirect(http.StatusSeeOther, to)
	}
	code, problem := s.explain(c, err).status, status.Convert(err).Message()
	return render(c, code, signInPage(ownAddress(next), s.Gate.HasProvider(), problem))
}

func (s *server) showSignIn(c echo.Context) error {
	next := ownAddress(c.QueryParam("next"))
	if !s.Gate.Required() {
		return c.Redirect(http.StatusSeeOther, next)
	}
	return render(c, http.StatusOK, signInPage(next, s.Gate.HasProvider(), ""))
}

func (s *server) signIn(c echo.Context) error {
	c.Request().Body = http.MaxBytesReader(c.Response(), c.Request().Body, maxSignInForm)
	next := c.QueryParam("next")
	return s.afterSignIn(c, ownAddress(next), next, s.Gate.SignIn(c.Response(), c.Request(), c.Request().PostFormValue("key")))
}

func (s *server) goToProvider(c echo.Context) error {
	next := c.QueryParam("next")
	provider, err := s.Gate.BeginSignIn(c.Response(), c.Request(), next)
	return s.afterSignIn(c, provider, next, err)
}

func (s *server) returnFromProvider(c echo.Context) error {
	next, err := s.Gate.FinishSignIn(c.Response(), c.Request())
	return s.afterSignIn(c, ownAddress(next), next, err)
}

func (s *server) signOut(c echo.Context) error {
	if err := s.Gate.SignOut(c.Response(), c.Request()); err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, "/sign-in")
}
