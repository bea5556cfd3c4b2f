package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/backstep-dev/backstep/bench/internal/traffic"
)

// Each exporter sends its next request as soon as the last is acknowledged. Its size is the default of the SDKs.
const (
	exporters         = 16
	agentsPerExporter = 64
	spansPerRequest   = 512
	bytesPerRequest   = 16 << 20
)

// load is traffic that is sent to a system.
type load struct {
	scripts []*traffic.Script
	seed    uint64
	// runs is how many are sent. With 0, runs begin until the time is up.
	runs int
	time time.Duration
	// pace limits the spans a second, and backlog the runs that have ended and have no grade. Both may be unset.
	pace    *rate.Limiter
	backlog int64
	// onEnd is told of the last run that ends in each request, with when that was sent.
	onEnd func(id string, sent time.Time)

	// These count what is acknowledged.
	spans, bytes, ended atomic.Int64
	// These are as the server last gave them.
	waiting, graded atomic.Int64
}

// send returns once every run has ended and is acknowledged.
func (l *load) send(ctx context.Context, s *system) error {
	group, ctx := errgroup.WithContext(ctx)
	if l.backlog > 0 {
		go func() {
			for pause(ctx, 100*time.Millisecond) == nil {
				if waiting, graded, err := s.progress(ctx); err == nil {
					l.waiting.Store(waiting)
					l.graded.Store(graded)
				}
			}
		}()
	}
	deadline := time.Now().Add(l.time)
	for i := range uint64(exporters) {
		fleet := traffic.NewFleet(l.scripts, agentsPerExporter, l.runs/exporters, l.seed*exporters+i)
		group.Go(func() error { return l.export(ctx, s, fleet, deadline) })
	}
	return group.Wait()
}

func (l *load) export(ctx context.Context, s *system, fleet *traffic.Fleet, deadline time.Time) error {
	var r traffic.Request
	for {
		if l.runs == 0 && time.Now().After(deadline) {
			fleet.Retire()
		}
		if fleet.Fill(&r, spansPerRequest, bytesPerRequest); r.Spans == 0 {
			return nil
		}
		for l.backlog > 0 && max(l.waiting.Load(), l.ended.Load()-l.graded.Load()) > l.backlog {
			if err := pause(ctx, 20*time.Millisecond); err != nil {
				return err
			}
		}
		if l.pace != nil {
			if err := l.pace.WaitN(ctx, r.Spans); err != nil {
				return err
			}
		}
		sent := time.Now()
		if err := s.export(ctx, r.Body); err != nil {
			return err
		}
		l.spans.Add(int64(r.Spans))
		l.bytes.Add(int64(len(r.Body)))
		if l.ended.Add(int64(len(r.Ended))); l.onEnd != nil && len(r.Ended) > 0 {
			l.onEnd(r.Ended[len(r.Ended)-1], sent)
		}
	}
}

// export sends a request until it is acknowledged, and waits between tries as it is told to.
func (s *system) export(ctx context.Context, body []byte) error {
	for {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.otlp+"/v1/traces", bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/x-protobuf")
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		reply, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if response.StatusCode == http.StatusOK {
			return err
		}
		if response.StatusCode != http.StatusServiceUnavailable {
			return fmt.Errorf("%s answered %s: %.300q", s.name, response.Status, reply)
		}
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		if err := pause(ctx, time.Duration(max(seconds, 1))*time.Second); err != nil {
			return err
		}
	}
}

// progress is how many runs waited for their grades at the last round, and how many grades have been
// written. The first is a little late, and the second counts a run again if that is graded again.
func (s *system) progress(ctx context.Context) (waiting, graded int64, _ error) {
	metrics, err := s.fetch(ctx, "/metrics", "")
	for line := range strings.Lines(metrics) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch count, _ := strconv.ParseFloat(value, 64); {
		case name == "backstep_settle_backlog_runs":
			waiting = int64(count)
		case strings.HasPrefix(name, "backstep_settle_runs_total") && !strings.Contains(name, "running"):
			graded += int64(count)
		}
	}
	return waiting, graded, err
}

// awaitGrades returns once so many runs are listed as finished, if the system grades at all.
func (s *system) awaitGrades(ctx context.Context, runs int64) error {
	for s.grades {
		waiting, _, err := s.progress(ctx)
		if err == nil && waiting == 0 {
			var page string
			if page, err = s.fetch(ctx, "/api/v1/runs?page_size=1&query=is:finished", ""); gjson.Get(page, "total_size").Int() == runs {
				return nil
			}
		}
		if err := cmp.Or(err, pause(ctx, 50*time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}
