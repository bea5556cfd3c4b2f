package app

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/backstep-dev/backstep/internal/client"
)

// evalCommand is the command that runs an experiment, on a server of its own unless it is given one.
type evalCommand struct {
	Command client.Eval `embed:""`
	Config  string      `type:"path" group:"The temporary server:" placeholder:"FILE" help:"YAML config, for its prices, its policy and its judge."`
	Policy  string      `type:"path" group:"The temporary server:" placeholder:"FILE" help:"YAML file with tools, budgets and rules. Replaces the config's policy."`
	Data    string      `type:"path" env:"-" group:"The temporary server:" placeholder:"DIR" help:"Keep its runs in this folder, for backstep serve and for later baselines. BACKSTEP_DATA, which is a server's, does not set it."`
	Engine  string      `type:"path" group:"The temporary server:" placeholder:"FILE" help:"ClickHouse library to embed, instead of the one that npm fetches."`
}

// Run exits with 0 if the gate passed, 1 if it failed, and 3 if the trials are too few to tell.
func (c *evalCommand) Run(ctx context.Context, typed *kong.Context) error {
	// A variable may be meant for the server itself, so only a flag is refused.
	for _, word := range typed.Path {
		if flag := word.Flag; c.Command.Server != "" && flag != nil && slices.Contains([]string{"config", "policy", "data"}, flag.Name) {
			return fmt.Errorf("--%s is for the temporary server; the one at --server or BACKSTEP_SERVER uses its own", flag.Name)
		}
	}
	return c.Command.Judge(ctx, c.host, c.Data != "")
}

func (c *evalCommand) host(ctx context.Context, experiment string, work func(url string) (begun, complete bool)) error {
	data, keep := c.Data, true
	if data == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return fmt.Errorf("%w; name a folder with --data", err)
		}
		here, _ := os.Getwd() // It only keeps equal names in different checkouts apart.
		data = filepath.Join(cache, "backstep", "eval", fmt.Sprintf("%.12x", sha256.Sum256([]byte(here+"\x00"+experiment))))
		_, absent := os.Stat(data)
		keep = absent == nil
	}
	// An interrupt ends the start, but a server that has started lives until work returns.
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	started := context.AfterFunc(ctx, stop)
	err := during(serving, temporaryRoles(c.Config, c.Policy, data, c.Engine), func(_ context.Context, p *process) error {
		started()
		begun, complete := work(urlOf(p.listeners.http))
		keep = c.Data != "" || (keep || begun) && !complete
		return nil
	})
	if !keep {
		err = errors.Join(err, os.RemoveAll(data))
	}
	return err
}
