package store

import (
	"context"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/zeebo/xxh3"

	"github.com/backstep-dev/backstep/grading"
)

// MaxNoteBytes is how much of a label's note is kept.
const MaxNoteBytes = 64 << 10

// Label is what a person said of a run. Of those with one [Label.ID], the latest stands.
type Label struct {
	TraceKey
	// ResponseID, when a label is written, puts it on the project's run that has this response.
	ResponseID string
	Created    time.Time
	Removed    bool
	ByUser     bool
	Verdict    grading.Verdict
	Score      *float64

	Author, StepID, Grader, WrongFinding, Name, Category, Note string
}

// ID is the same for labels that one author gave to one subject. A bare note does not replace a verdict.
func (l *Label) ID() string {
	parts := []string{strconv.FormatBool(l.ByUser), strconv.FormatBool(l.Verdict == ""), l.Author, l.StepID, l.Grader, l.WrongFinding, l.Name}
	for i := range parts {
		parts[i] = cutName(parts[i])
	}
	id := xxh3.HashString128(strings.Join(parts, "\x00")).Bytes()
	return hex.EncodeToString(id[:8])
}

// IsRunVerdict reports whether the label is a reviewer's verdict on the run as a whole.
func (l *Label) IsRunVerdict() bool {
	return !l.ByUser && l.Verdict != "" && l.StepID+l.Grader+l.WrongFinding == ""
}

const (
	isRunVerdict = "NOT by_user AND verdict != '' AND step_id = '' AND grader = '' AND wrong_finding = ''"
	labelColumns = "project, trace_id, created, removed, by_user, verdict, score, author, step_id, grader, wrong_finding, name, category, note"
)

// labelled selects the project's runs that have a label which meets a condition.
func labelled(condition string) string {
	return "SELECT trace_id FROM labels FINAL WHERE project = @project AND NOT removed AND " + condition
}

// PutLabels writes labels, apart from those whose response is in no settled run.
func (s *Store) PutLabels(ctx context.Context, labels []Label) error {
	labels, err := s.placeLabels(ctx, labels)
	if err != nil || len(labels) == 0 {
		return err
	}
	return s.write(ctx, "write labels", func(ctx context.Context) error {
		return s.insert(ctx, "labels (id, "+labelColumns+")", func(rows driver.Batch) error {
			for _, l := range labels {
				if err := rows.Append(l.ID(), l.Project, l.TraceKey.ID[:], l.Created, l.Removed, l.ByUser, string(l.Verdict), l.Score, cutName(l.Author),
					cutName(l.StepID), cutName(l.Grader), cutName(l.WrongFinding), cutName(l.Name), cutName(l.Category), cut(l.Note, MaxNoteBytes)); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

func (s *Store) placeLabels(ctx context.Context, labels []Label) ([]Label, error) {
	var responses []string
	for _, label := range labels {
		if label.ResponseID != "" {
			responses = append(responses, cutName(label.ResponseID))
		}
	}
	runs := map[[2]string]TraceKey{}
	// The ids go into the query's text, whose size is limited.
	for some := range slices.Chunk(responses, 100) {
		var c conditions
		list := make([]string, len(some))
		for i, response := range some {
			list[i] = c.bind(response)
		}
		wanted := "[" + strings.Join(list, ", ") + "]"
		sql := "SELECT project, trace_id, arrayJoin(arrayFilter((v, k) -> k = 'gen_ai.response.id' AND has(" + wanted + ", v), attribute_values, attribute_keys))" +
			" FROM documents WHERE hasAny(attribute_values, " + wanted + ") ORDER BY day DESC"
		err := s.query(ctx, "find responses", sql, func(row driver.Rows) error {
			var key TraceKey
			var response string
			err := row.Scan(&key.Project, fixed(key.ID[:]), &response)
			runs[[2]string{key.Project, response}] = key
			return err
		}, c.args...)
		if err != nil {
			return nil, err
		}
	}
	var placed []Label
	for _, label := range labels {
		if key, found := runs[[2]string{label.Project, cutName(label.ResponseID)}]; found {
			label.TraceKey = key
		} else if label.ResponseID != "" {
			continue
		}
		placed = append(placed, label)
	}
	return placed, nil
}

// Labels returns the labels of each of some runs, oldest first.
func (s *Store) Labels(ctx context.Context, keys ...TraceKey) (map[TraceKey][]Label, error) {
	ctx, err := withWanted(ctx, keys)
	if err != nil {
		return nil, err
	}
	labels := map[TraceKey][]Label{}
	return labels, s.query(ctx, "read labels", "SELECT "+labelColumns+" FROM labels FINAL WHERE "+isWanted+" AND NOT removed ORDER BY created, id", func(row driver.Rows) error {
		var l Label
		var verdict string
		err := row.Scan(&l.Project, fixed(l.TraceKey.ID[:]), &l.Created, &l.Removed, &l.ByUser, &verdict, &l.Score,
			&l.Author, &l.StepID, &l.Grader, &l.WrongFinding, &l.Name, &l.Category, &l.Note)
		l.Verdict = grading.Verdict(verdict)
		labels[l.TraceKey] = append(labels[l.TraceKey], l)
		return err
	})
}

// EachReviewedRun is [Store.EachRun] for the runs that a reviewer has labelled.
func (s *Store) EachReviewedRun(ctx context.Context, q RunQuery, limit int, visit func(*Summary)) error {
	c := q.conditions()
	c.add("trace_id IN (" + labelled("NOT by_user AND name != '"+ReviewRequested+"'") + ")")
	return s.eachRun(ctx, c.where()+newestFirst+" LIMIT "+c.bind(limit), c.args, visit)
}
