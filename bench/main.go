// Bench measures Backstep beside the OpenTelemetry Collector, and prints Markdown tables. It needs Linux.
// docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/backstep-dev/backstep/bench/internal/peer"
	"github.com/backstep-dev/backstep/bench/internal/traffic"
	"github.com/backstep-dev/backstep/internal/labelled"
)

// bench is one invocation.
type bench struct {
	report
	only          map[string]bool
	rounds        int
	holdTime      time.Duration
	storeSpans    int
	dir, labelled string
	backstep      contender
	scripts       *traffic.Scripts
}

var parts = []string{"agents", "calls", "burst", "hold", "delay", "restart", "pages", "long", "grade", "start", "peer", "backstep"}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	b := &bench{only: map[string]bool{}}
	flag.StringVar(&b.labelled, "data", "../../shared/labelled", "folder of labelled runs, as *.jsonl.gz")
	flag.StringVar(&b.dir, "dir", os.TempDir(), "where to keep the data folders, on the disk that is to be measured")
	flag.IntVar(&b.rounds, "runs", 3, "how often each measure is taken")
	flag.DurationVar(&b.holdTime, "hold", 5*time.Minute, "how long full load of agent runs is held; for single calls it is a fifth of that")
	flag.IntVar(&b.storeSpans, "spans", 10_000_000, "size of the large store")
	only := flag.String("only", strings.Join(parts, ","), "what to measure; with tune, a burst for each of the peer's batch settings")
	binary := flag.String("backstep", "", "binary to measure, instead of one built from this checkout")
	peerData := flag.String("peer", "", "be the peer, with this data folder")
	var batching peer.Batching
	flag.Var(&batching, "batching", "the peer's SPANS,CONSUMERS,CODEC")
	flag.Parse()

	var err error
	if *peerData != "" {
		err = peer.Serve(ctx, *peerData, batching, os.Stdout)
	} else {
		err = b.run(ctx, strings.Split(*only, ","), *binary)
		b.print(os.Stdout)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
}

func (b *bench) run(ctx context.Context, only []string, binary string) error {
	for _, part := range only {
		if b.only[part] = true; !slices.Contains(parts, part) && part != "tune" {
			return fmt.Errorf("-only has %q; the parts are tune, %s", part, strings.Join(parts, ", "))
		}
	}
	runs, err := labelled.Read(b.labelled)
	if err != nil {
		return err
	}
	if b.scripts, err = traffic.Read(runs); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp(b.dir, "backstep-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if binary == "" {
		binary = filepath.Join(b.dir, "backstep")
		if output, err := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", binary, "./cmd/backstep").CombinedOutput(); err != nil { //nolint:gosec // The path is ours.
			return fmt.Errorf("build Backstep: %w\n%s", err, output)
		}
	}
	b.backstep = contender{name: "Backstep", grades: true, command: []string{
		binary, "serve", "--http-addr=127.0.0.1:0", "--grpc-addr=127.0.0.1:0", "--otlp-http-addr=127.0.0.1:0", "--otlp-grpc-addr=127.0.0.1:0", "--data",
	}}
	if b.only["agents"] {
		err = b.compare(ctx, workload{"Agent runs", b.scripts.Agents(), 8000, b.holdTime, 1000, peer.Batching{Spans: 4096, Consumers: 2, Compress: "none"}})
	}
	if b.only["calls"] {
		err = errors.Join(err, b.compare(ctx, workload{"Single calls", b.scripts.SingleCalls(), 200_000, b.holdTime / 5, 20_000, peer.Batching{Spans: 4096, Consumers: 2, Compress: "none"}}))
	}
	for i, measure := range []func(context.Context) error{b.pages, b.longRuns, b.gradeCommand, b.startup} {
		if b.only[[]string{"pages", "long", "grade", "start"}[i]] {
			err = errors.Join(err, measure(ctx))
		}
	}
	return err
}

func thePeer(name string, batching peer.Batching) contender {
	return contender{name: name, command: []string{"/proc/self/exe", "-batching", batching.String(), "-peer"}}
}

// compare has the contenders take turns, so that a change in the machine's speed falls on both.
func (b *bench) compare(ctx context.Context, w workload) (err error) {
	var contenders []contender
	if b.only["peer"] {
		contenders = append(contenders, thePeer("Collector", w.batching))
	}
	if b.only["backstep"] {
		contenders = append(contenders, b.backstep)
	}
	if b.only["tune"] {
		w.burstRuns /= 2
		for _, batching := range []peer.Batching{
			{Spans: 0, Consumers: 4, Compress: "none"}, {Spans: 1024, Consumers: 2, Compress: "none"}, {Spans: 2048, Consumers: 2, Compress: "none"},
			{Spans: 2048, Consumers: 4, Compress: "lz4"}, {Spans: 4096, Consumers: 2, Compress: "none"}, {Spans: 8192, Consumers: 2, Compress: "none"},
		} {
			contenders = append(contenders, thePeer(batching.String(), batching))
		}
	}
	for round := 0; round < b.rounds && err == nil; round++ {
		for _, c := range contenders {
			if b.only["burst"] || b.only["tune"] {
				err = errors.Join(err, b.burst(ctx, w, c, round))
			}
			if b.only["hold"] {
				err = errors.Join(err, b.hold(ctx, w, c, round))
			}
		}
		if full := b.table(w.name).cells[[2]string{heldRate, b.backstep.name}]; b.only["delay"] && len(full) > 0 {
			err = errors.Join(err, b.delay(ctx, w, full.quantile(0.5)/2, round))
		}
		if b.only["restart"] {
			err = errors.Join(err, b.catchUp(ctx, w, round))
		}
	}
	return err
}
