package store

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// Experiment is the plan of an experiment. The store does not look inside Tasks.
type Experiment struct {
	Project, Name, Dataset string
	Created                time.Time
	Trials                 int32
	Tasks                  []byte
}

// PutExperiment writes a plan, in place of any earlier one.
func (s *Store) PutExperiment(ctx context.Context, e Experiment) error {
	return s.write(ctx, "write an experiment", func(ctx context.Context) error {
		return s.insert(ctx, "experiments (project, name, updated, created, dataset, trials, tasks)", func(rows driver.Batch) error {
			return rows.Append(e.Project, e.Name, s.now(), e.Created, cutName(e.Dataset), e.Trials, e.Tasks)
		})
	})
}

// Experiment returns a plan, or [ErrNotFound].
func (s *Store) Experiment(ctx context.Context, project, name string) (Experiment, error) {
	e := Experiment{Project: project, Name: name}
	err := s.query(ctx, "read an experiment", "SELECT created, dataset, trials, tasks FROM experiments FINAL WHERE project = @project AND name = @name",
		func(row driver.Rows) error { return row.Scan(&e.Created, &e.Dataset, &e.Trials, &e.Tasks) },
		clickhouse.Named("project", project), clickhouse.Named("name", cutName(name)))
	if err == nil && e.Created.IsZero() {
		return e, ErrNotFound
	}
	return e, err
}

// Experiments returns a project's newest 1,000 experiments without their tasks: those that were
// planned, and those that runs are tagged with.
func (s *Store) Experiments(ctx context.Context, project string) ([]Experiment, error) {
	const sql = `
		SELECT name, min(at) AS first, max(source), max(planned) FROM (
			SELECT name, created AS at, dataset AS source, trials AS planned FROM experiments FINAL WHERE project = @project
			UNION ALL
			SELECT toString(experiment), toDateTime64(min(first_received), 9, 'UTC'), '', toInt32(0) FROM runs
			WHERE project = @project AND experiment != '' AND NOT is_fork GROUP BY experiment)
		GROUP BY name ORDER BY first DESC, name LIMIT @limit`
	var experiments []Experiment
	err := s.query(ctx, "list experiments", sql, func(row driver.Rows) error {
		e := Experiment{Project: project}
		err := row.Scan(&e.Name, &e.Created, &e.Dataset, &e.Trials)
		experiments = append(experiments, e)
		return err
	}, clickhouse.Named("project", project), clickhouse.Named("limit", maxPageSize))
	return experiments, err
}

// Plans returns the names of all of a project's experiments that have a plan.
func (s *Store) Plans(ctx context.Context, project string) ([]string, error) {
	var names []string
	err := s.query(ctx, "list experiments", "SELECT DISTINCT name FROM experiments WHERE project = @project", func(row driver.Rows) error {
		names = append(names, "")
		return row.Scan(&names[len(names)-1])
	}, clickhouse.Named("project", project))
	return names, err
}

// DeleteTrials deletes the results of some tasks of an experiment.
func (s *Store) DeleteTrials(ctx context.Context, project, experiment string, taskIDs []string) error {
	// The statement stays on ClickHouse's disk, and a task's id may quote its input. So it holds hashes.
	for some := range slices.Chunk(taskIDs, maxPageSize) {
		keys := make([]string, len(some))
		for i, id := range some {
			keys[i] = hashKey("task", project, experiment+"\x00"+id).literal()
		}
		if err := s.mask(ctx, "trials", hashKeySQL("task", `concat(experiment, '\0', task_id)`)+" IN ("+strings.Join(keys, ", ")+")"); err != nil {
			return err
		}
	}
	return nil
}

// TrialKey names a trial within its experiment.
type TrialKey struct {
	TaskID string
	Number int32
}

// PutTrial writes the result of a trial, in place of any earlier one.
func (s *Store) PutTrial(ctx context.Context, project, experiment string, key TrialKey, body []byte) error {
	return s.write(ctx, "write a trial", func(ctx context.Context) error {
		return s.insert(ctx, "trials (project, experiment, task_id, number, updated, body)", func(rows driver.Batch) error {
			return rows.Append(project, experiment, key.TaskID, key.Number, s.now(), body)
		})
	})
}

// Trials returns the results of an experiment's trials.
func (s *Store) Trials(ctx context.Context, project, experiment string) (map[TrialKey][]byte, error) {
	trials := map[TrialKey][]byte{}
	return trials, s.query(ctx, "read trials", "SELECT task_id, number, body FROM trials FINAL WHERE project = @project AND experiment = @name", func(row driver.Rows) error {
		var key TrialKey
		var body []byte
		err := row.Scan(&key.TaskID, &key.Number, &body)
		trials[key] = body
		return err
	}, clickhouse.Named("project", project), clickhouse.Named("name", cutName(experiment)))
}
