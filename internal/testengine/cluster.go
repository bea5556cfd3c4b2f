package testengine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/backstep-dev/backstep/internal/store/embedded"
)

// Cluster is some engines that know each other as the shards of "Shards", and as the replicas of "Replicas".
type Cluster struct {
	// Dirs are the engines' folders.
	Dirs    []string
	root    string
	engines []*embedded.Engine
}

// StartCluster starts the engines. config is more XML for each of them.
func StartCluster(ctx context.Context, size int, config string) (_ *Cluster, err error) {
	c := &Cluster{}
	if c.root, err = os.MkdirTemp("", "backstep-test-cluster-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = c.Close()
		}
	}()
	// Each port is held until its engine starts.
	held := make([]*net.TCPListener, size)
	password, shards, replicas := rand.Text(), "", ""
	for i := range held {
		if held[i], err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}); err != nil {
			return nil, err
		}
		defer held[i].Close()
		replica := fmt.Sprintf("<replica><host>127.0.0.1</host><port>%d</port><user>backstep</user><password>%s</password></replica>", portOf(held[i]), password)
		shards, replicas = shards+"<shard>"+replica+"</shard>", replicas+replica
	}
	config = fmt.Sprintf("<clickhouse><remote_servers><Shards>%s</Shards><Replicas><shard><internal_replication>true</internal_replication>%s</shard></Replicas></remote_servers>%s</clickhouse>",
		shards, replicas, config)
	for i, listener := range held {
		dir := filepath.Join(c.root, strconv.Itoa(i))
		err := errors.Join(
			os.MkdirAll(filepath.Join(dir, "config.d"), 0o700), os.WriteFile(filepath.Join(dir, "config.d", "cluster.xml"), []byte(config), 0o600),
			os.WriteFile(filepath.Join(dir, "password"), []byte(password), 0o600), listener.Close())
		if err != nil {
			return nil, err
		}
		engine, err := embedded.Start(ctx, embedded.Options{Dir: dir, Port: portOf(listener), Library: os.Getenv("BACKSTEP_ENGINE"), Progress: os.Stderr})
		if err != nil {
			return nil, err
		}
		c.Dirs, c.engines = append(c.Dirs, dir), append(c.engines, engine)
	}
	return c, nil
}

func portOf(listener *net.TCPListener) int {
	return listener.Addr().(*net.TCPAddr).Port //nolint:forcetypeassert // It is a TCP listener.
}

// DSN reaches the shards through one of the engines.
func (c *Cluster) DSN(engine int) string { return c.engines[engine].DSN() + "?cluster=Shards" }

// Close stops the engines, and removes their data.
func (c *Cluster) Close() (err error) {
	for _, engine := range c.engines {
		err = errors.Join(err, engine.Close())
	}
	return errors.Join(err, os.RemoveAll(c.root))
}

// OnEachServer runs statements on a DSN's server, or on each one of its cluster. Given a test's DSN, they run in
// the database that holds the rows.
func OnEachServer(dsn string, statements ...string) error {
	options, err := Options(dsn)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	on := func(addresses []string, work func(clickhouse.Conn) error) error {
		options.Addr = addresses
		conn, err := clickhouse.Open(new(*options))
		if err != nil {
			return err
		}
		defer conn.Close()
		return work(conn)
	}
	run := func(conn clickhouse.Conn) (err error) {
		for _, statement := range statements {
			err = errors.Join(err, conn.Exec(ctx, statement))
		}
		return err
	}
	address, err := url.Parse(dsn)
	if err != nil || !address.Query().Has("cluster") {
		return on(options.Addr, run)
	}
	var nodes []string
	err = on(options.Addr, func(conn clickhouse.Conn) error {
		return conn.QueryRow(ctx, "SELECT groupArray(concat(host_name, ':', port)) FROM system.clusters WHERE cluster = ?", address.Query().Get("cluster")).Scan(&nodes)
	})
	if strings.HasPrefix(options.Auth.Database, databasePrefix) {
		options.Auth.Database += "_shard"
	}
	for _, node := range nodes {
		err = errors.Join(err, on([]string{node}, run))
	}
	return err
}

// Options is [clickhouse.ParseDSN] for a DSN that may name a cluster.
func Options(dsn string) (*clickhouse.Options, error) {
	options, err := clickhouse.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	delete(options.Settings, "cluster")
	delete(options.Settings, "replicated")
	options.Settings["distributed_foreground_insert"] = 1
	return options, nil
}
