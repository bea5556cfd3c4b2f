package store

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

const (
	// spansAtOnce is about how many spans one query checks against their summaries.
	spansAtOnce = 2_000_000
	// maxChunks bounds the parts of the table restoring.
	maxChunks = 250_000
)

// Restored says what a restore left out.
type Restored struct {
	// DeletedProjects were deleted after the backup was made.
	DeletedProjects []string `json:"deleted_projects"`
	// The store had other datasets and experiments under these names, each written as PROJECT/NAME.
	KeptDatasets    []string `json:"kept_datasets"`
	KeptExperiments []string `json:"kept_experiments"`
}

// restoration is a backup whose chunks wait in the table restoring.
type restoration struct {
	manifest
	// chunks holds the numbers of each table's.
	chunks map[string][]uint32
	Restored
}

// Restore adds a backup to what the store holds, apart from what tombstones on either side cover. Of two
// versions of a record the later stands, so it is safe to repeat. Nothing is added unless the whole
// backup is sound. Afterwards, the caller must remove the copies of [Store.DeletedWithCopies].
//
// adding is called once the backup has been received, before the first row is added.
func (s *Store) Restore(ctx context.Context, in io.Reader, adding func()) (Restored, error) {
	if err := s.upkeep.lock(ctx); err != nil {
		return Restored{}, err
	}
	defer s.upkeep.mu.Unlock()
	tables, err := s.tables(ctx)
	if err != nil {
		return Restored{}, err
	}
	if err := s.clearRestoring(ctx); err != nil {
		return Restored{}, err
	}
	defer s.clearRestoring(ctx) //nolint:errcheck // If this fails, the next sweep does it.
	r, err := s.receive(ctx, in, tables)
	if err != nil {
		return Restored{}, err
	}
	adding()
	s.upkeep.sweptFully = always
	for _, t := range slices.Backward(inBackupOrder(r.Tables)) {
		if err := s.restoreTable(ctx, r, t); err != nil {
			return Restored{}, err
		}
	}
	if err := s.conceal(ctx, tables, always); err != nil {
		return Restored{}, err
	}
	return r.Restored, s.requeueUnsettled(ctx)
}

func (s *Store) clearRestoring(ctx context.Context) error {
	return s.onHolders(func(s *Store) error {
		if found, err := s.holds(ctx, "restoring", "true"); err != nil || !found {
			return err
		}
		return s.free(ctx, "restoring", "TRUNCATE TABLE restoring SETTINGS max_table_size_to_drop = 0")
	})
}

func (s *Store) receive(ctx context.Context, in io.Reader, tables []table) (*restoration, error) {
	r := &restoration{chunks: map[string][]uint32{}}
	var number uint32
	return r, readArchive(in, func(m manifest) error {
		r.manifest = m
		return m.fits(tables)
	}, func(table string, data []byte) error {
		if number++; number > maxChunks {
			return badBackup("it has over %d chunks, which is the limit of a restore", maxChunks)
		}
		r.chunks[table] = append(r.chunks[table], number)
		return s.write(ctx, "receive a backup", func(ctx context.Context) error {
			return s.insert(ctx, "restoring (number, data)", func(rows driver.Batch) error { return rows.Append(number, data) })
		})
	})
}

// fits refuses a table or a column that the store lacks. Only then may their names go into SQL.
func (m manifest) fits(tables []table) error {
	for _, t := range m.Tables {
		i := slices.IndexFunc(tables, func(own table) bool { return own.Name == t.Name })
		if i < 0 || len(t.Columns) == 0 {
			return badBackup("it has the table %.80q, which this Backstep lacks; restore it with the version that wrote it", t.Name)
		}
		for _, c := range t.Columns {
			if !slices.Contains(tables[i].Columns, c) {
				return badBackup("its table %s has the column %.80q of the type %.80q, which this Backstep lacks; restore it with the version that wrote it", t.Name, c.Name, c.Type)
			}
		}
	}
	return nil
}

// chunkRows is a chunk of a table, to select from.
func chunkRows(t table, number uint32) string {
	structure := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		structure[i] = "`" + c.Name + "` " + c.Type
	}
	return fmt.Sprintf("format(RowBinary, %s, assumeNotNull((SELECT any(data) FROM restoring WHERE number = %d)))", quoted(strings.Join(structure, ", ")), number)
}

func (s *Store) restoreTable(ctx context.Context, r *restoration, t table) error {
	where, err := r.wanted(ctx, s, t)
	if err != nil {
		return err
	}
	for _, number := range r.chunks[t.Name] {
		sql := "INSERT INTO " + t.Name + " (" + t.columnNames() + ") SELECT * FROM " + chunkRows(t, number) + " WHERE " + where + " SETTINGS max_partitions_per_insert_block = 0"
		if err := s.change(ctx, "restore "+t.Name, sql); err != nil {
			return err
		}
	}
	if t.Name == "tombstones" {
		r.DeletedProjects, err = s.texts(ctx, "read tombstones", r.deletedSince())
	}
	return err
}

func (r *restoration) deletedSince() string {
	return "SELECT DISTINCT toString(project) FROM tombstones WHERE kind = '" + kindProject + "' AND created > " + timeSQL(r.Created) + " ORDER BY 1"
}

// wanted returns the condition on the rows of a table that are to be added.
func (r *restoration) wanted(ctx context.Context, s *Store, t table) (where string, err error) {
	where = "true"
	if t.ofProjects() {
		where = "project NOT IN (" + r.deletedSince() + ")"
	}
	if deleted := deletedRows(t, always); deleted != "" {
		where += " AND NOT (" + deleted + ")"
	}
	// Two histories cannot be merged, so the store's own stays.
	switch t.Name {
	case "datasets":
		r.KeptDatasets, err = r.clashes(ctx, s, "datasets", "project, name, version", "head, change")
		where += notAmong("name", r.KeptDatasets)
	case "trials", "experiments":
		r.KeptExperiments, err = r.clashes(ctx, s, "experiments", "project, name", "created, tasks")
		where += notAmong(map[string]string{"trials": "experiment", "experiments": "name"}[t.Name], r.KeptExperiments)
	}
	return where, err
}

// clashes returns the names that have a row, by its key, with one value in the backup and another in the store.
func (r *restoration) clashes(ctx context.Context, s *Store, name, key, value string) ([]string, error) {
	i := slices.IndexFunc(r.Tables, func(t table) bool { return t.Name == name })
	whole := key + ", sipHash128(" + value + ")"
	var names []string
	for _, number := range r.chunks[name] {
		some, err := s.texts(ctx, "compare "+name, "SELECT DISTINCT toString(concat(project, '/', name)) FROM "+chunkRows(r.Tables[i], number)+
			" WHERE ("+key+") IN (SELECT "+key+" FROM "+name+") AND ("+whole+") NOT IN (SELECT "+whole+" FROM "+name+" FINAL)")
		if err != nil {
			return nil, err
		}
		names = append(names, some...)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func notAmong(column string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	list := make([]string, len(names))
	for i, name := range names {
		list[i] = quoted(name)
	}
	return " AND concat(project, '/', " + column + ") NOT IN (" + strings.Join(list, ", ") + ")"
}

// requeueUnsettled queues each trace that has no finished summary of just its records, such as one
// that grew while the backup was made. The others keep their grades.
func (s *Store) requeueUnsettled(ctx context.Context) error {
	var spans uint64
	if err := s.survey(ctx, "count spans", "SELECT count() FROM spans", func(row driver.Rows) error { return row.Scan(&spans) }); err != nil {
		return err
	}
	shares := spans/spansAtOnce + 1
	for share := range shares {
		inShare := fmt.Sprintf("cityHash64(trace_id) %% %d = %d", shares, share)
		strays, err := s.strays(ctx, inShare)
		if err = cmp.Or(err, s.dropStrays(ctx, strays)); err != nil {
			return err
		}
		settled := fmt.Sprintf("(SELECT project, trace_id, bitShiftRight(version, %d) FROM runs WHERE finished AND %s)", regradeBits+1, inShare)
		if err := s.requeue(ctx, inShare, "(project, trace_id, records) NOT IN "+settled); err != nil {
			return err
		}
	}
	return nil
}
