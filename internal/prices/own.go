package prices

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// maxRate is a dollar a token, which is beyond any real price and keeps every sum finite.
const maxRate = 1e6

// Price is an entry of the config's prices list. It comes from decoding YAML, or from [Free].
type Price struct {
	provider, model *regexp.Regexp
	tariff          tariff
}

// Free returns the price of a model that costs nothing.
func Free(model string) Price {
	return Price{provider: glob("*"), model: glob(model), tariff: tariff{Input: rate{0}, Output: rate{0}}}
}

// writtenPrice is a Price as the config has it.
type writtenPrice struct {
	Model      string   `yaml:"model"`
	Provider   string   `yaml:"provider"`
	Input      *float64 `yaml:"input"`
	Output     *float64 `yaml:"output"`
	CacheRead  *float64 `yaml:"cache_read"`
	CacheWrite *float64 `yaml:"cache_write"`
	Reasoning  *float64 `yaml:"reasoning"`
}

// WrittenAs has the keys of an entry.
func (*Price) WrittenAs() any { return writtenPrice{} }

// UnmarshalYAML reads and checks an entry.
func (p *Price) UnmarshalYAML(node *yaml.Node) error {
	var written writtenPrice
	if err := node.Decode(&written); err != nil {
		return err
	}
	return p.set(written)
}

func (p *Price) set(w writtenPrice) (err error) {
	switch {
	case fold(w.Model) == "":
		return errors.New("a price has no model")
	case max(len(w.Model), len(w.Provider)) > maxNameBytes:
		return fmt.Errorf("a price's model or provider is over %d bytes", maxNameBytes)
	case w.Input == nil || w.Output == nil:
		return fmt.Errorf("the price of %q needs both input and output, in USD per million tokens", w.Model)
	}
	checked := func(key string, usd *float64) rate {
		if usd == nil {
			return nil
		}
		if inRange := *usd >= 0 && *usd <= maxRate; !inRange {
			err = fmt.Errorf("the %s price of %q is %v; it must be from 0 to %.0f USD per million tokens", key, w.Model, *usd, maxRate)
		}
		return rate{*usd}
	}
	p.provider, p.model = glob(cmp.Or(fold(w.Provider), "*")), glob(fold(w.Model))
	p.tariff = tariff{
		Input: checked("input", w.Input), Output: checked("output", w.Output), Reasoning: checked("reasoning", w.Reasoning),
		CacheRead: checked("cache_read", w.CacheRead), CacheWrite: checked("cache_write", w.CacheWrite),
	}
	return err
}

// glob compiles a pattern in which * stands for any text.
func glob(pattern string) *regexp.Regexp {
	return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
}
