// Package llm calls the model providers that the config names, and no others.
package llm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/redact/secret"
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
	// Timeout bounds one call with its retries, as in "90s". The default is ten minutes.
	Timeout string `yaml:"timeout"`
	// Proxy is the address of an HTTP proxy. Those in the environment are not used.
	Proxy string `yaml:"proxy"`
	// Betas are Anthropic's beta features to turn on. They travel in a header, which no trace holds.
	Betas []string `yaml:"betas"`
}

const defaultTimeout = 10 * time.Minute

// client makes one call on a provider's API, and sets its reply.
type client interface {
	complete(ctx context.Context, call *trajectory.ModelCall) error
}

// Provider is a model provider, ready to be called.
type Provider struct {
	Name    string
	models  *regexp.Regexp
	known   secret.Known
	api     modelapi.API
	timeout time.Duration
	client  client
	list    modelList
}

// New checks a provider's config. It reads the key, and nothing else, through getenv.
func New(config Config, getenv func(string) string) (*Provider, error) {
	if config.Name == "" {
		return nil, errors.New("name is missing")
	}
	api := modelapi.API(config.API)
	if api != modelapi.Chat && api != modelapi.Responses && api != modelapi.Anthropic {
		return nil, fmt.Errorf("api is %q; it must be openai-chat, openai-responses or anthropic", config.API)
	}
	if len(config.Betas) > 0 && api != modelapi.Anthropic {
		return nil, errors.New("betas is only for the api anthropic")
	}
	address := webAddress(config.BaseURL)
	if address == nil {
		return nil, errors.New("base_url must be an http or https address, such as http://127.0.0.1:8000/v1")
	}
	proxy := webAddress(config.Proxy)
	if proxy == nil && config.Proxy != "" {
		return nil, errors.New("proxy must be an http or https address, such as http://127.0.0.1:3128")
	}
	timeout, err := time.ParseDuration(cmp.Or(config.Timeout, defaultTimeout.String()))
	if err != nil || timeout <= 0 {
		return nil, fmt.Errorf("timeout is %q; it must be a length of time with its unit, such as 90s or 5m", config.Timeout)
	}
	p := &Provider{Name: config.Name, models: modelPattern(config.Models), api: api, timeout: timeout}
	var key string
	if config.APIKeyEnv != "" {
		if !variableName.MatchString(config.APIKeyEnv) {
			return nil, errors.New("api_key_env must be the name of an environment variable, not the key itself")
		}
		if key = strings.TrimSpace(getenv(config.APIKeyEnv)); key == "" {
			return nil, fmt.Errorf("api_key_env names %s, which is not set", config.APIKeyEnv)
		}
	}
	p.known = secret.NewKnown(key, config.BaseURL, config.Proxy)
	p.list = newModelList(api, address, key, httpClient(proxy))
	if api == modelapi.Anthropic {
		p.client = newAnthropic(address, key, httpClient(proxy), config.Betas, timeout)
	} else {
		p.client = newOpenAI(api, address, key, httpClient(proxy))
	}
	return p, nil
}

// webAddress is nil for anything but an http or https address.
func webAddress(text string) *url.URL {
	address, err := url.Parse(text)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil
	}
	return address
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

// API is the wire format that the provider speaks.
func (p *Provider) API() modelapi.API { return p.api }

// Serves reports whether the provider's config lists the model.
func (p *Provider) Serves(model string) bool { return p.models.MatchString(model) }

// Complete sends the call's request and returns a copy of the call with the reply. A refusal is a
// reply. Neither replies nor errors hold the key.
func (p *Provider) Complete(ctx context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error) {
	if !p.Serves(call.Model) {
		return nil, fmt.Errorf("provider %s: its models do not include %s", p.Name, text.Line(call.Model, 80))
	}
	call.Provider = p.Name
	limited, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	if err := p.client.complete(limited, &call); err != nil {
		cause := err.Error()
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			cause = fmt.Sprintf("the reply is over %d MiB", maxReplyBytes>>20)
		} else if limited.Err() != nil && ctx.Err() == nil {
			cause = fmt.Sprintf("no reply within its timeout of %s", p.timeout)
		}
		cause = p.known.Hide(cause, keyMask)
		const longest = 600
		return nil, fmt.Errorf("provider %s: %s", p.Name, strings.ToValidUTF8(cause[:min(len(cause), longest)], ""))
	}
	p.hideKey(&call)
	return &call, nil
}

const keyMask = "[key]"

// hideKey is for a provider, or a proxy before it, that repeats the request's headers in its reply.
func (p *Provider) hideKey(call *trajectory.ModelCall) {
	texts := []*string{&call.ResponseModel, (*string)(&call.FinishReason)}
	if reply := call.Output; reply != nil {
		texts = append(texts, &reply.Name, &reply.Extra)
		for i := range reply.Parts {
			part := &reply.Parts[i]
			texts = append(texts, &part.Content, &part.CallID, &part.ToolName, &part.MediaType, &part.Extra)
		}
	}
	known := p.known.Distinctive()
	for _, said := range texts {
		*said = known.Hide(*said, keyMask)
	}
}
