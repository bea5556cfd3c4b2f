package store

import (
	"context"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// Selection names the runs of a project to delete, with their forks. It must name something, and no
// run by the zero id.
type Selection struct {
	Project string
	// Conversations and Users each hold the forms in which one id may be stored.
	Conversations, Users []string
	Runs                 []pcommon.TraceID
	// Copies records that the runs' dataset copies go too, for [Store.DeletedWithCopies].
	Copies bool
}

// named returns the tombstones of what the selection names. The first stands for the whole deletion.
func (sel *Selection) named() (names []tombName) {
	for _, id := range sel.Conversations {
		names = append(names, tombName{kindConversation, sel.Project, hashKey(kindConversation, sel.Project, cutName(id))})
	}
	for _, id := range sel.Users {
		names = append(names, tombName{kindUser, sel.Project, hashKey(kindUser, sel.Project, cutName(id))})
	}
	for _, id := range sel.Runs {
		names = append(names, tombName{kindRun, sel.Project, tombKey(id)})
	}
	return names
}

// Found is the runs that a selection reaches.
type Found struct {
	// Runs takes in those that the same selection deleted earlier, whose copies may remain.
	Runs map[pcommon.TraceID]bool
	// Stored counts those that can still be read.
	Stored int

	selection Selection
}

// Find follows a selection through the listed runs and through waiting, which stands in for the
// traces of [Store.Waiting]. It sends ClickHouse no conversation's or user's id.
func (s *Store) Find(ctx context.Context, sel Selection, waiting []*Summary) (*Found, error) {
	found, frontier := &Found{Runs: map[pcommon.TraceID]bool{}, selection: sel}, sel.named()
	inProject := "project = " + quoted(sel.Project)
	err := s.survey(ctx, "read tombstones", "SELECT key FROM tombstones WHERE kind = 'run' AND "+inProject+" AND cause = "+frontier[0].key.literal(), func(row driver.Rows) error {
		frontier = append(frontier, tombName{kind: kindRun, project: sel.Project})
		return row.Scan(fixed(frontier[len(frontier)-1].key[:]))
	})
	if err != nil {
		return nil, err
	}
	for seen := map[tombName]bool{}; len(frontier) > 0; {
		for _, name := range frontier {
			if seen[name] = true; name.kind == kindRun {
				found.Runs[pcommon.TraceID(name.key)] = true
			}
		}
		runs, err := s.tiedTo(ctx, frontier)
		if err != nil {
			return nil, err
		}
		for _, summary := range waiting {
			runs = append(runs, summary.lineage())
		}
		frontier = nil
		for _, run := range runs {
			if names := run.names(); !seen[names[0]] && slices.ContainsFunc(names, func(name tombName) bool { return seen[name] }) {
				frontier = append(frontier, names[0])
			}
		}
	}
	var keys []TraceKey
	for id := range found.Runs {
		keys = append(keys, TraceKey{sel.Project, id})
	}
	if ctx, err = withWanted(ctx, keys); err != nil {
		return nil, err
	}
	found.Stored, err = s.countRuns(ctx, sel.Project, isWanted)
	return found, err
}

// tiedTo returns the listed runs whose parent, conversation or user is among some of one project.
func (s *Store) tiedTo(ctx context.Context, names []tombName) ([]lineage, error) {
	ties := map[string]string{kindRun: parentSQL, kindConversation: hashKeySQL(kindConversation, "conversation_id"), kindUser: hashKeySQL(kindUser, "user_id")}
	keys := make([]TraceKey, len(names))
	var terms []string
	for i, name := range names {
		keys[i] = TraceKey{name.project, pcommon.TraceID(name.key)}
		if tie := ties[name.kind]; tie != "" {
			terms, ties[name.kind] = append(terms, "(project, "+tie+") IN wanted"), ""
		}
	}
	ctx, err := withWanted(ctx, keys)
	if err != nil {
		return nil, err
	}
	return s.lineages(ctx, "project = "+quoted(names[0].project)+" AND ("+strings.Join(terms, " OR ")+")")
}

// CountRuns counts all of a project's runs, settled or not.
func (s *Store) CountRuns(ctx context.Context, project string) (int, error) {
	return s.countRuns(ctx, project, "true")
}

func (s *Store) countRuns(ctx context.Context, project, where string) (int, error) {
	inProject := "project = " + quoted(project)
	var count int64
	err := s.survey(ctx, "count runs", "SELECT toInt64(uniqExact(trace_id)) FROM spans WHERE "+inProject+" AND "+where+
		" AND trace_id NOT IN (SELECT key FROM tombstones WHERE kind = 'run' AND "+inProject+")", func(row driver.Rows) error { return row.Scan(&count) })
	return int(count), err
}

// Delete makes runs unreadable for good, with the replays and trials that name them. [Store.Sweep]
// removes their bytes. After an error, find and delete them again.
func (s *Store) Delete(ctx context.Context, found *Found) error {
	began, sel := s.now(), &found.selection
	names := sel.named()
	for id := range found.Runs {
		names = append(names, tombName{kindRun, sel.Project, tombKey(id)})
	}
	all := make([]tombstone, len(names))
	for i, name := range names {
		all[i] = tombstone{tombName: name, cause: names[0].key, copies: sel.Copies}
	}
	tables, err := s.tables(ctx)
	if err != nil {
		return err
	}
	if err := s.bury(ctx, all); err != nil {
		return err
	}
	return s.conceal(ctx, tables, began)
}

// DeleteProject is [Store.Delete] for all that a project holds, but for its keys and its audit log.
// What comes under its name afterwards is kept, unless it belongs to one of the deleted traces.
func (s *Store) DeleteProject(ctx context.Context, project string) error {
	tables, err := s.tables(ctx)
	if err != nil {
		return err
	}
	if err := s.bury(ctx, []tombstone{{tombName: tombName{kind: kindProject, project: project}}}); err != nil {
		return err
	}
	began, inProject := s.now(), "project = "+quoted(project)
	var traces []string
	for _, t := range tables {
		if t.ofRuns() {
			traces = append(traces, "SELECT DISTINCT trace_id FROM "+t.Name+" WHERE "+inProject)
		}
	}
	// Traces go by tombstone and not by project, or one that is being committed would lose some of its rows.
	err = s.change(ctx, "write tombstones", "INSERT INTO tombstones (kind, project, key, created) SELECT DISTINCT 'run', "+quoted(project)+", trace_id, "+timeSQL(began)+
		" FROM ("+strings.Join(traces, " UNION ALL ")+") WHERE trace_id != "+noTrace)
	if err != nil {
		return err
	}
	if err := s.conceal(ctx, tables, began); err != nil {
		return err
	}
	defer s.written.forget()
	for _, t := range tables {
		where := inProject
		if t.ofRuns() {
			where += " AND trace_id = " + noTrace
		}
		if t.ofProjects() {
			if err := s.mask(ctx, t.Name, where); err != nil {
				return err
			}
		}
	}
	return nil
}

// DeletedWithCopies returns, for each project, the runs whose dataset copies must not exist.
func (s *Store) DeletedWithCopies(ctx context.Context) (map[string][]pcommon.TraceID, error) {
	runs := map[string][]pcommon.TraceID{}
	return runs, s.survey(ctx, "read tombstones", "SELECT DISTINCT project, key FROM tombstones WHERE kind = 'run' AND copies", func(row driver.Rows) error {
		var key TraceKey
		err := row.Scan(&key.Project, fixed(key.ID[:]))
		runs[key.Project] = append(runs[key.Project], key.ID)
		return err
	})
}
