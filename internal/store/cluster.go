package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// On a cluster, each server keeps its rows in the database NAME_shard, and NAME holds Distributed tables of the
// same names. So reads and inserts are those of a single server. Whatever changes rows or tables in place goes
// to every server by a connection of its own, which needs neither ON CLUSTER nor Keeper.

const shardSuffix = "_shard"

var clusterName = regexp.MustCompile(`^[\w.-]+$`)

// cluster is the zero value for a single server.
type cluster struct {
	name       string
	replicated bool
	shards     int
	nodes      []*Store
}

// node says which server of a cluster a store stands for.
type node struct {
	shard   int
	address string
	// database is the one with the Distributed tables.
	database string
}

// takeCluster reads the DSN's parameters cluster and replicated, which the driver has taken for settings.
func takeCluster(dsn string, options *clickhouse.Options) (c cluster, _ error) {
	delete(options.Settings, "cluster")
	delete(options.Settings, "replicated")
	_, query, _ := strings.Cut(strings.TrimSpace(dsn), "?")
	parameters, _ := url.ParseQuery(query) // The driver has checked it.
	if len(parameters["cluster"])+len(parameters["replicated"]) == 0 {
		return c, nil
	}
	var err error
	if parameters.Has("replicated") {
		c.replicated, err = strconv.ParseBool(parameters.Get("replicated"))
	}
	switch c.name = parameters.Get("cluster"); {
	case err != nil:
		return c, errors.New("replicated, in the ClickHouse DSN, must be true or false")
	case !clusterName.MatchString(c.name):
		return c, errors.New("cluster, in the ClickHouse DSN, must name one of the server's remote_servers, as in ?cluster=main&replicated=true")
	case options.Protocol != clickhouse.Native:
		return c, errors.New("a cluster needs the native protocol: start the ClickHouse DSN with clickhouse://")
	}
	settings := clickhouse.Settings{
		// An insert is acknowledged once the shards have it, and reads go to the replica that was written first.
		"distributed_foreground_insert": 1, "load_balancing": "in_order",
		"distributed_product_mode": "global", "parallel_distributed_insert_select": 0,
	}
	if c.replicated {
		maps.Copy(settings, clickhouse.Settings{
			"prefer_localhost_replica": 0, "insert_quorum": "auto", "allow_nondeterministic_mutations": 1,
			// Two settlers that clear the same batch write equal blocks, and both must count.
			"insert_deduplicate": 0, "deduplicate_insert": "disable",
		})
	}
	maps.Copy(settings, options.Settings)
	options.Settings = settings
	return c, nil
}

// findNodes makes a store for each server of the cluster, none of which has to be up.
func (s *Store) findNodes(ctx context.Context) error {
	c := &s.cluster
	const sql = "SELECT shard_num, replica_num, host_name, port, internal_replication FROM system.clusters WHERE cluster = @name ORDER BY 1, 2"
	err := s.query(ctx, "read the cluster "+c.name, sql, func(row driver.Rows) error {
		var shard, replica uint32
		var host string
		var port uint16
		var internal uint8
		if err := row.Scan(&shard, &replica, &host, &port, &internal); err != nil {
			return err
		}
		if replica > 1 && (!c.replicated || internal == 0) {
			return fmt.Errorf("shard %d has replicas, which need replicated=true in the DSN and internal_replication in the cluster's config", shard)
		}
		n := &Store{
			options: s.optionsWith(nil), guard: s.guard, now: func() time.Time { return s.now() }, queryTime: s.queryTime,
			node: &node{shard: int(shard), address: net.JoinHostPort(host, strconv.Itoa(int(port))), database: s.options.Auth.Database},
		}
		n.options.Addr, n.options.Auth.Database = []string{n.node.address}, n.node.database+shardSuffix
		if err := n.connect(ctx); err != nil {
			return err
		}
		c.nodes, c.shards = append(c.nodes, n), int(shard)
		return nil
	}, clickhouse.Named("name", c.name))
	if err == nil && len(c.nodes) == 0 {
		return fmt.Errorf("the ClickHouse server knows no cluster %q; SHOW CLUSTERS lists those that it does", c.name)
	}
	return err
}

// holders returns the stores whose tables hold rows themselves.
func (s *Store) holders() []*Store {
	if s.cluster.name == "" {
		return []*Store{s}
	}
	return s.cluster.nodes
}

// onHolders goes on after one has failed.
func (s *Store) onHolders(work func(*Store) error) (err error) {
	for _, holder := range s.holders() {
		err = errors.Join(err, work(holder))
	}
	return err
}

// scoped has a node's statement see every tombstone. All else that a statement joins is on the same shard.
func (s *Store) scoped(sql string) string {
	if s.node == nil {
		return sql
	}
	return strings.ReplaceAll(sql, "FROM tombstones", "FROM `"+s.node.database+"`.tombstones")
}

// layout is kept as the comment of the version table. It cannot change, since it decides where a trace's rows are.
func (c *cluster) layout() string {
	if c.name == "" {
		return ""
	}
	return fmt.Sprintf("cluster=%s&replicated=%t, with %d shards", c.name, c.replicated, c.shards)
}

func (s *Store) checkLayout(ctx context.Context) error {
	comments, err := s.texts(ctx, "read the database's layout", "SELECT comment FROM system.tables WHERE "+inDatabase+" AND name = '"+versionTable+"'")
	if err != nil || len(comments) == 0 || comments[0] == s.cluster.layout() {
		return err
	}
	const single = "a single server"
	return fmt.Errorf("the database %s was made for %s, and this is %s: to move the data, restore a backup into a new database",
		s.options.Auth.Database, cmp.Or(comments[0], single), cmp.Or(s.cluster.layout(), single))
}
