package prices

import (
	_ "embed"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"github.com/dlclark/regexp2/v2"
)

//go:embed table.json
var tableJSON []byte

var bundled = sync.OnceValue(func() catalog {
	var table struct{ Sellers catalog }
	if err := json.Unmarshal(tableJSON, &table); err != nil {
		panic("the bundled price table is broken: " + err.Error())
	}
	return table.Sellers
})

// catalog is the bundled table. Every name given to it is in lower case.
type catalog []*seller

// seller is a provider with its price list.
type seller struct {
	ID string
	// Called matches the seller's other names, and Makes the names of the models that it makes.
	Called, Makes rule
	// Resells has the ids of the sellers whose prices apply where this one lists none.
	Resells []string
	Models  []struct {
		rule
		USD tariffs
	}
}

// rule matches a name that meets any one of its conditions.
type rule struct {
	Is, Starts, Ends, Has []string
	Regex                 []expression
	// All holds groups of rules that must match together.
	All [][]rule
}

func (r *rule) matches(name string) bool {
	some := func(values []string, holds func(name, value string) bool) bool {
		return slices.ContainsFunc(values, func(value string) bool { return holds(name, value) })
	}
	return slices.Contains(r.Is, name) || some(r.Starts, strings.HasPrefix) || some(r.Ends, strings.HasSuffix) || some(r.Has, strings.Contains) ||
		slices.ContainsFunc(r.Regex, func(e expression) bool { return e.matches(name) }) ||
		slices.ContainsFunc(r.All, func(group []rule) bool {
			return !slices.ContainsFunc(group, func(part rule) bool { return !part.matches(name) })
		})
}

// expression is a JavaScript regular expression. Some in the table look ahead.
type expression struct{ compiled *regexp2.Regexp }

func (e *expression) UnmarshalText(pattern []byte) (err error) {
	e.compiled, err = regexp2.Compile(string(pattern), regexp2.ECMAScript)
	return err
}

func (e expression) matches(name string) bool {
	matched, _ := e.compiled.MatchString(name) // It fails only on a timeout, and has none.
	return matched
}

func (c catalog) first(holds func(*seller) bool) *seller {
	if i := slices.IndexFunc(c, holds); i >= 0 {
		return c[i]
	}
	return nil
}

func (c catalog) byID(id string) *seller {
	return c.first(func(s *seller) bool { return s.ID == id })
}

// listed returns a seller's prices for a model, or nil. A snapshot that is not listed has the
// prices of its model.
func (c catalog) listed(s *seller, model string) tariffs {
	if s == nil {
		return nil
	}
	for _, name := range slices.Compact([]string{model, withDashedDate(model), withoutDate(model)}) {
		for _, id := range slices.Concat([]string{s.ID}, s.Resells) {
			models := c.byID(id).Models
			for i := range models {
				if models[i].matches(name) {
					return models[i].USD
				}
			}
		}
	}
	return nil
}
