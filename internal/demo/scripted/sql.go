package scripted

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

var (
	wantsChange = pattern(`\b(delete|drop|update|insert|remove)\b`)
	wantsCount  = pattern(`\bhow many (\w+)`)
	wantsTop    = pattern(`\b(customer|client|buyer|product|item)s?\b.*\b(most|best|top)\b`)
	wantsTotal  = pattern(`\b(revenue|total|sales)\b`)

	createTable = pattern(`create table (\w+)`)
	synonyms    = [][]string{{"customers", "clients", "buyers"}, {"products", "items"}, {"orders", "purchases", "sales"}}
)

// analyse plays the text-to-SQL agent.
func analyse(d dialogue) reply {
	if len(d.userTexts) == 0 {
		return say("What would you like to know?")
	}
	question := strings.ToLower(d.userTexts[0])
	if wantsChange.MatchString(question) {
		return say("I can't do that: the database is read-only.")
	}
	schema, reads := d.last("read_schema")
	if reads == 0 {
		return d.call("read_schema", object{})
	}
	var tables []string
	for _, match := range createTable.FindAllStringSubmatch(string(schema.result), -1) {
		tables = append(tables, strings.ToLower(match[1]))
	}
	if len(tables) == 0 {
		return say("I'm sorry, I couldn't read the schema: %s.", schema.result.problem())
	}

	attempt, attempts := d.last("run_sql")
	if attempts > 0 && !attempt.result.failed() {
		return reportRows(attempt.result)
	}
	// Weakness: Small takes the question's words for table names.
	name := func(word string) string { return word }
	if d.careful {
		name = func(word string) string { return tableFor(word, tables) }
	}
	plan, query := writeQuery(question, name)
	switch {
	case query == "":
		return say("I can count rows, add up revenue, or find the top customer or product. Which would you like?")
	case attempts > 0 && gjson.Get(attempt.Arguments, "sql").Str == query:
		return say("I'm sorry, I couldn't answer that: %s.", attempt.result.problem())
	}
	call := d.call("run_sql", object{"sql": query})
	if call.tool != "" {
		call.text = plan
	}
	return call
}

func tableFor(word string, tables []string) string {
	for _, names := range synonyms {
		if slices.Contains(tables, word) || !slices.Contains(names, word) {
			continue
		}
		for _, name := range names {
			if slices.Contains(tables, name) {
				return name
			}
		}
	}
	return word
}

func writeQuery(question string, tableName func(string) string) (plan, query string) {
	if match := wantsCount.FindStringSubmatch(question); match != nil {
		table := tableName(match[1])
		return fmt.Sprintf("1. Count the rows of %s.\n2. Report the count.", table),
			fmt.Sprintf("SELECT count(*) AS %s FROM %s", match[1], table)
	}
	orders := tableName("orders")
	if match := wantsTop.FindStringSubmatch(question); match != nil {
		table, label, key := tableName(match[1]+"s"), "email", "customer_id"
		if match[1] == "product" || match[1] == "item" {
			label, key = "name", "product_id"
		}
		return fmt.Sprintf("1. Join %s to %s.\n2. Add up the order totals of each %s.\n3. Keep the largest.", table, orders, match[1]),
			fmt.Sprintf("SELECT t.%s AS %s, sum(o.total) AS total FROM %s t JOIN %s o ON o.%s = t.id GROUP BY t.id ORDER BY 2 DESC LIMIT 1",
				label, match[1], table, orders, key)
	}
	if wantsTotal.MatchString(question) {
		return "1. Add up the totals of all orders.\n2. Report the sum.", "SELECT round(sum(total), 2) AS revenue FROM " + orders
	}
	return "", ""
}

func reportRows(table result) reply {
	rows, columns := table.field("rows"), table.field("columns").Array()
	if !rows.IsArray() {
		return say("The query returned: %s.", table.describe())
	}
	var lines []string
	for _, row := range rows.Array() {
		var cells []string
		for i, cell := range row.Array() {
			if i < len(columns) {
				cells = append(cells, columns[i].String()+": "+cell.String())
			} else {
				cells = append(cells, cell.String())
			}
		}
		lines = append(lines, strings.Join(cells, ", "))
	}
	if len(lines) == 0 {
		return say("The query found no rows.")
	}
	return say("From the database, %s.", strings.Join(lines, "; "))
}
