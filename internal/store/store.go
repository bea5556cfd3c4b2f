// Package store keeps traces, and all that is said and made of them, in ClickHouse. All SQL lives here.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"

	"github.com/backstep-dev/backstep/internal/observe"
)

// DefaultProject holds whatever is sent without a project's name.
const DefaultProject = "default"

const (
	defaultDatabase    = "backstep"
	minMajor, minMinor = 26, 3
	dialTimeout        = 10 * time.Second
	// insertTimeout ends an insert on a connection that has gone silent.
	insertTimeout = 2 * time.Minute
)

var (
	projectName  = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`)
	databaseName = regexp.MustCompile(`^[\pL\pN_.-]+$`)
)

// CheckProject returns an error that gives the rule if name cannot name a project.
func CheckProject(name string) error {
	if !projectName.MatchString(name) {
		return fmt.Errorf("project name %.80q is not valid: use 1 to 63 of a-z, 0-9, _ and -, starting with a letter or a digit", name)
	}
	return nil
}

// Options configure [Open].
type Options struct {
	// DSN is a clickhouse://, tcp://, http:// or https:// address. Its database is created if it
	// is missing, and is "backstep" if none is named. The parameters cluster=NAME and replicated=true
	// spread the tables over a cluster.
	DSN string
	// Guard, if set, wraps every write and migration. A write counts only if Guard returns nil.
	Guard func(ctx context.Context, write func(context.Context) error) error
	// QueryTime limits each read. Zero means no limit.
	QueryTime time.Duration
	// MaxTraceBytes limits a trace that is read, with its content put back. Zero means 2 GiB.
	MaxTraceBytes int64
}

// Store is safe for concurrent use, and any number of processes may share its database.
type Store struct {
	// Reads have a pool of their own, so that slow pages cannot keep a commit waiting.
	reader, writer driver.Conn
	options        *clickhouse.Options
	cluster        cluster
	node           *node
	guard          func(context.Context, func(context.Context) error) error
	upkeep         upkeep
	written        pieceCache
	recent         recentTraces
	now            func() time.Time
	limits         traceLimits
	queryTime      time.Duration
}

// Open connects to ClickHouse. It refuses a server that is too old and a schema that is too new.
// Call [Store.Migrate] before any other method.
func Open(ctx context.Context, o Options) (*Store, error) {
	options, err := parseDSN(o.DSN)
	if err != nil {
		return nil, err
	}
	s := &Store{options: options, guard: o.Guard, now: time.Now, limits: defaultLimits, queryTime: o.QueryTime}
	s.limits.bytes = cmp.Or(o.MaxTraceBytes, s.limits.bytes)
	if s.guard == nil {
		s.guard = func(ctx context.Context, write func(context.Context) error) error { return write(ctx) }
	}
	if s.cluster, err = takeCluster(o.DSN, options); err != nil {
		return nil, err
	}
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	if err := s.prepare(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// connect makes the pools, which dial when they are first used.
func (s *Store) connect(ctx context.Context) (err error) {
	if s.writer, err = clickhouse.Open(s.optionsWith(writeSettings)); err != nil {
		return s.failure(ctx, "open ClickHouse", err)
	}
	if s.reader, err = clickhouse.Open(s.optionsWith(readSettings)); err != nil {
		return errors.Join(s.failure(ctx, "open ClickHouse", err), s.writer.Close())
	}
	return nil
}

var (
	writeSettings = clickhouse.Settings{
		// Commits are grouped already, and are acknowledged only once they are in a part.
		"async_insert": 0,
		// A block seldom repeats a key, and merges and reads deal with those that it does.
		"optimize_on_insert": 0,
	}
	readSettings = clickhouse.Settings{
		// Over HTTP, a cancelled read stops only with both of these.
		"readonly": 2,
		"cancel_http_readonly_queries_on_client_close": 1,
		// A run's rows are all in one day; see strays.go.
		"do_not_merge_across_partitions_select_final": 1,
	}
)

func parseDSN(dsn string) (*clickhouse.Options, error) {
	// The driver's own error is dropped, because it can quote any part of the password.
	options, err := clickhouse.ParseDSN(strings.TrimSpace(dsn))
	if err != nil {
		return nil, errors.New("the ClickHouse DSN or one of its parameters is not valid: write it as " +
			"clickhouse://user:password@host:9000/database or http://user:password@host:8123/database, " +
			"with special characters in the password percent-encoded")
	}
	if options.Auth.Database == "" {
		options.Auth.Database = defaultDatabase
	}
	if !databaseName.MatchString(options.Auth.Database) {
		return nil, errors.New("the database in the ClickHouse DSN may hold only letters, digits, _, . and -; " +
			"a / in the password must be written %2F")
	}
	if options.DialTimeout == 0 {
		options.DialTimeout = dialTimeout
	}
	return options, nil
}

func (s *Store) optionsWith(settings clickhouse.Settings) *clickhouse.Options {
	options := *s.options
	options.Settings = clickhouse.Settings{}
	maps.Copy(options.Settings, s.options.Settings)
	maps.Copy(options.Settings, settings)
	return &options
}

func (s *Store) prepare(ctx context.Context) error {
	err := s.needDatabase(ctx)
	if err == nil && s.cluster.name != "" {
		err = s.findNodes(ctx)
	}
	if err != nil {
		return err
	}
	_, err = s.schemaIsCurrent(ctx)
	return cmp.Or(err, s.checkLayout(ctx))
}

func (s *Store) needDatabase(ctx context.Context) error {
	err := s.checkServer(ctx, s.reader)
	if exceptionCode(err) == codeUnknownDatabase {
		return s.createDatabase(ctx)
	}
	return err
}

func (s *Store) checkServer(ctx context.Context, conn driver.Conn) error {
	var version string
	if err := conn.QueryRow(ctx, "SELECT version()").Scan(&version); err != nil {
		return s.failure(ctx, "connect to ClickHouse", err)
	}
	return checkVersion(version)
}

func checkVersion(version string) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major < minMajor || major == minMajor && minor < minMinor {
		return fmt.Errorf("the ClickHouse server is version %s, and Backstep needs %d.%d or newer", version, minMajor, minMinor)
	}
	return nil
}

func (s *Store) createDatabase(ctx context.Context) error {
	options := s.optionsWith(writeSettings)
	options.Auth.Database = ""
	conn, err := clickhouse.Open(options)
	if err != nil {
		return s.failure(ctx, "open ClickHouse", err)
	}
	defer conn.Close()
	if err := s.checkServer(ctx, conn); err != nil {
		return err
	}
	return s.write(ctx, "create the database "+s.options.Auth.Database, func(ctx context.Context) error {
		return conn.Exec(ctx, "CREATE DATABASE IF NOT EXISTS `"+s.options.Auth.Database+"`")
	})
}

// Ping reports whether the database answers.
func (s *Store) Ping(ctx context.Context) error {
	ctx, cancel := s.limited(ctx)
	defer cancel()
	return s.failure(ctx, "ping ClickHouse", s.reader.Ping(ctx))
}

// Close closes the connections.
func (s *Store) Close() error {
	err := errors.Join(s.reader.Close(), s.writer.Close())
	for _, n := range s.cluster.nodes {
		err = errors.Join(err, n.Close())
	}
	return err
}

func (s *Store) write(ctx context.Context, operation string, write func(context.Context) error) error {
	end := observe.Within(ctx, operation)
	err := s.failure(ctx, operation, s.guard(ctx, write))
	end(err)
	return err
}

// insert sends the rows that fill appends. It belongs inside [Store.write].
func (s *Store) insert(ctx context.Context, into string, fill func(driver.Batch) error) error {
	ctx, cancel := context.WithTimeout(ctx, insertTimeout)
	defer cancel()
	rows, err := s.writer.PrepareBatch(ctx, "INSERT INTO "+into)
	if err != nil {
		return err
	}
	defer rows.Close()
	if err := fill(rows); errors.As(err, new(*proto.BlockError)) {
		return unfitRow{err}
	} else if err != nil {
		return err
	}
	return rows.Send()
}

// blockWriter sends rows in small blocks, which ClickHouse joins again. The driver then reuses its
// buffers, instead of growing them by a quarter at a time.
type blockWriter struct {
	driver.Batch
	bytes int
}

func (w *blockWriter) append(bytes int, row ...any) error {
	const blockBytes = 512 << 10
	if err := w.Append(row...); err != nil {
		return err
	}
	if w.bytes += bytes; w.bytes < blockBytes {
		return nil
	}
	w.bytes = 0
	return w.Flush()
}

type queryTimeKey struct{}

// WithQueryTime gives the reads under ctx a limit other than [Options.QueryTime]. It is for work
// that is long by nature.
func WithQueryTime(ctx context.Context, limit time.Duration) context.Context {
	return context.WithValue(ctx, queryTimeKey{}, limit)
}

// limited returns the context for one read. When it ends, the driver stops the query on the server too.
func (s *Store) limited(ctx context.Context) (context.Context, context.CancelFunc) {
	limit, ok := ctx.Value(queryTimeKey{}).(time.Duration)
	if !ok {
		limit = s.queryTime
	}
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, limit)
}

// query calls scan for each row. Bind args with clickhouse.Named, and strings as plain string:
// the driver's other ways corrupt backslashes.
func (s *Store) query(ctx context.Context, operation, sql string, scan func(driver.Rows) error, args ...any) (err error) {
	end := observe.Within(ctx, operation)
	defer func() { end(err) }()
	ctx, cancel := s.limited(ctx)
	defer cancel()
	rows, err := s.reader.Query(ctx, sql, args...)
	if err != nil {
		return s.readFailure(ctx, operation, err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			cancel() // or Close would read the rest
			return fmt.Errorf("%s: %w", operation, err)
		}
	}
	return s.readFailure(ctx, operation, rows.Err())
}

// readFailure is [Store.failure] for a read. A merge that a full disk cut short reads as damage
// until the engine has restarted, so damage is believed only if the guard finds nothing wrong.
func (s *Store) readFailure(ctx context.Context, operation string, err error) error {
	if err = s.failure(ctx, operation, err); errors.Is(err, ErrDamaged) {
		return cmp.Or(s.write(ctx, operation, func(context.Context) error { return nil }), err)
	}
	return err
}
