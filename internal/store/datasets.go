package store

import (
	"context"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// DatasetVersion is one version of a dataset. The store looks inside neither Head nor Change.
type DatasetVersion struct {
	// Head describes the version, and Change says how its tasks differ from those of the one before.
	Head, Change []byte
}

// PutDatasetVersions writes versions by their numbers, all or none, in place of any with the same
// number. Only one process may write to a dataset at a time.
func (s *Store) PutDatasetVersions(ctx context.Context, project, name string, versions map[int32]DatasetVersion) error {
	return s.write(ctx, "write a dataset", func(ctx context.Context) error {
		return s.insert(ctx, "datasets (project, name, version, head, change)", func(rows driver.Batch) error {
			for number, version := range versions {
				if err := rows.Append(project, name, uint32(number), version.Head, version.Change); err != nil { //nolint:gosec // Versions count from 1.
					return err
				}
			}
			return nil
		})
	})
}

const isDataset = " WHERE project = @project AND name = @name"

// EachDatasetVersion visits a dataset's versions from the first.
func (s *Store) EachDatasetVersion(ctx context.Context, project, name string, visit func(DatasetVersion) error) error {
	return s.query(ctx, "read a dataset", "SELECT head, change FROM datasets FINAL"+isDataset+" ORDER BY version", func(row driver.Rows) error {
		var version DatasetVersion
		if err := row.Scan(&version.Head, &version.Change); err != nil {
			return err
		}
		return visit(version)
	}, clickhouse.Named("project", project), clickhouse.Named("name", cutName(name)))
}

// DatasetHeads returns the head of the latest version of each of a project's datasets, by name.
func (s *Store) DatasetHeads(ctx context.Context, project string) ([][]byte, error) {
	var heads [][]byte
	err := s.query(ctx, "list datasets", "SELECT argMax(head, version) FROM datasets FINAL WHERE project = @project GROUP BY name ORDER BY name", func(row driver.Rows) error {
		heads = append(heads, nil)
		return row.Scan(&heads[len(heads)-1])
	}, clickhouse.Named("project", project))
	return heads, err
}

// DeleteDataset deletes every version of a dataset.
func (s *Store) DeleteDataset(ctx context.Context, project, name string) error {
	return s.mask(ctx, "datasets", hashKeySQL("dataset", "name")+" = "+hashKey("dataset", project, cutName(name)).literal())
}
