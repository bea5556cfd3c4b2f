package web

import (
	"cmp"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/search"
)

const allTime = "all"

var ranges = []choice{{"1h", "Last hour"}, {"24h", "Last 24 hours"}, {"7d", "Last 7 days"}, {"30d", "Last 30 days"}, {allTime, "All time"}}

// scope is an address that selects runs: by the search q, within a range or between from and until.
type scope struct{ address }

func (s site) scopeAt(c echo.Context, path string, others ...string) scope {
	return scope{s.at(c, path, append(others, "q", "range", "from", "until")...)}
}

// search gives the whole scope as a search, narrowed by more terms.
func (s scope) search(terms ...string) string {
	if within := s.params.Get("range"); within != "" && within != allTime {
		terms = append(terms, term("since", within))
	}
	if s.isBounded() {
		terms = append(terms, term("time", s.params.Get("from")+".."+s.params.Get("until")))
	}
	return joinTerms(append([]string{s.params.Get("q")}, terms...)...)
}

// runsLink lists the scope's finished runs that meet more terms. Measures count no others.
func (s scope) runsLink(terms ...string) string {
	if !slices.ContainsFunc(terms, func(t string) bool { return strings.HasPrefix(t, "verdict:") }) {
		terms = append(terms, "is:finished")
	}
	p := s.params
	return s.link("/runs", "q", joinTerms(p.Get("q"), joinTerms(terms...)), "range", p.Get("range"), "from", p.Get("from"), "until", p.Get("until"))
}

func (s scope) isBounded() bool { return s.params.Get("from")+s.params.Get("until") != "" }

func (s scope) rangeTitle() string {
	if s.isBounded() {
		day := func(name, open string) string {
			return cmp.Or(strings.Replace(label(s.params.Get(name)), "T", " ", 1), open)
		}
		return day("from", "The start") + " to " + day("until", "now")
	}
	within := cmp.Or(s.params.Get("range"), allTime)
	return cmp.Or(titleOf(ranges, within), "Last "+label(within))
}

func term(field, value string) string { return field + ":" + search.Quote(value) }

func joinTerms(terms ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(terms), func(t string) bool { return t == "" }), " ")
}

// toggled takes a term out of a search that has it, and adds it to one that does not.
func toggled(query, term string) (_ string, had bool) {
	if before, after, found := strings.Cut(" "+query+" ", " "+term+" "); found {
		return joinTerms(strings.TrimSpace(before), strings.TrimSpace(after)), true
	}
	return joinTerms(query, term), false
}

func titleOf(choices []choice, value string) string {
	if i := slices.IndexFunc(choices, func(c choice) bool { return c.value == value }); i >= 0 {
		return choices[i].title
	}
	return ""
}

// mistake separates what the reader can correct in place from any other error.
func mistake(err error) (message string, _ error) {
	if code := status.Code(err); code == codes.InvalidArgument || code == codes.FailedPrecondition {
		return status.Convert(err).Message(), nil
	}
	return "", err
}
