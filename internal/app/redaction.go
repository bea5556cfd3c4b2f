package app

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/redact/secret"
	"github.com/backstep-dev/backstep/internal/store"
)

const (
	shortestTokenKey = 32
	// keyRefresh is how soon a process takes up the key that a restore has brought.
	keyRefresh = 5 * time.Second
)

var keyVariable = regexp.MustCompile(`^[A-Z_][A-Z0-9_]*$`)

// checkRedaction runs before the ports and the store are opened.
func (p *process) checkRedaction() (err error) {
	settings := p.config.Redaction
	for project := range settings.Projects {
		if err := store.CheckProject(project); err != nil {
			return fmt.Errorf("redaction.projects: %w", err)
		}
	}
	if p.redactor, err = redact.New(settings, p.config.credentials()); err != nil {
		return fmt.Errorf("redaction.%w", err)
	}
	switch key := strings.TrimSpace(os.Getenv(settings.KeyEnv)); {
	case settings.KeyEnv == "":
	case key == "" && !keyVariable.MatchString(settings.KeyEnv):
		// What was given may be the key itself, so it is not repeated.
		return fmt.Errorf("redaction.key_env must name an environment variable that holds a key of at least %d bytes", shortestTokenKey)
	case len(key) < shortestTokenKey:
		return fmt.Errorf("redaction.key_env names %s, which must hold at least %d bytes and has %d; make a key with: openssl rand -hex 32", settings.KeyEnv, shortestTokenKey, len(key))
	}
	return nil
}

// credentials returns those that the config names, as far as this process has them.
func (c config) credentials() (known secret.Known) {
	for _, provider := range c.Providers {
		known = append(known, secret.NewKnown(strings.TrimSpace(os.Getenv(provider.APIKeyEnv)), provider.BaseURL, provider.Proxy)...)
	}
	for _, server := range c.MCPServers {
		known = append(known, secret.NewKnown(strings.TrimSpace(os.Getenv(server.TokenEnv)), server.URL)...)
	}
	return known
}

// readTokenKeys puts the config's key, if it has one, ahead of the stored ones.
func (p *process) readTokenKeys(ctx context.Context) error {
	keys, err := p.store.TokenKeys(ctx)
	if err != nil {
		return fmt.Errorf("the key for redaction: %w", err)
	}
	if name := p.config.Redaction.KeyEnv; name != "" {
		keys = slices.Insert(keys, 0, []byte(strings.TrimSpace(os.Getenv(name))))
	}
	p.redactor.SetKey(keys...)
	return nil
}

// startRedaction runs once the store is migrated.
func (p *process) startRedaction(ctx context.Context) error {
	if err := p.readTokenKeys(ctx); err != nil {
		return err
	}
	p.inBackground(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(keyRefresh):
				_ = p.readTokenKeys(ctx) // While the store is away, the keys at hand will do.
			}
		}
	})
	return nil
}
