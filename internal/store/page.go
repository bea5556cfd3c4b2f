package store

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/search"
)

// A page is found in narrow columns, and only its own runs are then read whole.

// place is where a run stands in a list.
type place struct {
	key      int64
	id       pcommon.TraceID
	received time.Time
}

// token has the sort key, the id, and the name of the order that the key belongs to.
func (p place) token(order string) string {
	return base64.RawURLEncoding.EncodeToString(slices.Concat(binary.BigEndian.AppendUint64(nil, uint64(p.key)), p.id[:], []byte(order))) //nolint:gosec // It holds the bits of an int64.
}

// parsePageToken returns nil for the first page.
func parsePageToken(text, order string) (*place, error) {
	if text == "" {
		return nil, nil //nolint:nilnil // No token is no error.
	}
	const idEnd = 8 + len(pcommon.TraceID{})
	token, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(token) < idEnd || string(token[idEnd:]) != order {
		return nil, ErrBadPageToken
	}
	return &place{key: int64(binary.BigEndian.Uint64(token)), id: pcommon.TraceID(token[8:idEnd])}, nil //nolint:gosec // It holds the bits of an int64.
}

// firstPlaces returns the start of a list, or what comes after a place in it. A search for the newest runs
// with some text tries the latest days first, since common words fill a page from those.
func (s *Store) firstPlaces(ctx context.Context, q RunQuery, after *place, limit int) ([]place, error) {
	if q.Order != "newest" || !slices.ContainsFunc(q.Search, func(t search.Term) bool { return t.Field == search.FieldText }) {
		return s.places(ctx, q, after, limit)
	}
	const day = 24 * time.Hour
	latest := s.now()
	if after != nil {
		latest = time.Unix(0, after.key)
	}
	for _, back := range []time.Duration{0, day, 7 * day} {
		recent, since := q, latest.Truncate(day).Add(-back)
		recent.Search = append(slices.Clip(q.Search), search.Term{Field: "time", Range: &search.Range{Low: float64(since.Unix()), High: math.Inf(1)}})
		if places, err := s.places(ctx, recent, after, limit); err != nil || len(places) == limit {
			return places, err
		}
	}
	return s.places(ctx, q, after, limit)
}

func (s *Store) places(ctx context.Context, q RunQuery, after *place, limit int) (places []place, _ error) {
	c, key := q.conditions(), orders[q.Order]
	if after != nil {
		c.add("(" + key + ", trace_id) < (" + c.bind(after.key) + ", " + tombKey(after.id).literal() + ")")
	}
	sql := "SELECT toInt64(" + key + ") AS sort_key, trace_id, first_received FROM runs FINAL" + c.where() + " ORDER BY sort_key DESC, trace_id DESC LIMIT " + c.bind(limit)
	err := s.query(ctx, "list runs", sql, func(row driver.Rows) error {
		var p place
		err := row.Scan(&p.key, fixed(p.id[:]), &p.received)
		places = append(places, p)
		return err
	}, c.args...)
	return places, err
}

// runsAt leaves out a run that has been deleted since it was placed.
func (s *Store) runsAt(ctx context.Context, project string, places []place) ([]*Summary, error) {
	if len(places) == 0 {
		return nil, nil
	}
	keys, days, index := make([]TraceKey, len(places)), map[string]bool{}, map[pcommon.TraceID]int{}
	for i, p := range places {
		keys[i], days[dateSQL(p.received)], index[p.id] = TraceKey{project, p.id}, true, i
	}
	ctx, err := withWanted(ctx, keys)
	if err != nil {
		return nil, err
	}
	runs := make([]*Summary, len(places))
	where := " WHERE " + isWanted + " AND toDate(first_received) IN (" + strings.Join(slices.Sorted(maps.Keys(days)), ", ") + ")"
	err = s.eachRun(ctx, where, nil, func(summary *Summary) { runs[index[summary.ID]] = summary })
	return slices.DeleteFunc(runs, func(summary *Summary) bool { return summary == nil }), err
}
