// Package web serves Backstep's dashboard. Its pages call the API's services in process.
package web

//go:generate go tool -modfile=../../tools/gen/go.mod templ generate

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/access"
	"github.com/backstep-dev/backstep/internal/memo"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// Options says what the dashboard reads and how it introduces itself.
type Options struct {
	// Services leads to the API's services. The dashboard never modifies a message that they return.
	Services grpc.ClientConnInterface
	Gate     *access.Gate
	// HasJudge says that the config has a model judge.
	HasJudge bool
	// OTLPEndpoint is the OTLP/HTTP address shown while there are no runs, such as
	// http://127.0.0.1:4318. It is empty in a process that has no receiver.
	OTLPEndpoint string
	// Demo says that the project "demo" holds runs of the example agents on a scripted model.
	Demo bool
	// Logger receives unexpected errors. Nil means slog.Default.
	Logger *slog.Logger
}

const (
	demoProject    = "demo"
	defaultProject = "default"

	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
		"font-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

type server struct {
	Options
	runs        pb.RunServiceClient
	grades      pb.GradeServiceClient
	replays     pb.ReplayServiceClient
	policies    pb.PolicyServiceClient
	datasets    pb.DatasetServiceClient
	experiments pb.ExperimentServiceClient
	reviews     pb.ReviewServiceClient
	insights    pb.InsightServiceClient
	data        pb.DataServiceClient
	access      pb.AccessServiceClient
}

// New returns the dashboard, to be mounted at "/". The caller checks the Host header, refuses
// cross-origin posts, and lets the gate identify each request.
func New(opts Options) http.Handler {
	if opts.Logger == nil {
		opts.Logger = slog.Default()
	}
	conn := opts.Services
	s := &server{
		opts, pb.NewRunServiceClient(conn), pb.NewGradeServiceClient(conn), pb.NewReplayServiceClient(conn), pb.NewPolicyServiceClient(conn),
		pb.NewDatasetServiceClient(conn), pb.NewExperimentServiceClient(conn), pb.NewReviewServiceClient(conn), pb.NewInsightServiceClient(conn),
		pb.NewDataServiceClient(conn), pb.NewAccessServiceClient(conn),
	}

	e := echo.New()
	e.HTTPErrorHandler = s.showError
	e.Use(protect, readOnce)
	add := func(all routes, methods ...string) {
		for scope, handlers := range all {
			for path, handler := range handlers {
				if scope != public {
					handler = s.needing(scope, handler)
				}
				e.Match(methods, path, handler)
			}
		}
	}
	add(s.pages(), http.MethodGet, http.MethodHead)
	add(s.actions(), http.MethodPost)
	return e
}

func protect(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		h := c.Response().Header()
		h.Set("Content-Security-Policy", contentSecurityPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		// One address gives a page or a fragment of it, and either may be out of date a moment later.
		h.Set("Cache-Control", "no-store")
		return next(c)
	}
}

// readOnce lets the calls that make up one page share their reading of a run.
func readOnce(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		if r := c.Request(); r.Method != http.MethodPost {
			c.SetRequest(r.WithContext(memo.WithLatest(r.Context())))
		}
		return next(c)
	}
}

func render(c echo.Context, code int, component templ.Component) error {
	c.Response().Header().Set(echo.HeaderContentType, echo.MIMETextHTMLCharsetUTF8)
	c.Response().WriteHeader(code)
	return component.Render(c.Request().Context(), c.Response())
}

// wantsPane reports whether htmx asks for the detail pane alone.
func wantsPane(c echo.Context) bool { return c.Request().Header.Get("HX-Target") == "section#detail" }

// alreadySeen reports whether a polling page shows this version already.
func alreadySeen(c echo.Context, version string) bool { return c.QueryParam("seen") == version }

// failure is an error as a reader is told of it.
type failure struct {
	status         int
	title, message string
}

func (s *server) explain(c echo.Context, err error) failure {
	if httpErr, ok := errors.AsType[*echo.HTTPError](err); ok {
		if errors.Is(err, echo.ErrNotFound) {
			return failure{httpErr.Code, "Not found", "There is no page at this address."}
		}
		return failure{httpErr.Code, http.StatusText(httpErr.Code), fmt.Sprint(httpErr.Message)}
	}
	st := status.Convert(err)
	switch st.Code() {
	case codes.NotFound:
		return failure{http.StatusNotFound, "Not found", st.Message()}
	case codes.InvalidArgument:
		return failure{http.StatusBadRequest, "That request is not valid", st.Message()}
	case codes.FailedPrecondition:
		return failure{http.StatusConflict, "That cannot be done yet", st.Message()}
	case codes.Unauthenticated:
		return failure{http.StatusUnauthorized, "You are not signed in", "Sign in again, in another tab if this one holds something that you typed."}
	case codes.PermissionDenied:
		return failure{http.StatusForbidden, "You may not do that", st.Message()}
	case codes.ResourceExhausted:
		return failure{http.StatusTooManyRequests, "A limit was reached", st.Message()}
	case codes.Unavailable, codes.DeadlineExceeded:
		return failure{http.StatusServiceUnavailable, "Backstep is unavailable for now", st.Message()}
	default:
		if c.Request().Context().Err() == nil {
			s.Logger.Error("page failed", "path", c.Request().URL.Path, "error", err)
		}
		return failure{http.StatusInternalServerError, "Something went wrong", "The server's log has the cause."}
	}
}

func (s *server) showError(err error, c echo.Context) {
	f := s.explain(c, err)
	switch {
	case c.Response().Committed:
		return
	case c.Request().Header.Get("HX-Request") != "":
		// The page keeps what it shows, and puts this text in a notice.
		err = c.String(f.status, f.title+": "+f.message)
	default:
		err = render(c, f.status, errorPage(s.site(c.QueryParam("project")), f))
	}
	if err != nil {
		s.Logger.Debug("error page not delivered", "error", err)
	}
}
