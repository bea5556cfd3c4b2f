package store

import (
	"fmt"
	"slices"
	"strings"
)

// groupings are the fields of the search that runs can be grouped by. Groups read the search's own
// columns, so that field:value finds exactly the runs of a group.
var groupings = []string{"agent", "code", "environment", "fault", "grade", "model", "prompt", "release", "route", "service", "stop", "tool", "verdict"}

// CheckGrouping refuses a field that runs cannot be grouped by, or that is given twice.
func CheckGrouping(fields ...string) error {
	for i, field := range fields {
		if !slices.Contains(groupings, field) {
			return fmt.Errorf("runs cannot be grouped by %.60q; the fields are %s", field, strings.Join(groupings, ", "))
		}
		if slices.Contains(fields[:i], field) {
			return fmt.Errorf("runs cannot be grouped by %s twice", field)
		}
	}
	return nil
}

// grouping is the SQL that groups runs by one field. It leaves names as LowCardinality, so that ClickHouse
// compares each distinct one once.
type grouping struct {
	// join gives a row for each of a run's values, and where drops the runs that have none.
	join, where string
	// key is what the values of one group have in common, and shown is the group's name.
	key, shown string
	// qualify drops whole groups.
	qualify string
}

func groupBy(field string) grouping {
	column := searchColumns[field]
	g, value := grouping{where: column.name + " != ''", qualify: "1"}, column.name
	if column.list {
		value = "one_" + field
		g.join, g.where = " ARRAY JOIN "+column.name+" AS "+value, "1"
	}
	g.key, g.shown = folded(value, column.anyCase), "toString("+value+")"
	if column.anyCase {
		// A name that is written in several cases is shown in one, the same in all of its groups.
		g.shown = "max(max(toString(" + value + "))) OVER (PARTITION BY " + g.key + ")"
	}
	if field == "model" {
		// A name that was only ever asked for is an alias, whose group would repeat that of the model which answered.
		g.join += ", arrayEnumerate(models) AS nth_model"
		g.qualify = "max(max(nth_model <= models_answered)) OVER (PARTITION BY " + g.key + ")"
	}
	return g
}
