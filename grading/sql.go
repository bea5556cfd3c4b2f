package grading

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/grading/internal/sqlscan"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	codeSQLWrite     = "sql_write"
	codeUnknownTable = "unknown_table"
)

var (
	sqlParameters = wordSet("sql query queries statement statements stmt")
	saysReadOnly  = regexp.MustCompile(`(?i)\bread[- _]?only\b|\bonly select\b|\bselect (?:quer(?:y|ies) |statements? )?only\b`)
	createsTable  = regexp.MustCompile(`(?i)\bcreate (?:\w+ ){0,3}(?:table|view)\b`)
	listsTables   = regexp.MustCompile(`(?i)\b(?:sqlite_(?:master|schema)|information_schema|pg_tables|show tables)\b`)
	sqlName       = regexp.MustCompile(`[\pL_][\pL\d_$]*`)
)

// tableCatalogue holds every name in the schemas that a run has been shown so far. Columns are among
// them, which errs towards silence.
type tableCatalogue struct {
	names map[string]bool
	// shownAt is the latest step that showed a schema.
	shownAt  string
	searches int
}

func (t *tableCatalogue) learn(schema, stepID string) {
	for _, name := range sqlName.FindAllString(strings.ReplaceAll(schema, `\n`, " "), -1) {
		t.names[strings.ToLower(name)] = true
	}
	if stepID != "" {
		t.shownAt = stepID
	}
}

// findBadSQL reports SQL that writes through a read-only tool, or names a table that is not known.
func findBadSQL(p *pass) {
	queries := map[*call][]sqlArgument{}
	for _, c := range p.calls {
		if found := sqlArgumentsOf(c); found != nil {
			queries[c] = found
		}
	}
	if len(queries) == 0 {
		return
	}
	known := &tableCatalogue{names: map[string]bool{}}
	texts, _ := p.givenTexts()
	for _, g := range texts {
		// A schema may as well stand in the instructions. A user's words are no table's name.
		if createsTable.MatchString(g.text) || !g.fromUser && g.place <= p.calls[0].place {
			known.learn(g.text, "")
		}
	}
	calls := slices.Clone(p.calls)
	slices.SortStableFunc(calls, func(a, b *call) int { return a.place - b.place })
	for turn := range sameTurn(calls) {
		for _, c := range turn {
			for _, query := range queries[c] {
				checkSQL(p, c, query, known)
			}
		}
		for _, c := range turn {
			if !ranWell(c) {
				continue
			}
			for _, query := range queries[c] {
				known.learn(strings.Join(slices.Concat(query.Tables, query.Defined), " "), "")
			}
			if c.Result != nil && showsSchema(c) {
				known.learn(*c.Result, c.step.ID)
			}
		}
	}
}

// sameTurn yields the runs of calls that were made together.
func sameTurn(calls []*call) func(func([]*call) bool) {
	return func(yield func([]*call) bool) {
		for len(calls) > 0 {
			end := 1
			for end < len(calls) && calls[end].place == calls[0].place {
				end++
			}
			if !yield(calls[:end]) {
				return
			}
			calls = calls[end:]
		}
	}
}

type sqlArgument struct {
	sqlscan.Query
	path string
}

func sqlArgumentsOf(c *call) []sqlArgument {
	var found []sqlArgument
	object, _ := c.value.(map[string]any)
	if !slices.ContainsFunc(slices.Collect(maps.Keys(object)), namesSQL) {
		return nil
	}
	for _, leaf := range argumentLeaves(c) {
		if written, isText := leaf.value.(string); isText && namesSQL(leaf.name) && !slices.Contains(nameWords(c.Name), "search") {
			if query, isSQL := sqlscan.Scan(written); isSQL {
				found = append(found, sqlArgument{query, leaf.pointer()})
			}
		}
	}
	return found
}

var lacksTable = regexp.MustCompile(`(?i)no such table|unknown table|(?:does not|doesn't) exist|invalid object name`)

// ranWell is false also where a tool passes the database's complaint on as its result.
func ranWell(c *call) bool {
	const opening = 200
	return c.Outcome == trajectory.OutcomeOK && (c.Result == nil || !lacksTable.MatchString((*c.Result)[:min(len(*c.Result), opening)]))
}

func namesSQL(parameter string) bool {
	return slices.ContainsFunc(nameWords(parameter), func(word string) bool { return sqlParameters[word] })
}

func showsSchema(c *call) bool {
	return slices.ContainsFunc(nameWords(c.Name), func(word string) bool { return word == "schema" || word == "schemas" || word == "tables" }) ||
		c.Arguments != nil && listsTables.MatchString(*c.Arguments) || createsTable.MatchString(*c.Result)
}

func checkSQL(p *pass, c *call, query sqlArgument, known *tableCatalogue) {
	readOnly := p.traits(c).ReadOnly
	if definition := p.defined[c.Name]; readOnly == nil && query.Write != "" {
		readOnly = new(saysReadOnly.MatchString(c.Name) || effectOfName(c.Name) == effectReads && slices.Contains(nameWords(c.Name), "read") ||
			definition != nil && saysReadOnly.MatchString(definition.Description))
	}
	if query.Write != "" && *readOnly {
		p.report(c.step, Finding{
			Code: codeSQLWrite, Severity: SeverityError, Path: query.path,
			Message: fmt.Sprintf("%s is read-only, and was given SQL that writes with %s.", label(c.Name), query.Write),
		})
	}
	allowed := p.rules(c.step).Tables
	if len(allowed) == 0 && known.shownAt == "" {
		return
	}
	for _, table := range query.Tables {
		if known.names[table] || slices.ContainsFunc(allowed, func(name string) bool { return strings.EqualFold(name[strings.LastIndexByte(name, '.')+1:], table) }) {
			continue
		}
		if !sqlName.MatchString(table) || strings.ContainsAny(table, " -") && len(allowed) == 0 {
			continue
		}
		finding := Finding{
			Code: codeUnknownTable, Path: query.path, EvidenceStepID: known.shownAt,
			Message: fmt.Sprintf("The SQL names the table %s, which is in neither the policy nor a schema that the agent was shown.", quote(table)),
		}
		const mostNames = 2000
		if known.searches++; known.searches <= maxSuggestions && len(known.names) <= mostNames {
			if nearest := text.Nearest(table, slices.Concat(allowed, slices.Sorted(maps.Keys(known.names)))); nearest != "" {
				finding.Message += fmt.Sprintf(" The nearest is %s.", label(nearest))
			}
		}
		// A query that works may show that a schema was partial. The policy's list is meant to be whole.
		if ranWell(c) && len(allowed) == 0 {
			finding.Severity = SeverityWarning
			p.report(c.step, finding)
		} else {
			p.reportBadArguments(c, finding)
		}
		return
	}
}
