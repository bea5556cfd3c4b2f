package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"testing/fstest"
)

// migrateCluster brings every server's tables up to date, and then the Distributed ones. Once the schema is
// current, that only sets up a replica that is new, and a server that is down is passed over.
func (s *Store) migrateCluster(ctx context.Context, current bool) error {
	var behind []*Store
	for _, n := range s.cluster.nodes {
		switch upToDate, err := n.hasDistributed(ctx); {
		case current && errors.Is(err, ErrUnavailable):
		case err != nil:
			return err
		case !upToDate:
			behind = append(behind, n)
		}
	}
	for _, n := range behind {
		files, err := s.cluster.migrationsFor(n.node)
		if err != nil {
			return err
		}
		if err := n.write(ctx, "migrate the schema", func(ctx context.Context) error { return n.applyMigrations(ctx, files) }); err != nil {
			return err
		}
	}
	// This process's own server must not look current while another lacks its tables, so versions come last.
	for _, n := range behind {
		if err := n.distribute(ctx, s.cluster.name); err != nil {
			return err
		}
	}
	for _, n := range behind {
		sql := fmt.Sprintf("CREATE OR REPLACE VIEW `%s`.%s AS (SELECT toInt64(%d) AS version_id) COMMENT %s", n.node.database, versionTable, schemaVersion, quoted(s.cluster.layout()))
		if err := n.change(ctx, "write the schema's version", sql); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) hasDistributed(ctx context.Context) (bool, error) {
	if err := s.needDatabase(ctx); err != nil {
		return false, err
	}
	current, err := s.holds(ctx, "`"+s.node.database+"`."+versionTable, fmt.Sprint("version_id >= ", schemaVersion))
	if code := exceptionCode(err); code == codeUnknownDatabase || code == codeUnknownTable {
		return false, nil
	}
	return current, err
}

// distribute puts all rows of a trace on one shard, and all other rows on the first.
func (s *Store) distribute(ctx context.Context, cluster string) error {
	tables, err := s.tables(ctx)
	if err != nil {
		return err
	}
	statements := []string{"CREATE DATABASE IF NOT EXISTS `" + s.node.database + "`"}
	for _, t := range append(tables, table{Name: "restoring"}) {
		key := "toUInt8(0)"
		if t.has("trace_id") {
			key = "cityHash64(trace_id)"
		}
		statements = append(statements, fmt.Sprintf("CREATE OR REPLACE TABLE `%s`.%s AS %[2]s ENGINE = Distributed(%s, %s, %[2]s, %[5]s)",
			s.node.database, t.Name, quoted(cluster), quoted(s.options.Auth.Database), key))
	}
	for _, sql := range statements {
		if err := s.change(ctx, "create the Distributed tables", sql); err != nil {
			return err
		}
	}
	return nil
}

var mergeTree = regexp.MustCompile(`ENGINE = (\w*MergeTree)(?:\((\w+)\))?`)

// migrationsFor returns the migrations with the engines of one server. Its place in the cluster names its
// replicas, so the server needs no macros.
func (c *cluster) migrationsFor(n *node) (fs.FS, error) {
	if !c.replicated {
		return migrationFiles, nil
	}
	engine := fmt.Sprintf("ENGINE = Replicated${1}('/clickhouse/backstep/%s/{database}/%d/{table}', %s, ${2})", c.name, n.shard, quoted(n.address))
	names, err := fs.Glob(migrationFiles, "*.sql")
	if err != nil {
		return nil, err
	}
	files := fstest.MapFS{}
	for _, name := range names {
		text, err := fs.ReadFile(migrationFiles, name)
		if err != nil {
			return nil, err
		}
		files[name] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(mergeTree.ReplaceAllString(string(text), engine), "', )", "')"))}
	}
	return files, nil
}
