package app

import (
	"context"
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/internal/api"
	"github.com/backstep-dev/backstep/internal/client"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// testCommand is the command that runs an agent against fixtures, and grades it as a server with the same config would.
type testCommand struct {
	Command client.Test `embed:""`
	Policy  string      `type:"path" placeholder:"FILE" help:"YAML file with tools, budgets and rules. Replaces the config's policy."`
	Config  string      `type:"path" placeholder:"FILE" help:"The server's YAML config, for its prices, its policy and its providers."`
}

// Run exits with 0 if the tests passed, 1 if some failed, 2 if some could not run, and 3 if some could not be judged.
func (c *testCommand) Run(ctx context.Context) error {
	config, err := readConfig(c.Config)
	if err != nil {
		return err
	}
	setting := client.TestSetting{Prices: config.prices(false)}
	if setting.Policy, err = config.policy(c.Policy); err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	for _, provider := range config.Providers {
		setting.Keys = append(setting.Keys, provider.APIKeyEnv)
	}
	// What the flags do not ask for is left out, so that its key need not be set.
	usesModel, usesTools := c.Command.Uses()
	if !usesModel {
		config.Providers = nil
	} else if len(config.Providers) == 0 {
		return errors.New("--live-model and simulate need a provider; name one in the file given to --config")
	}
	if !usesTools {
		config.MCPServers = nil
	} else if len(config.MCPServers) == 0 {
		return errors.New("the action mcp needs a server; name one under mcp_servers in the file given to --config")
	}
	replays, err := config.replays()
	if err != nil {
		return err
	}
	setting.World.Model, setting.World.Tools = providerOfModel(replays.Provider), replays.Tools
	setting.MaxCostUSD, setting.MaxTokens = replays.MaxCostUSD, replays.MaxTokens
	return c.Command.Judge(ctx, setting)
}

// providerOfModel sends each call to the provider that serves its model.
type providerOfModel func(model string) (string, api.Provider)

func (find providerOfModel) Complete(ctx context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error) {
	_, provider := find(call.Model)
	if provider == nil {
		return nil, fmt.Errorf("no provider in the config serves the model %q", text.Line(call.Model, 80))
	}
	return provider.Complete(ctx, call)
}
