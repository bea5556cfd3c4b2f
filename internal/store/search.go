package store

import (
	"context"
	"math"
	"strconv"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/backstep-dev/backstep/internal/search"
)

func (s *Store) insertDocuments(ctx context.Context, summaries []*Summary) error {
	return s.insert(ctx, "documents (project, trace_id, version, day, words, attribute_keys, attribute_values)", func(rows driver.Batch) error {
		blocks := blockWriter{Batch: rows}
		for _, summary := range summaries {
			if d := summary.Document; d != nil {
				if err := blocks.append(d.Size(), summary.Project, summary.ID[:], summary.Version, summary.FirstReceived.UTC(), d.Text, d.Keys, d.Values); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// searchColumn says where in runs a field of a search is.
type searchColumn struct {
	name string
	// list is set for an array, and anyCase for names, as opposed to ids.
	list, anyCase bool
}

// Times are in whole microseconds, as in a search, so that rounding moves no run across a bound.
var searchColumns = map[string]searchColumn{
	"agent": {"agent", false, true}, "service": {"service", false, true}, "environment": {"environment", false, true}, "stop": {"stop_reason", false, true},
	"model": {"models", true, true}, "route": {"routes", true, false}, "prompt": {"prompts", true, false},
	"grade": {"grades", true, false}, "fault": {"faults", true, false}, "error": {"arrayFilter((t, errors) -> errors > 0, tools, errors_by_tool)", true, true},
	"parent": {name: "parent_run_id"}, "tool": {"tools", true, true}, "code": {"codes", true, true},
	"user": {name: "user_id"}, "release": {name: "release"}, "conversation": {name: "conversation_id"},
	"experiment": {name: "experiment"}, "task": {name: "task_id"}, "verdict": {name: "standing"}, "judge": {name: "judged"},
	"cost": {name: "cost_usd"}, "steps": {name: "step_count"}, "tokens": {name: "(input_tokens + ifNull(output_tokens, 0))"},
	"time": {name: "(intDiv(listed_ns, 1000) / 1e6)"}, "duration": {name: "if(start_ns > 0, (end_ns - start_ns) / 1e9, NULL)"},
}

// A run's documents are read without FINAL, which would bypass their indexes. An older one says
// nothing that the newest does not, since a trace only grows.
func (c *conditions) inDocuments(condition string) string {
	from := " FROM documents WHERE project = @project AND day >= toDate(fromUnixTimestamp(" + c.bind(c.since) + "), 'UTC') AND (" + condition + ")"
	if c.repeated {
		// ClickHouse runs a scalar subquery once, however often a query has it.
		return "trace_id IN (SELECT arrayJoin((SELECT groupArray(trace_id)" + from + ")))"
	}
	return "trace_id IN (SELECT trace_id" + from + ")"
}

// shortestID is how many digits of a run's id a search must give to find it.
const shortestID = 8

// search adds a term to conditions that have bound the project. A negated term takes in the runs of
// which the value is unknown.
func (c *conditions) search(term search.Term) {
	var holds string
	switch column := searchColumns[term.Field]; {
	case term.Field == search.FieldText:
		spellings := []string{c.words(term)}
		for _, words := range term.OtherWords {
			spellings = append(spellings, c.words(search.Term{Words: words, Prefix: term.Prefix}))
		}
		holds = c.inDocuments(strings.Join(spellings, " OR "))
		// An id of 64 bits starts after 16 zeros.
		if word := strings.Join(term.Words, " "); len(word) >= shortestID && strings.Trim(word, "0123456789abcdef") == "" {
			holds += " OR match(lower(hex(trace_id)), " + c.bind("^(0{16})?"+word) + ")"
		}
	case term.Field == search.FieldAttribute:
		holds = c.inDocuments(c.attribute(term))
	case term.Field == "label":
		holds = "trace_id IN (" + labelled(isRunVerdict+" AND "+c.matches("verdict", term.Values, false)) + ")"
	case term.Field == "feedback":
		holds = "trace_id IN (" + labelled("by_user AND "+c.matches("verdict", term.Values, false)) + ")"
	case term.Field == "is":
		holds = c.matches("if(finished, 'finished', 'running')", term.Values, false) + " OR is_fork AND " + c.matches("'fork'", term.Values, false)
	case term.Range != nil:
		holds = within(column.name, *term.Range)
	case column.list:
		holds = "arrayExists(item -> " + c.matches("item", term.Values, column.anyCase) + ", " + column.name + ")"
	default:
		holds = column.name + " != '' AND " + c.matches(column.name, term.Values, column.anyCase)
	}
	if term.Negated {
		holds = "NOT (" + holds + ")"
	}
	c.add("(" + holds + ")")
}

func (c *conditions) words(term search.Term) string {
	const mostIndexed = 32
	whole, phrase := term.Words, " "+strings.Join(term.Words, " ")
	if term.Prefix {
		whole = whole[:len(whole)-1]
	} else {
		phrase += " "
	}
	var parts []string
	if len(whole) > 0 {
		parts = append(parts, "hasAllTokens(words, "+c.bind(strings.Join(whole[:min(len(whole), mostIndexed)], " "))+")")
	}
	if len(term.Words) > 1 || term.Prefix {
		parts = append(parts, "position(words, "+c.bind(phrase)+") > 0")
	}
	return strings.Join(parts, " AND ")
}

func (c *conditions) attribute(term search.Term) string {
	holds, indexed := "", ""
	if term.Range != nil {
		holds = within("toFloat64OrNull(v)", *term.Range)
	} else if holds = c.matches("v", term.Values, false); len(term.Values) == 1 && !term.Values[0].Pattern {
		indexed = "has(attribute_values, " + c.bind(term.Values[0].Text) + ") AND "
	}
	return indexed + "arrayExists((k, v) -> k = " + c.bind(term.Key) + " AND " + holds + ", attribute_keys, attribute_values)"
}

var likeEscapes = strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`)

func (c *conditions) matches(column string, values []search.Value, anyCase bool) string {
	alternatives := make([]string, len(values))
	for i, value := range values {
		operator, operand := " = ", cutName(value.Text)
		if value.Pattern {
			operator, operand = " LIKE ", strings.ReplaceAll(likeEscapes.Replace(operand), "*", "%")
		}
		alternatives[i] = folded(column, anyCase) + operator + folded(c.bind(operand), anyCase)
	}
	return "(" + strings.Join(alternatives, " OR ") + ")"
}

// folded is the form in which a name is compared, by searches and by groups alike.
func folded(name string, anyCase bool) string {
	if anyCase {
		return "lowerUTF8(" + name + ")"
	}
	return name
}

func within(column string, r search.Range) string {
	// A float's bits are written, since ClickHouse does not read every decimal to the nearest float.
	bound := func(value float64) string {
		return "reinterpretAsFloat64(toUInt64(" + strconv.FormatUint(math.Float64bits(value), 10) + "))"
	}
	return "ifNull(" + column + " BETWEEN " + bound(r.Low) + " AND " + bound(r.High) + ", 0)"
}
