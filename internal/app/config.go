package app

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/access"
	"github.com/backstep-dev/backstep/internal/alert"
	"github.com/backstep-dev/backstep/internal/api"
	"github.com/backstep-dev/backstep/internal/demo/scripted"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/internal/llm"
	"github.com/backstep-dev/backstep/internal/mcptools"
	"github.com/backstep-dev/backstep/internal/prices"
	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/internal/yamlfile"
)

// config is the file given to --config.
type config struct {
	// PublicURL is where people reach the dashboard.
	PublicURL  string            `yaml:"public_url"`
	Providers  []llm.Config      `yaml:"providers"`
	MCPServers []mcptools.Config `yaml:"mcp_servers"`
	Replay     struct {
		MaxCostUSD float64             `yaml:"max_cost_usd"`
		MaxTokens  int64               `yaml:"max_total_tokens"`
		Tools      []replay.ToolPolicy `yaml:"tool_policies"`
	} `yaml:"replay"`
	Auth      access.Config   `yaml:"auth"`
	TLS       tlsConfig       `yaml:"tls"`
	Redaction redact.Config   `yaml:"redaction"`
	Retention retentionConfig `yaml:"retention"`
	Limits    limitsConfig    `yaml:"limits"`
	Alerts    alert.Config    `yaml:"alerts"`
	Judge     *judge.Config   `yaml:"judge"`
	Prices    []prices.Price  `yaml:"prices"`
	// Policy is a path, written relative to the config file.
	Policy string `yaml:"policy"`
}

var webOrigin = regexp.MustCompile(`^https?://[^/?#@|<>\s]+/?$`)

// ConfigKeys lists what the config file may have.
func ConfigKeys() []yamlfile.Key { return yamlfile.Keys(config{}) }

func readConfig(path string) (config, error) {
	var c config
	if path == "" {
		return c, nil
	}
	if err := yamlfile.Read(path, &c); err != nil {
		return c, err
	}
	if c.PublicURL != "" && !webOrigin.MatchString(c.PublicURL) {
		return c, fmt.Errorf("%s: public_url must be an address with no path, such as https://backstep.example.com", path)
	}
	for _, file := range []*string{&c.Policy, &c.TLS.CertFile, &c.TLS.KeyFile} {
		if *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(filepath.Dir(path), *file)
		}
	}
	return c, nil
}

// policy loads the file that the flag names, or else the config's. Without either it is nil.
func (c config) policy(flag string) (*grading.Policy, error) {
	path := cmp.Or(flag, c.Policy)
	if path == "" {
		return nil, nil //nolint:nilnil // A nil policy is an empty one.
	}
	data, err := os.ReadFile(path) //nolint:gosec // The user named the file.
	if err != nil {
		return nil, err
	}
	return grading.ParsePolicy(path, data)
}

// prices includes the demo's scripted models if the demo runs.
func (c config) prices(demo bool) *prices.Table {
	if demo {
		return prices.New(append(c.Prices, prices.Free(scripted.Small), prices.Free(scripted.Large)))
	}
	return prices.New(c.Prices)
}

func (c config) providers() ([]*llm.Provider, error) {
	providers := make([]*llm.Provider, len(c.Providers))
	for i, described := range c.Providers {
		var err error
		if providers[i], err = llm.New(described, os.Getenv); err != nil {
			return nil, fmt.Errorf("providers[%d]: %w", i, err)
		}
	}
	return providers, nil
}

func (c config) replays() (api.ReplayConfig, error) {
	providers, err := c.providers()
	if err != nil {
		return api.ReplayConfig{}, err
	}
	replays := api.ReplayConfig{Provider: firstServing(providers...), ToolPolicies: c.Replay.Tools, MaxCostUSD: c.Replay.MaxCostUSD, MaxTokens: c.Replay.MaxTokens}
	if cost := replays.MaxCostUSD; cost < 0 || math.IsNaN(cost) || math.IsInf(cost, 0) || replays.MaxTokens < 0 {
		return replays, errors.New("replay: max_cost_usd and max_total_tokens must be positive numbers")
	}
	if err := (replay.Options{Tools: c.Replay.Tools}).Validate(replay.ModeProgram); err != nil {
		return replays, fmt.Errorf("replay.tool_policies: %w", err)
	}
	if len(c.MCPServers) > 0 {
		replays.Tools, err = mcptools.New(c.MCPServers, os.Getenv)
	}
	return replays, err
}

// judge returns the judge, which is nil if the config has none.
func (c config) judge(providers providerOfModel, prices *prices.Table, policy *grading.Policy) (built *judge.Judge, err error) {
	if c.Judge != nil {
		if built, err = judge.New(*c.Judge, providers, prices.Apply); err != nil {
			return nil, err
		}
		if _, err := search.Parse(c.Judge.Search, time.Now()); err != nil {
			return nil, err
		}
		for _, model := range c.Judge.Models {
			if _, provider := providers(model); provider == nil {
				return nil, fmt.Errorf("no provider serves the model %.80q", model)
			}
		}
	}
	for _, rubric := range policy.Rubrics() {
		if !slices.Contains(built.Rubrics(), rubric) {
			return nil, fmt.Errorf("the policy's fail_on_judge names %.80q, and the config's judge has the rubrics %v", rubric, built.Rubrics())
		}
	}
	return built, nil
}

func firstServing(providers ...*llm.Provider) func(model string) (string, api.Provider) {
	return func(model string) (string, api.Provider) {
		for _, provider := range providers {
			if provider.Serves(model) {
				return provider.Name, provider
			}
		}
		return "", nil
	}
}
