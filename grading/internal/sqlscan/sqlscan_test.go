package sqlscan

import (
	"strings"
	"testing"
)

// queries maps SQL to its write and its tables.
var queries = map[string]string{
	"select * from Orders o, items i join shop.customers c on c.id = o.customer where o.note = 'drop table x; delete from y'": " customers items orders",
	"SELECT a FROM `shop`.`order lines` -- DELETE FROM logs":                                                                  " order lines",
	`SELECT 1 FROM "Shop"."Orders" FOR UPDATE`:                                                                                " orders",
	"WITH top AS (SELECT * FROM orders), r(n) AS (SELECT 1) SELECT EXTRACT(YEAR FROM day), replace(a, 'x', 'y') FROM top, r":  " orders",
	"SELECT * FROM generate_series(1, 3), (SELECT a FROM t) s WHERE a IS DISTINCT FROM b ORDER BY a, b":                       " t",
	"SELECT name FROM sqlite_master UNION SELECT table_name FROM information_schema.tables":                                   "",
	"SELECT 1; /* tidy */ DROP TABLE users":                                                                                   "DROP users",
	"WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone":                                                        "DELETE orders",
	"WITH old AS (SELECT 1) UPDATE orders SET a = 1, b = 2":                                                                   "UPDATE orders",
	"insert into logs(a) select a from events":                                                                                "INSERT events logs",
	"CREATE TEMP TABLE IF NOT EXISTS t2 AS SELECT * FROM t":                                                                   "CREATE t",
	"EXPLAIN DELETE FROM orders":                                                                                              " orders",
	"delete my account please":                                                                                                "prose",
	"how do I select from a list":                                                                                             "prose",
	"":                                                                                                                        "prose",
}

func TestScan(t *testing.T) {
	for text, want := range queries {
		got := "prose"
		if query, isSQL := Scan(text); isSQL {
			got = strings.TrimSuffix(query.Write+" "+strings.Join(query.Tables, " "), " ")
		}
		if got != want {
			t.Errorf("%s\nreads as %q, want %q", text, got, want)
		}
	}
}

func FuzzScan(f *testing.F) {
	for text := range queries {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if query, _ := Scan(text); !strings.Contains(strings.ToUpper(text), query.Write) {
			t.Fatalf("%q does not hold %s", text, query.Write)
		}
	})
}
