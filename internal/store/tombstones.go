package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// The kinds of tombstone. That of a project only keeps earlier backups from restoring it: its traces
// each have their own, so that the name can be used again.
const (
	kindRun          = "run"
	kindConversation = "conversation"
	kindUser         = "user"
	kindReplay       = "replay"
	kindProject      = "project"

	tombstoneColumns = "kind, project, key, cause, copies, created"
	noTrace          = "toFixedString('', 16)"

	// lateness is how long after a conversation or a user is deleted a trace of theirs can come and
	// count as late. It bounds what a client with a slow clock loses.
	lateness = 24 * time.Hour
	// keysAtOnce bounds the ids that are sent with one query.
	keysAtOnce = 50_000
)

// always is earlier than every tombstone.
var always time.Time

// tombKey is a trace id, or the hash of any other id.
type tombKey [16]byte

func (k tombKey) literal() string {
	return "toFixedString(unhex('" + hex.EncodeToString(k[:]) + "'), 16)"
}

func hashKey(kind, project, id string) tombKey {
	sum := sha256.Sum256([]byte(kind + "\x00" + project + "\x00" + id))
	return tombKey(sum[:16])
}

// hashKeySQL is [hashKey] for an expression of a row that has a project.
func hashKeySQL(kind, id string) string {
	return `toFixedString(substring(SHA256(concat('` + kind + `\0', project, '\0', ` + id + `)), 1, 16), 16)`
}

type tombName struct {
	kind, project string
	key           tombKey
}

type tombstone struct {
	tombName
	cause   tombKey
	copies  bool
	created time.Time
}

func timeSQL(t time.Time) string {
	return fmt.Sprintf("fromUnixTimestamp64Micro(toInt64(%d), 'UTC')", max(t.UnixMicro(), 0))
}

// buried selects the project and key of the tombstones of a kind that were written since a time.
func buried(kind string, since time.Time) string {
	return "(SELECT project, key FROM tombstones WHERE kind = '" + kind + "' AND created >= " + timeSQL(since) + ")"
}

// namesBuriedRun holds for a row whose body has the id of a deleted run.
func namesBuriedRun(since time.Time) string {
	return "arrayExists(run -> (project, toFixedString(unhex(run), 16)) IN " + buried(kindRun, since) + ", extractAll(body, '[0-9a-f]{32}'))"
}

// deletedRows is the condition on a table's rows that tombstones written since a time cover, or nothing.
func deletedRows(t table, since time.Time) string {
	switch {
	case t.ofRuns():
		return "(project, trace_id) IN " + buried(kindRun, since)
	case t.Name == "replays":
		return "(project, " + hashKeySQL(kindReplay, "id") + ") IN " + buried(kindReplay, since)
	case t.Name == "trials":
		return namesBuriedRun(since)
	}
	return ""
}

// tombstones returns those that have one of the keys.
func (s *Store) tombstones(ctx context.Context, keys []TraceKey) (map[tombName][]tombstone, error) {
	found := map[tombName][]tombstone{}
	for some := range slices.Chunk(keys, keysAtOnce) {
		ctx, err := withWanted(ctx, some)
		if err != nil {
			return nil, err
		}
		const sql = "SELECT " + tombstoneColumns + " FROM tombstones WHERE kind IN ('run', 'conversation', 'user') AND (project, key) IN wanted"
		err = s.query(ctx, "read tombstones", sql, func(row driver.Rows) error {
			var t tombstone
			err := row.Scan(&t.kind, &t.project, fixed(t.key[:]), fixed(t.cause[:]), &t.copies, &t.created)
			found[t.tombName] = append(found[t.tombName], t)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// bury writes tombstones as of now, with one for each trace in which feedback on those runs may come.
func (s *Store) bury(ctx context.Context, all []tombstone) error {
	for some := range slices.Chunk(all, keysAtOnce) {
		var runs []TraceKey
		for _, t := range some {
			if t.kind == kindRun {
				runs = append(runs, TraceKey{t.project, pcommon.TraceID(t.key)})
			}
		}
		feedback, err := s.feedbackTraces(ctx, runs)
		if err != nil {
			return err
		}
		for _, key := range feedback {
			some = append(some, tombstone{tombName: tombName{kindRun, key.Project, tombKey(key.ID)}})
		}
		err = s.write(ctx, "write tombstones", func(ctx context.Context) error {
			return s.insert(ctx, "tombstones ("+tombstoneColumns+")", func(rows driver.Batch) error {
				now := s.now()
				for _, t := range some {
					if err := rows.Append(t.kind, t.project, t.key[:], t.cause[:], t.copies, now); err != nil {
						return err
					}
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
		s.upkeep.deleted.add(runs)
	}
	return nil
}

// feedbackTraces returns the ids under which [NewLogBatch] keeps feedback that names only a response
// of these runs. A fork's recorded responses are its parent's.
func (s *Store) feedbackTraces(ctx context.Context, runs []TraceKey) ([]TraceKey, error) {
	ctx, err := withWanted(ctx, runs)
	if err != nil {
		return nil, err
	}
	const sql = `
		SELECT DISTINCT project, arrayJoin(arrayFilter((v, k) -> k = 'gen_ai.response.id', attribute_values, attribute_keys))
		FROM documents WHERE ` + isWanted + ` AND (project, trace_id) NOT IN (SELECT project, trace_id FROM runs WHERE ` + isWanted + ` AND is_fork)`
	var keys []TraceKey
	err = s.survey(ctx, "find responses", sql, func(row driver.Rows) error {
		var project, response string
		err := row.Scan(&project, &response)
		keys = append(keys, TraceKey{project, xxh3.HashString128(response).Bytes()})
		return err
	})
	return keys, err
}

// renewTombstones tells the next sweep that records have come for those of the traces that are deleted.
func (s *Store) renewTombstones(ctx context.Context, keys []TraceKey) error {
	found, err := s.tombstones(ctx, keys)
	if err != nil {
		return err
	}
	var renewed []tombstone
	for name, same := range found {
		if name.kind == kindRun {
			renewed = append(renewed, same[0])
		}
	}
	return s.bury(ctx, renewed)
}
