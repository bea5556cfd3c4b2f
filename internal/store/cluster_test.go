package store

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/internal/testengine"
)

func TestAClusterInTheDSNIsChecked(t *testing.T) {
	t.Parallel()
	cluster, err := testengine.StartCluster(t.Context(), 2, "")
	must(t, err)
	defer cluster.Close()
	server := strings.TrimSuffix(cluster.DSN(0), "?cluster=Shards")
	must(t, open(t, server+"/single").Ping(t.Context()))
	for dsn, words := range map[string]string{
		server + "?cluster=shards":                    `knows no cluster "shards"`,
		server + "?cluster=":                          "must name one of",
		server + "?replicated=true":                   "must name one of",
		server + "?cluster=Shards&replicated=perhaps": "true or false",
		server + "?cluster=Replicas":                  "need replicated=true",
		server + "/single?cluster=Shards":             "was made for a single server",
		"http://127.0.0.1:1?cluster=Shards":           "native protocol",
	} {
		if _, err := Open(t.Context(), Options{DSN: dsn}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
}

// The embedded engine cannot replicate, but with ZooKeeper it accepts or refuses the tables as a server does.
func TestReplicatedTablesAreCreated(t *testing.T) {
	const jar = "/usr/share/java/zookeeper.jar"
	if _, err := os.Stat(jar); err != nil {
		t.Skip("it needs Debian's package zookeeper")
	}
	t.Parallel()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	host, port, _ := net.SplitHostPort(free.Addr().String())
	dir := t.TempDir()
	config := filepath.Join(dir, "zoo.cfg")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "dataDir=%s\nclientPortAddress=%s\nclientPort=%s\nadmin.enableServer=false\nforceSync=no\n", dir, host, port), 0o600))
	keeper := exec.CommandContext(t.Context(), "java", "-cp", jar, "org.apache.zookeeper.server.ZooKeeperServerMain", config)
	must(t, keeper.Start())
	t.Cleanup(func() { _ = keeper.Wait() })
	// It listens before it serves.
	serves := func() bool {
		conn, err := net.Dial("tcp", free.Addr().String())
		if err != nil {
			return false
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
		_, _ = conn.Write([]byte("srvr"))
		status, _ := io.ReadAll(conn)
		return strings.Contains(string(status), "Mode:")
	}
	for deadline := time.Now().Add(time.Minute); !serves(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("ZooKeeper did not start")
		}
	}

	cluster, err := testengine.StartCluster(t.Context(), 2, "<zookeeper><node><host>"+host+"</host><port>"+port+"</port></node></zookeeper>")
	must(t, err)
	defer cluster.Close()
	s := open(t, strings.Replace(cluster.DSN(0), "Shards", "Replicas&replicated=true", 1))
	tables, err := s.tables(t.Context())
	must(t, err)
	for _, n := range s.cluster.nodes {
		n.wantRows(t, map[string]int{
			"system.tables WHERE database = 'backstep_shard' AND engine LIKE 'Replicated%MergeTree'":                               len(tables) + 1,
			"system.tables WHERE database = 'backstep' AND engine = 'Distributed'":                                                 len(tables) + 1,
			"system.replicas WHERE zookeeper_path = '/clickhouse/backstep/Replicas/backstep_shard/1/spans' AND total_replicas = 2": 1,
			"system.tables WHERE name = 'runs' AND engine_full LIKE 'ReplicatedReplacingMergeTree(%, version) PARTITION%'":         1,
		})
	}
}
