package alert

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/internal/store"
)

const (
	watchedEpisodes = 10_000
	// An episode that a webhook has not taken is offered again at each check, for this long.
	deliveryPatience = 24 * time.Hour
	// A shutdown waits this long for a post in flight, and again for its record, so that a restart repeats none.
	shutdownPatience = 3 * time.Second
)

// watch is the work on one rule.
type watch struct {
	*Rule
	store     *store.Store
	webhooks  []Webhook
	dashboard string
	logger    *slog.Logger
	// seen holds the faults that are known not to be new.
	seen map[string]bool
}

// turn checks the rule and delivers what is owed. An episode is stored before it is delivered, so none is lost.
func (w watch) turn(ctx context.Context, now time.Time) error {
	known, err := episodes(ctx, w.store, w.Project, watchedEpisodes)
	if err != nil {
		return err
	}
	known = slices.DeleteFunc(known, func(e *episode) bool { return e.Rule != w.Name })
	slices.Reverse(known)
	for _, e := range known {
		w.seen[e.Subject] = true
	}
	fired, checkErr := w.check(ctx, w.store, now, w.seen)
	if checkErr == nil {
		changed, begun := w.advance(known, fired, now)
		for _, e := range slices.Concat(changed, begun) {
			if err := w.keep(ctx, e); err != nil {
				return err
			}
		}
		known = append(known, begun...)
	}
	// A webhook that does not answer is not waited for again in this turn.
	silent := map[string]error{}
	for _, e := range known {
		if len(e.Owed) > 0 && now.Sub(e.Start) < deliveryPatience && ctx.Err() == nil {
			err = cmp.Or(err, w.deliver(ctx, e, silent))
		}
	}
	return cmp.Or(checkErr, err)
}

// deliver offers an episode to the webhooks that have not taken it, and stores what came of that.
func (w watch) deliver(ctx context.Context, e *episode, silent map[string]error) error {
	posting, done := outlasting(ctx, shutdownPatience)
	defer done()
	owed, lastError := len(e.Owed), e.DeliveryError
	e.DeliveryError = ""
	for _, hook := range w.webhooks {
		if !slices.Contains(e.Owed, hook.Name) || !slices.Contains(*w.Webhooks, hook.Name) {
			continue
		}
		err := silent[hook.Name]
		if err == nil {
			err = hook.post(posting, w.payload(e, hook.Format))
		}
		if err == nil {
			e.Owed, e.Delivered = slices.DeleteFunc(e.Owed, func(name string) bool { return name == hook.Name }), append(e.Delivered, hook.Name)
			continue
		}
		if e.DeliveryError = cmp.Or(e.DeliveryError, hook.Name+": "+err.Error()); errors.Is(err, errSilent) {
			silent[hook.Name] = err
		}
	}
	if len(e.Owed) == owed && e.DeliveryError == lastError {
		return nil
	}
	if e.DeliveryError != "" {
		w.logger.Warn("an alert was not delivered, and will be sent again", "alert", w.Name, "error", e.DeliveryError)
	}
	keeping, done := outlasting(ctx, shutdownPatience)
	defer done()
	return w.keep(keeping, e)
}

// outlasting returns a context that ends some time after ctx does.
func outlasting(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
	return longer, func() { stop(); cancel() }
}

func (w watch) keep(ctx context.Context, e *episode) error {
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return w.store.Shelve(ctx, store.AlertEpisodes, w.Project, e.id(), body)
}
