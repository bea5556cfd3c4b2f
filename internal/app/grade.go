package app

import (
	"context"
	"fmt"

	"github.com/backstep-dev/backstep/internal/client"
)

// gradeCommand is the command that grades files as a server with the same config would.
type gradeCommand struct {
	Command client.Grade `embed:""`
	Policy  string       `type:"path" placeholder:"FILE" help:"YAML file with tools, budgets and rules. Replaces the config's policy."`
	Config  string       `type:"path" placeholder:"FILE" help:"The server's YAML config, for its prices and its policy."`
}

// Run exits with 0 if the runs passed, 1 if some failed, 2 if a record was bad, and 3 if none could be judged.
func (c *gradeCommand) Run(ctx context.Context) error {
	config, err := readConfig(c.Config)
	if err != nil {
		return err
	}
	policy, err := config.policy(c.Policy)
	if err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	return c.Command.Judge(ctx, policy, config.prices(false))
}
