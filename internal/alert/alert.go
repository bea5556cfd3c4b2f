// Package alert watches the measures of recent runs, and tells webhooks once for each episode.
package alert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/store"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const listedEpisodes = 500

// Watcher checks the rules of a config.
type Watcher struct {
	config Config
	every  time.Duration
	// faults holds, for each rule that has any, why its latest check failed.
	faults sync.Map
}

// New checks a config, which may be empty. It reads webhooks' addresses, and nothing else, through getenv.
func New(config Config, getenv func(string) string) (_ *Watcher, err error) {
	w := &Watcher{config: config}
	if w.every, err = lengthOf("every", config.Every, "1m"); err != nil {
		return nil, err
	}
	if len(config.Rules) > maxRules {
		return nil, fmt.Errorf("there are %d rules, and the limit is %d", len(config.Rules), maxRules)
	}
	var webhooks, rules []string
	for i := range config.Webhooks {
		hook := &config.Webhooks[i]
		if err := cmp.Or(hook.complete(getenv), unique(webhooks, hook.Name)); err != nil {
			return nil, fmt.Errorf("webhooks[%d]: %w", i, err)
		}
		webhooks = append(webhooks, hook.Name)
	}
	for i := range config.Rules {
		rule := &config.Rules[i]
		if err := cmp.Or(rule.complete(webhooks, w.every), unique(rules, rule.Name)); err != nil {
			return nil, fmt.Errorf("rules[%d]: %w", i, err)
		}
		rules = append(rules, rule.Name)
	}
	return w, nil
}

func unique(names []string, name string) error {
	if slices.Contains(names, name) {
		return errors.New("another has this name")
	}
	return nil
}

// List returns a project's rules and its latest episodes.
func (w *Watcher) List(ctx context.Context, s *store.Store, project string) (*pb.ListAlertsResponse, error) {
	response, watched := &pb.ListAlertsResponse{}, map[string]bool{}
	for _, rule := range w.config.Rules {
		if fault, _ := w.faults.Load(rule.Name); rule.Project == project {
			words, _ := fault.(string)
			response.Rules, watched[rule.Name] = append(response.Rules, &pb.AlertRule{Name: rule.Name, Condition: rule.condition(), Error: words}), true
		}
	}
	all, err := episodes(ctx, s, project, listedEpisodes)
	for _, e := range all {
		listed := &pb.AlertEpisode{Rule: e.Rule, Message: e.Message, Query: e.Query, StartTime: timestamppb.New(e.Start), DeliveredTo: e.Delivered, DeliveryError: e.DeliveryError}
		if e.Over || !watched[e.Rule] {
			listed.EndTime = timestamppb.New(e.Held)
		}
		response.Episodes = append(response.Episodes, listed)
	}
	return response, err
}

// Run watches until ctx ends. Each rule has its own turn, so that a slow webhook holds up no other rule.
// dashboard is the address for links.
func (w *Watcher) Run(ctx context.Context, s *store.Store, redactor *redact.Redactor, dashboard string, logger *slog.Logger) {
	var rules sync.WaitGroup
	defer rules.Wait()
	for i := range w.config.Rules {
		w.config.Rules[i].redactor = redactor
		watch := watch{
			Rule: &w.config.Rules[i], store: s, webhooks: w.config.Webhooks, dashboard: dashboard,
			logger: logger, seen: map[string]bool{},
		}
		rules.Go(func() {
			for pause := w.every * time.Duration(i) / time.Duration(len(w.config.Rules)); ; pause = w.every {
				select {
				case <-ctx.Done():
					return
				case <-time.After(pause):
				}
				if err := watch.turn(ctx, time.Now()); err != nil && ctx.Err() == nil {
					logger.Warn("an alert could not be checked", "alert", watch.Name, "error", err)
					w.faults.Store(watch.Name, "The latest check failed; the server's log has the cause.")
				} else {
					w.faults.Delete(watch.Name)
				}
			}
		})
	}
}
