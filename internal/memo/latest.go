package memo

import (
	"context"
	"sync/atomic"
)

type (
	latestKey struct{}
	result    struct{ key, value any }
)

// WithLatest returns a context in which [Latest] remembers.
func WithLatest(ctx context.Context) context.Context {
	return context.WithValue(ctx, latestKey{}, new(atomic.Pointer[result]))
}

// Latest calls work, unless its last success under the context was for the same key.
func Latest[K comparable, T any](ctx context.Context, key K, work func() (T, error)) (T, error) {
	latest, remembers := ctx.Value(latestKey{}).(*atomic.Pointer[result])
	if !remembers {
		return work()
	}
	if last := latest.Load(); last != nil && last.key == key {
		if value, is := last.value.(T); is {
			return value, nil
		}
	}
	value, err := work()
	if err == nil {
		latest.Store(&result{key, value})
	}
	return value, err
}
