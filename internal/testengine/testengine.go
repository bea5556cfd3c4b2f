// Package testengine gives each test its own database on real ClickHouse.
//
// A test binary shares one embedded engine, started on first use. If BACKSTEP_TEST_CLICKHOUSE
// holds a DSN, that server or cluster is used instead. If it is "cluster", two engines are started as shards.
package testengine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/backstep-dev/backstep/internal/store/embedded"
)

const (
	nativeVariable = "BACKSTEP_TEST_CLICKHOUSE"
	httpVariable   = "BACKSTEP_TEST_CLICKHOUSE_HTTP"
	databasePrefix = "test_"
)

var (
	inMain bool
	dir    string
	engine *embedded.Engine

	sharedCluster *Cluster
	startCluster  = sync.OnceValue(func() (err error) {
		sharedCluster, err = StartCluster(context.Background(), 2, "")
		return err
	})

	start = sync.OnceValue(func() (err error) {
		if !inMain {
			return errors.New("call testengine.Main from TestMain")
		}
		if dir, err = os.MkdirTemp("", "backstep-test-engine-"); err != nil {
			return err
		}
		engine, err = embedded.Start(context.Background(), embedded.Options{
			Dir:      dir,
			Library:  os.Getenv("BACKSTEP_ENGINE"),
			Progress: os.Stderr,
		})
		return err
	})
)

// Main runs the tests, stops the shared engine and exits. Call it from TestMain.
func Main(m *testing.M) {
	inMain = true
	status := m.Run()
	var err error
	if engine != nil {
		err = engine.Close()
	}
	if sharedCluster != nil {
		err = errors.Join(err, sharedCluster.Close())
	}
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		fmt.Fprintln(os.Stderr, "stop the test engine:", err)
		status = 1
	}
	os.Exit(status)
}

// DSN names a database that does not exist yet and is dropped when the test ends.
func DSN(t testing.TB) string {
	t.Helper()
	switch server := os.Getenv(nativeVariable); server {
	case "":
		return freshDatabase(t, shared(t).DSN())
	case "cluster":
		if err := startCluster(); err != nil {
			t.Fatalf("start the test cluster: %v", err)
		}
		return freshDatabase(t, sharedCluster.DSN(0))
	default:
		return freshDatabase(t, server)
	}
}

// IsOutside reports whether the tests were told to use something other than one embedded engine.
func IsOutside() bool { return os.Getenv(nativeVariable) != "" }

// HTTPDSN is like DSN, over HTTP. An outside server's HTTP address cannot be told from its native
// one, so the test is skipped unless BACKSTEP_TEST_CLICKHOUSE_HTTP gives it.
func HTTPDSN(t testing.TB) string {
	t.Helper()
	if server := os.Getenv(httpVariable); server != "" {
		return freshDatabase(t, server)
	}
	if IsOutside() {
		t.Skipf("%s is set: set %s to that server's HTTP DSN to run this test", nativeVariable, httpVariable)
	}
	return freshDatabase(t, shared(t).HTTPDSN())
}

func shared(t testing.TB) *embedded.Engine {
	t.Helper()
	if err := start(); err != nil {
		t.Fatalf("start the test engine: %v", err)
	}
	return engine
}

func freshDatabase(t testing.TB, server string) string {
	t.Helper()
	u, err := url.Parse(server)
	if err != nil {
		t.Fatalf("parse the test server's DSN: %v", errors.Unwrap(err)) // the outer error quotes the password
	}
	name := databasePrefix + strings.ToLower(rand.Text())
	t.Cleanup(func() {
		if err := OnEachServer(server, "DROP DATABASE IF EXISTS "+name+" SYNC", "DROP DATABASE IF EXISTS "+name+"_shard SYNC"); err != nil {
			t.Errorf("drop database %s: %v", name, err)
		}
	})
	// The driver prefers this parameter to the path.
	query := u.Query()
	query.Del("database")
	u.Path, u.RawQuery = "/"+name, query.Encode()
	return u.String()
}
