package judge

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// Config is the judge's section of the config file.
type Config struct {
	// Models each answer every rubric.
	Models []string `yaml:"models"`
	// Rubrics picks from the built-in ones. Nil means all.
	Rubrics       *[]string `yaml:"rubrics"`
	CustomRubrics []Rubric  `yaml:"custom_rubrics"`
	// SampleShare is the share of the runs that Search selects which are judged as they arrive.
	SampleShare *float64 `yaml:"sample_share"`
	Search      string   `yaml:"search"`
	// Threshold is the least score that is not low.
	Threshold       *float64 `yaml:"threshold"`
	MaxDailyCostUSD *float64 `yaml:"max_daily_cost_usd"`
	// MaxDailyTokens caps the models whose price is unknown.
	MaxDailyTokens  *int64 `yaml:"max_daily_tokens"`
	MaxPromptTokens int    `yaml:"max_prompt_tokens"`
	// NoSchema is for servers that refuse a JSON Schema for the reply.
	NoSchema bool `yaml:"no_schema"`
}

const (
	maxModels, maxRubrics = 10, 100
	leastPromptTokens     = 4000
)

// withDefaults checks a config, and fills in what it leaves out.
func (c Config) withDefaults() (Config, error) {
	c.SampleShare, c.Threshold = cmp.Or(c.SampleShare, new(0.1)), cmp.Or(c.Threshold, new(0.5))
	c.MaxDailyCostUSD, c.MaxDailyTokens = cmp.Or(c.MaxDailyCostUSD, new(5.0)), cmp.Or(c.MaxDailyTokens, new(int64(5_000_000)))
	c.MaxPromptTokens = cmp.Or(c.MaxPromptTokens, 100_000)
	distinct := slices.Compact(slices.Sorted(slices.Values(c.Models)))
	switch {
	case len(c.Models) == 0 || len(c.Models) > maxModels || len(distinct) < len(c.Models):
		return c, fmt.Errorf("models must list 1 to %d different models", maxModels)
	case !(*c.SampleShare >= 0 && *c.SampleShare <= 1):
		return c, errors.New("sample_share must be a share from 0 to 1, such as 0.1")
	case !(*c.Threshold > 0 && *c.Threshold <= 1):
		return c, errors.New("threshold must be above 0 and at most 1")
	case !(*c.MaxDailyCostUSD >= 0) || math.IsInf(*c.MaxDailyCostUSD, 0) || *c.MaxDailyTokens < 0:
		return c, errors.New("max_daily_cost_usd and max_daily_tokens must be 0 or more")
	case c.MaxPromptTokens < leastPromptTokens:
		return c, fmt.Errorf("max_prompt_tokens must be at least %d", leastPromptTokens)
	}
	return c, nil
}
