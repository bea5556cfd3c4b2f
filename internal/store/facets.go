package store

import (
	"context"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// Facet counts the runs that have a value.
type Facet struct {
	Field, Value string
	Runs         uint64
}

// Facets returns the commonest values, that contain a text, of each of some fields that pass [CheckGrouping].
// Running runs count too.
func (s *Store) Facets(ctx context.Context, q RunQuery, fields []string, containing string, limit int) ([]Facet, error) {
	c := q.addTo(conditions{repeated: len(fields) > 1})
	holds := "1"
	if containing != "" {
		holds = "position(" + folded("value", true) + ", " + folded(c.bind(cutName(containing)), true) + ") > 0"
	}
	counts := make([]string, len(fields))
	for i, field := range fields {
		g := groupBy(field)
		counts[i] = "SELECT '" + field + "' AS field, " + g.shown + " AS value, count() AS size FROM runs FINAL" + g.join + c.where() + " AND " + g.where +
			" GROUP BY " + g.key + " QUALIFY " + g.qualify
	}
	sql := "SELECT * FROM (" + strings.Join(counts, " UNION ALL ") + ") WHERE " + holds + " ORDER BY size DESC, value, field LIMIT " + c.bind(limit) + " BY field"
	var facets []Facet
	err := s.query(ctx, "count values", sql, func(row driver.Rows) error {
		var f Facet
		err := row.Scan(&f.Field, &f.Value, &f.Runs)
		facets = append(facets, f)
		return err
	}, c.args...)
	return facets, err
}
