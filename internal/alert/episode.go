package alert

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/backstep-dev/backstep/internal/store"
)

// episode is a stretch of time in which a rule's condition held. It is stored as JSON.
type episode struct {
	Rule    string    `json:"rule"`
	Subject string    `json:"subject,omitempty"`
	Message string    `json:"message"`
	Query   string    `json:"query"`
	Start   time.Time `json:"start"`
	// Held is the last check at which the condition held.
	Held time.Time `json:"held"`
	Over bool      `json:"over,omitempty"`

	// Owed names the webhooks that have yet to take it. One that is added later is told no old news.
	Owed          []string `json:"owed,omitempty"`
	Delivered     []string `json:"delivered,omitempty"`
	DeliveryError string   `json:"delivery_error,omitempty"`
}

// id sorts by time.
func (e *episode) id() string {
	return fmt.Sprintf("%d-%016x", e.Start.UnixMicro(), xxh3.HashString(e.Rule+"\x00"+e.Subject))
}

// episodes returns a project's latest, newest first.
func episodes(ctx context.Context, s *store.Store, project string, limit int) (all []*episode, _ error) {
	bodies, err := s.Shelved(ctx, store.AlertEpisodes, project, limit)
	for _, body := range bodies {
		all = append(all, &episode{})
		err = cmp.Or(err, json.Unmarshal(body, all[len(all)-1]))
	}
	return all, err
}

// advance applies a check to a rule's episodes, and returns those that it changed and those that it began.
// An episode is over once its condition has not held for a whole window, so a measure that hovers about
// its threshold makes one. That of a new fault is over at once.
func (r *Rule) advance(known []*episode, fired []firing, now time.Time) (changed, begun []*episode) {
	for _, e := range known {
		switch {
		case e.Over:
		case slices.ContainsFunc(fired, func(f firing) bool { return f.subject == e.Subject }):
			e.Held, changed = now, append(changed, e)
		case now.Sub(e.Held) >= r.window:
			e.Over, changed = true, append(changed, e)
		}
	}
	for _, f := range fired {
		if !slices.ContainsFunc(changed, func(e *episode) bool { return e.Subject == f.subject }) {
			begun = append(begun, &episode{
				Rule: r.Name, Subject: f.subject, Message: f.message, Query: f.query, Start: now, Held: now, Over: r.NewFault, Owed: slices.Clone(*r.Webhooks),
			})
		}
	}
	return changed, begun
}
