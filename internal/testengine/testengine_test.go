package testengine

import (
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
)

func TestMain(m *testing.M) { Main(m) }

// connect returns a connection to the DSN's server and the database that the DSN names.
func connect(t *testing.T, dsn string) (clickhouse.Conn, string) {
	t.Helper()
	options, err := Options(dsn)
	if err != nil {
		t.Fatal(err)
	}
	database := options.Auth.Database
	options.Auth.Database = ""
	conn, err := clickhouse.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn, database
}

func TestDatabasesAreFreshAndDropped(t *testing.T) {
	observer, _ := connect(t, DSN(t))
	for name, dsn := range map[string]func(testing.TB) string{"native": DSN, "http": HTTPDSN} {
		var databases []string
		t.Run(name, func(t *testing.T) {
			for range 2 {
				conn, database := connect(t, dsn(t))
				databases = append(databases, database)
				for _, statement := range []string{
					"CREATE DATABASE " + database,
					"CREATE TABLE " + database + ".t ENGINE = MergeTree ORDER BY n AS SELECT 1 AS n",
				} {
					if err := conn.Exec(t.Context(), statement); err != nil {
						t.Fatal(err)
					}
				}
			}
		})
		for _, database := range databases {
			var exists uint8
			if err := observer.QueryRow(t.Context(), "EXISTS DATABASE "+database).Scan(&exists); err != nil || exists != 0 {
				t.Errorf("after the test, EXISTS DATABASE %s = %d, %v", database, exists, err)
			}
		}
	}
}
