package textsql

import (
	"strings"
	"testing"
)

func TestDatabaseOnlyReads(t *testing.T) {
	db, err := openDatabase(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer db.close()

	for query, want := range map[string]string{
		"SELECT * FROM clients":        "no such table: clients",
		"SELECT age FROM customers":    "no such column: age",
		"DELETE FROM orders":           "only a single SELECT is allowed",
		"SELECT 1; DELETE FROM orders": "only a single SELECT is allowed",
	} {
		if err := db.check(t.Context(), query); err == nil || err.Error() != want {
			t.Errorf("check(%q) = %v, want %s", query, err, want)
		}
	}
	if _, err := db.query(t.Context(), "WITH x AS (SELECT 1) DELETE FROM orders"); err == nil || !strings.Contains(err.Error(), "readonly") {
		t.Errorf("a write got %v", err)
	}
	rows, err := db.query(t.Context(), "SELECT count(*) AS n FROM orders")
	if want := `{"columns":["n"],"rows":[[6]]}`; err != nil || string(rows) != want {
		t.Errorf("got %s, %v; want %s", rows, err, want)
	}
	rows, err = db.query(t.Context(), "SELECT 1 FROM orders a, orders b, orders c")
	if err != nil || strings.Count(string(rows), "[1]") != maxRows || !strings.Contains(string(rows), `"more":true`) {
		t.Errorf("a long result got %s, %v", rows, err)
	}
}
