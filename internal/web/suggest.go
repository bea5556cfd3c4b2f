package web

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/backstep-dev/backstep/internal/search"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const maxSuggestions = 12

// suggestion is a term, with the search that choosing it gives.
type suggestion struct{ term, note, search string }

// firstFields are offered for an empty term, and exampleValues for the fields that take a figure.
var (
	firstFields   = []string{"verdict", "code", "tool", "agent", "model", "stop", "user", "release", "cost", "duration", "steps", "since"}
	exampleValues = map[string][]string{
		"cost": {">0.10", ">1"}, "steps": {">20", "5..20"}, "tokens": {">100000"}, "duration": {">30s", ">5m"},
		"since": {"1h", "24h", "7d"}, "until": {"24h", "7d"}, "error": {"*"},
	}
)

// suggest completes the last term of a search: with a field's name, or with values that runs have.
func (s *server) suggest(c echo.Context) error {
	typed := c.QueryParam("q")
	last := strings.TrimPrefix(typed[strings.LastIndexByte(typed, ' ')+1:], "-")
	before := strings.TrimSuffix(typed, last)
	var found []suggestion
	add := func(term, note string) {
		if term != last {
			found = append(found, suggestion{term, note, before + term})
		}
	}
	field, value, hasField := strings.Cut(last, ":")
	field = strings.ToLower(field)
	request := &pb.ListFacetsRequest{Project: c.QueryParam("project"), Query: strings.TrimSuffix(before, "-"), Limit: maxSuggestions}
	switch fields := search.Fields(); {
	case last == "":
		for _, name := range firstFields {
			add(name+":", "")
		}
	case !hasField:
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			if strings.HasPrefix(name, field) {
				add(name+":", "")
			}
		}
		request.Fields, request.Containing, request.Limit = []string{"agent", "code", "model", "tool"}, last, maxSuggestions/4
	case fields[field] != nil || exampleValues[field] != nil:
		for _, known := range slices.Concat(fields[field], exampleValues[field]) {
			if strings.HasPrefix(known, value) {
				add(field+":"+known, "")
			}
		}
	default:
		request.Fields, request.Containing = []string{field}, strings.Trim(value, `"*`)
	}
	if request.Fields != nil {
		// A half-typed search, or a field whose values are not counted, has no suggestions.
		facets, err := s.insights.ListFacets(c.Request().Context(), request)
		if _, err := mistake(err); err != nil {
			return err
		}
		for _, f := range facets.GetFacets() {
			add(term(f.GetField(), f.GetValue()), count(f.GetRuns(), "run"))
		}
	}
	return render(c, http.StatusOK, suggestionList(first(found, maxSuggestions)))
}
