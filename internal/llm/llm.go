// Package llm calls the model providers that the config names, and no others.
package llm

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// Config describes one provider.
type Config struct {
	Name    string `yaml:"name"`
	API     string `yaml:"api"`
	BaseURL string `yaml:"base_url"`
	// APIKeyEnv names the environment variable that holds the key. Without it, none is sent.
	APIKeyEnv string `yaml:"api_key_env"`
	// Models are the names that the provider serves, where * stands for any text. None means all.
	Models []string `yaml:"models"`
}

// Provider is a model provider, ready to be called.
type Provider struct {
	Name   string
	models *regexp.Regexp
	key    string
	chat   *openAIChat
}

// New checks a provider's config. It reads the key, and nothing else, through getenv.
func New(config Config, getenv func(string) string) (*Provider, error) {
	if config.Name == "" {
		return nil, errors.New("name is missing")
	}
	if config.API != "openai-chat" {
		return nil, fmt.Errorf("api is %q; this version can call only openai-chat, which most providers also serve", config.API)
	}
	address, err := url.Parse(config.BaseURL)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("base_url must be an http or https address, such as http://127.0.0.1:8000/v1")
	}
	p := &Provider{Name: config.Name, models: modelPattern(config.Models)}
	if config.APIKeyEnv != "" {
		if !variableName.MatchString(config.APIKeyEnv) {
			return nil, errors.New("api_key_env must be the name of an environment variable, not the key itself")
		}
		if p.key = strings.TrimSpace(getenv(config.APIKeyEnv)); p.key == "" {
			return nil, fmt.Errorf("api_key_env names %s, which is not set", config.APIKeyEnv)
		}
	}
	p.chat = newOpenAIChat(address, p.key)
	return p, nil
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func modelPattern(models []string) *regexp.Regexp {
	if len(models) == 0 {
		models = []string{"*"}
	}
	patterns := make([]string, len(models))
	for i, model := range models {
		patterns[i] = strings.ReplaceAll(regexp.QuoteMeta(model), `\*`, ".*")
	}
	return regexp.MustCompile("^(?:" + strings.Join(patterns, "|") + ")$")
}

// Serves reports whether the provider's config lists the model.
func (p *Provider) Serves(model string) bool { return p.models.MatchString(model) }

// Complete sends the call's request and returns a copy of the call with the reply. Errors never
// hold the key.
func (p *Provider) Complete(ctx context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error) {
	if !p.Serves(call.Model) {
		return nil, fmt.Errorf("provider %s: its models do not include %s", p.Name, text.Line(call.Model, 80))
	}
	call.Provider = p.Name
	if err := p.chat.complete(ctx, &call); err != nil {
		cause := err.Error()
		if p.key != "" {
			cause = strings.ReplaceAll(cause, p.key, "[key]")
		}
		const longest = 600
		return nil, fmt.Errorf("provider %s: %s", p.Name, strings.ToValidUTF8(cause[:min(len(cause), longest)], ""))
	}
	return &call, nil
}
