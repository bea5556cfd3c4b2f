// Package sqlscan says what an SQL text does and which tables it names, in any common dialect.
package sqlscan

import (
	"slices"
	"strings"

	"github.com/DataDog/go-sqllexer"
)

// Query is what one or more statements do.
type Query struct {
	// Write is the first keyword that changes data or schema, in capitals, or empty.
	Write string
	// Tables are the tables read or changed, in lower case and without their schema. Those that the
	// text defines itself are in Defined instead, and the database's own catalogue is in neither.
	Tables, Defined []string
}

var (
	reads  = []string{"SELECT", "WITH", "EXPLAIN", "SHOW", "DESCRIBE", "VALUES", "PRAGMA", "BEGIN", "SET"}
	writes = []string{"INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "UPSERT", "CREATE", "ALTER", "DROP", "TRUNCATE", "GRANT", "REVOKE"}
	// objects are the words that can follow a writing keyword in SQL, and seldom do in prose.
	objects = []string{"INTO", "FROM", "SET", "TABLE", "VIEW", "INDEX", "DATABASE", "SCHEMA", "ON"}
)

type token struct {
	// upper is the text in capitals, and empty for a quoted name or a literal.
	upper string
	// name is the text of what can be a table's name.
	name string
}

func tokens(text string) []token {
	var all []token
	lexer := sqllexer.New(text, sqllexer.WithDBMS(dialectOf(text)))
	// Each token takes at least a byte, which bounds the loop whatever the lexer makes of the text.
	for range len(text) {
		switch t := lexer.Scan(); t.Type {
		case sqllexer.EOF:
			return all
		case sqllexer.SPACE, sqllexer.COMMENT, sqllexer.MULTILINE_COMMENT:
		case sqllexer.QUOTED_IDENT:
			all = append(all, token{name: t.Value})
		case sqllexer.IDENT, sqllexer.FUNCTION:
			all = append(all, token{strings.ToUpper(t.Value), t.Value})
		case sqllexer.STRING, sqllexer.INCOMPLETE_STRING, sqllexer.DOLLAR_QUOTED_STRING, sqllexer.DOLLAR_QUOTED_FUNCTION:
			all = append(all, token{})
		default:
			all = append(all, token{upper: strings.ToUpper(t.Value)})
		}
	}
	return all
}

func dialectOf(text string) sqllexer.DBMSType {
	if strings.Contains(text, "`") {
		return sqllexer.DBMSMySQL
	}
	return sqllexer.DBMSPostgres
}

// Scan reads a text, and reports whether it is SQL.
func Scan(text string) (Query, bool) {
	s := scanner{all: tokens(text)}
	if !s.isSQL() {
		return Query{}, false
	}
	// FROM names a table only in a statement, and not in EXTRACT(year FROM day).
	inStatement, inFrom := []bool{true}, []bool{false}
	for i, t := range s.all {
		level := len(inStatement) - 1
		switch before := s.at(i - 1); {
		case t.upper == "(":
			inStatement, inFrom = append(inStatement, false), append(inFrom, false)
		case t.upper == ")" && level > 0:
			inStatement, inFrom = inStatement[:level], inFrom[:level]
		case t.name != "" && s.at(i+1) == "AS" && (s.at(i+2) == "(" || s.at(i+3) == "(" && s.at(i+2) == "MATERIALIZED"),
			t.name != "" && (before == "WITH" || before == "RECURSIVE"),
			t.name != "" && before == "," && s.at(i-2) == ")" && s.at(i+1) == "(" && s.at(0) == "WITH":
			s.Defined = append(s.Defined, bareName(t.name))
		case t.upper == "SELECT":
			inStatement[level], inFrom[level] = true, false
		case slices.Contains(writes, t.upper) && s.opensStatement(i):
			inStatement[level] = true
			if s.Write == "" {
				s.Write = t.upper
			}
			if t.upper == "UPDATE" {
				s.table(i+1, true)
			}
		case !inStatement[level]:
		case t.upper == "FROM" && before != "DISTINCT", t.upper == "JOIN", t.upper == "," && inFrom[level]:
			inFrom[level] = true
			s.table(i+1, false)
		case t.upper == "INTO":
			s.table(i+1, true)
		case t.upper == "TABLE", t.upper == "VIEW":
			s.object(i)
		case slices.Contains(afterFrom, t.upper):
			inFrom[level] = false
		}
	}
	defined := map[string]bool{}
	for _, name := range s.Defined {
		defined[name] = true
	}
	slices.Sort(s.Tables)
	s.Tables = slices.DeleteFunc(slices.Compact(s.Tables), func(name string) bool { return defined[name] })
	return s.Query, true
}

var afterFrom = []string{"WHERE", "GROUP", "ORDER", "HAVING", "LIMIT", "WINDOW", "QUALIFY", "SET", "RETURNING", "UNION", "LATERAL", "ARRAY", "SETTINGS", ";"}

type scanner struct {
	Query
	all []token
}

func (s *scanner) at(i int) string {
	if i < 0 || i >= len(s.all) {
		return ""
	}
	return s.all[i].upper
}

func (s *scanner) isSQL() bool {
	first := 0
	for s.at(first) == "(" {
		first++
	}
	if slices.Contains(writes, s.at(first)) {
		const longestOpening = 5
		return slices.ContainsFunc(s.all[first+1:min(len(s.all), first+1+longestOpening)], func(t token) bool { return slices.Contains(objects, t.upper) })
	}
	return slices.Contains(reads, s.at(first))
}

// opensStatement tells a writing keyword from a column, a function or FOR UPDATE.
func (s *scanner) opensStatement(i int) bool {
	before := s.at(i - 1)
	return s.at(i+1) != "(" && (i == 0 || before == ";" || before == "ANALYZE" || before == ")" && s.at(0) == "WITH" || before == "(" && s.at(i-2) == "AS")
}

// object reads the name after TABLE or VIEW, which the statement may be creating.
func (s *scanner) object(i int) {
	creates := s.at(i-1) == "CREATE" || s.at(i-2) == "CREATE" || s.at(i-3) == "CREATE"
	optional := s.at(i+1) == "IF"
	for s.at(i+1) == "IF" || s.at(i+1) == "NOT" || s.at(i+1) == "EXISTS" {
		i++
	}
	if creates && i+1 < len(s.all) {
		s.Defined = append(s.Defined, bareName(s.all[i+1].name))
	} else if !optional {
		s.table(i+1, true)
	}
}

// table notes the name at i. Before a bracket it is a function, unless columns may be listed there.
func (s *scanner) table(i int, mayListColumns bool) {
	if i >= len(s.all) || s.all[i].name == "" || s.at(i+1) == "(" && !mayListColumns || s.at(i) == "LATERAL" || s.at(i-2) == "ARRAY" {
		return
	}
	whole := s.all[i].name
	for ; i+1 < len(s.all) && (strings.HasSuffix(whole, ".") || s.at(i+1) == "."); i++ {
		const mostParts = 4
		if whole += s.all[i+1].name; s.at(i+1) == "." {
			whole += "."
		}
		if strings.Count(whole, ".") > mostParts {
			return
		}
	}
	if name := bareName(whole); name != "" && !isCatalogue(strings.ToLower(whole), name) {
		s.Tables = append(s.Tables, name)
	}
}

func bareName(name string) string {
	return strings.ToLower(strings.Trim(name[strings.LastIndexByte(name, '.')+1:], "\"`[]"))
}

func isCatalogue(whole, name string) bool {
	return name == "dual" || strings.HasPrefix(name, "sqlite_") || strings.HasPrefix(name, "pg_") || strings.Contains(whole, "information_schema") ||
		strings.HasPrefix(whole, "sys.") || strings.HasPrefix(whole, "system.")
}
