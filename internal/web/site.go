package web

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/zeebo/xxh3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/backstep-dev/backstep/internal/access"
)

// site is what every page knows: the project that it shows, and how to link within that project.
type site struct {
	project string
	hasDemo bool
	// section is the path of the top bar's link that the page is under.
	section string
}

// section is a link of the top bar. Its key leads there after g.
type section struct{ path, title, key string }

var sections = []section{
	{"/overview", "Overview", "o"}, {"/runs", "Runs", "r"}, {"/review", "Review", "v"}, {"/experiments", "Experiments", "e"},
	{"/datasets", "Datasets", "d"}, {"/alerts", "Alerts", "a"}, {"/graders", "Graders", "g"},
}

func (s *server) site(project string) site {
	return site{project: project, hasDemo: s.Demo, section: "/runs"}
}

func (s site) under(section string) site {
	s.section = section
	return s
}

func (s site) projectName() string {
	if s.project == access.AllProjects {
		return "all"
	}
	return cmp.Or(s.project, defaultProject)
}

func (s site) inDemo() bool { return s.hasDemo && s.project == demoProject }

// link adds the project and the given names and values to a path. Empty values are left out.
func (s site) link(path string, pairs ...string) string {
	query := url.Values{}
	if s.project != "" {
		query.Set("project", s.project)
	}
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Add(pairs[i], pairs[i+1])
		}
	}
	if len(query) == 0 {
		return path
	}
	return path + "?" + query.Encode()
}

// runLink leads to a run, or with a suffix such as "/spans" to something of that run.
func (s site) runLink(id, suffix string, pairs ...string) string {
	return s.link("/runs/"+url.PathEscape(id)+suffix, pairs...)
}

func (s site) stepLink(runID, stepID string) string { return s.runLink(runID, "", "step", stepID) }

func (s site) replayLink(id string, pairs ...string) string {
	return s.link("/replays/"+url.PathEscape(id), pairs...)
}

// address is a page with the parameters that hold its state. Links to its other states are made from it.
type address struct {
	site
	path   string
	params url.Values
}

// at reads the named parameters of a request.
func (s site) at(c echo.Context, path string, names ...string) address {
	a := address{s, path, url.Values{}}
	for _, name := range names {
		a.params.Set(name, strings.TrimSpace(c.QueryParam(name)))
	}
	return a
}

// pairs lists the parameters as names and values in turn, with some of them changed.
func (a address) pairs(changes ...string) (pairs []string) {
	params := maps.Clone(a.params)
	for change := range slices.Chunk(changes, 2) {
		params.Set(change[0], change[1])
	}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		pairs = append(pairs, name, params.Get(name))
	}
	return pairs
}

func (a address) with(changes ...string) string { return a.link(a.path, a.pairs(changes...)...) }

// pageOf cuts out the page, counted from 1, that the parameter "page" names, or else the nearest.
func pageOf[T any](c echo.Context, items []T, size int) (shown []T, p paging) {
	p.last = max((len(items)+size-1)/size, 1)
	asked, _ := strconv.Atoi(c.QueryParam("page"))
	p.current = min(max(asked, 1), p.last)
	return first(items[(p.current-1)*size:], size), p
}

type paging struct{ current, last int }

// versionOf changes with a message, and with the minute, since pages say how old things are.
func versionOf(message proto.Message) string {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message) // The services give valid messages.
	return strconv.FormatUint(xxh3.Hash(time.Now().AppendFormat(data, "15:04")), 36)
}

// numberParam reads a query parameter that must lie between low and high, both included.
func numberParam(c echo.Context, name string, low, high int) (int, error) {
	n, err := strconv.Atoi(c.QueryParam(name))
	if err != nil || n < low || n > high {
		return 0, status.Errorf(codes.InvalidArgument, "%s must be a number from %d to %d, not %q", name, low, high, clip(c.QueryParam(name), 40))
	}
	return n, nil
}
