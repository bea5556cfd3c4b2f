package app

import (
	"fmt"
	"os"

	"github.com/backstep-dev/backstep/internal/llm"
	"github.com/backstep-dev/backstep/internal/yamlfile"
)

// config is the file given to --config.
type config struct {
	Providers []llm.Config `yaml:"providers"`
}

func readConfig(path string) (config, error) {
	var c config
	if path == "" {
		return c, nil
	}
	err := yamlfile.Read(path, &c)
	return c, err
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
