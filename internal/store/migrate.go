package store

import (
	"context"
	"embed"
	"fmt"
	"io/fs"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrations embed.FS

var migrationFiles, _ = fs.Sub(migrations, "migrations") // The name is valid.

const (
	// schemaVersion is the number of the last file in migrations.
	schemaVersion = 1
	versionTable  = "schema_versions"
)

// LatestSchema returns the version that [Store.Migrate] brings a schema to.
func LatestSchema() int { return schemaVersion }

// Migrate brings the schema up to date. Several processes may call it at once.
func (s *Store) Migrate(ctx context.Context) error {
	current, err := s.schemaIsCurrent(ctx)
	switch {
	case err != nil:
		return err
	case s.cluster.name != "":
		return s.migrateCluster(ctx, current)
	case current:
		return nil
	}
	return s.write(ctx, "migrate the schema", func(ctx context.Context) error { return s.applyMigrations(ctx, migrationFiles) })
}

func (s *Store) applyMigrations(ctx context.Context, files fs.FS) error {
	db := clickhouse.OpenDB(s.optionsWith(writeSettings))
	defer db.Close()
	provider, err := goose.NewProvider(goose.DialectClickHouse, db, files,
		goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

// schemaIsCurrent returns an error for a schema that a later Backstep wrote.
func (s *Store) schemaIsCurrent(ctx context.Context) (bool, error) {
	var version int64
	err := s.query(ctx, "read the schema's version", "SELECT max(version_id) FROM "+versionTable,
		func(row driver.Rows) error { return row.Scan(&version) })
	if err != nil && exceptionCode(err) != codeUnknownTable {
		return false, err
	}
	if version > schemaVersion {
		return false, fmt.Errorf("the database %s has schema version %d, and this Backstep knows only up to %d: upgrade Backstep",
			s.options.Auth.Database, version, schemaVersion)
	}
	return version == schemaVersion, nil
}
