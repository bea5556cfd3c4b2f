// Package prices says what model calls cost. Its table is made from the data of Pydantic's
// genai-prices, under the licence in table.LICENSE.
package prices

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

//go:generate node generate.mjs

const (
	// maxNameBytes is the longest name of a model or a provider that can have a price.
	maxNameBytes = 512
	cachedNames  = 4096
	// namesInGap is how many models a gap names.
	namesInGap = 5
)

// Table is the bundled prices with a user's own. It is safe for concurrent use.
type Table struct {
	own     []Price
	bundled catalog
	found   *lru.Cache[names, tariffs]
}

// names is what a call says of its model.
type names struct{ provider, response, request string }

// New returns the bundled table behind the given prices, of which the first match is used.
func New(own []Price) *Table {
	found, _ := lru.New[names, tariffs](cachedNames)
	// YAML decodes an empty entry of a list without a call to UnmarshalYAML.
	own = slices.DeleteFunc(slices.Clone(own), func(p Price) bool { return p.model == nil })
	return &Table{own: own, bundled: bundled(), found: found}
}

// Apply sets the cost of each model call whose price and usage are known, and adds a gap to the
// run for those that lack only a price.
func (t *Table) Apply(run *trajectory.Run) {
	unpriced := map[string]bool{}
	for _, step := range run.Steps {
		call := step.ModelCall
		switch {
		case call == nil:
		case step.Origin == trajectory.OriginRecorded || step.Origin == trajectory.OriginEdited:
			call.CostUSD = new(0.0)
		case call.Usage.Input != nil:
			tariff := t.find(names{call.Provider, call.ResponseModel, call.Model}).at(step.Start)
			if !tariff.covers(call.Usage) {
				unpriced[describe(call)] = true
			} else if call.Usage.Output != nil || tariff.Output == nil {
				call.CostUSD = new(tariff.cost(call.Usage))
			}
		}
	}
	if len(unpriced) > 0 {
		run.Gaps = append(run.Gaps, gap(slices.Sorted(maps.Keys(unpriced))))
	}
}

func (t *Table) find(n names) tariffs {
	if max(len(n.provider), len(n.response), len(n.request)) > maxNameBytes {
		return nil
	}
	found, cached := t.found.Get(n)
	if !cached {
		found = t.search(fold(n.provider), fold(n.response), fold(n.request))
		// The names may be slices of a span, which the cache must not keep alive.
		t.found.Add(names{strings.Clone(n.provider), strings.Clone(n.response), strings.Clone(n.request)}, found)
	}
	return found
}

// search tries the user's prices under both names before the table, since users know a model by
// the name that they ask for.
func (t *Table) search(provider string, models ...string) tariffs {
	models = slices.DeleteFunc(models, func(model string) bool { return model == "" })
	providers := []string{provider, firstWord(provider)}
	if s := t.bundled.seller(provider); s != nil {
		providers = append(providers, s.ID)
	}
	for _, model := range models {
		spellings := []string{model, withoutRoute(model), withoutDate(model), withoutDate(withoutRoute(model))}
		for _, price := range t.own {
			if slices.ContainsFunc(providers, price.provider.MatchString) && slices.ContainsFunc(spellings, price.model.MatchString) {
				return tariffs{price.tariff}
			}
		}
	}
	for _, model := range models {
		if found := t.bundled.find(provider, model); found != nil {
			return found
		}
	}
	return nil
}

func fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func describe(call *trajectory.ModelCall) string {
	model := cmp.Or(text.Line(cmp.Or(call.ResponseModel, call.Model), 100), "an unnamed model")
	if call.Provider == "" {
		return model
	}
	return fmt.Sprintf("%s (%s)", model, text.Line(call.Provider, 40))
}

func gap(models []string) trajectory.Gap {
	list := strings.Join(models[:min(len(models), namesInGap)], ", ")
	if len(models) > namesInGap {
		list += fmt.Sprintf(" and %d more", len(models)-namesInGap)
	}
	return trajectory.Gap{
		Code:    "unknown_price",
		Message: fmt.Sprintf("No price is known for %s, so the run's cost is unknown.", list),
		Remedy:  "Add each model under prices in the config file, with its input and output price in USD per million tokens.",
	}
}
