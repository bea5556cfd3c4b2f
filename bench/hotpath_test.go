package main

import (
	"testing"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/bench/internal/traffic"
	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/labelled"
	"github.com/backstep-dev/backstep/internal/otlp"
	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/trajectory"
)

// Each benchmark is a stage on the way of a span, with the traffic of the whole benchmark and no engine.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const benchRuns = 400

func requests(b *testing.B) (bodies [][]byte) {
	fleet := traffic.NewFleet(must(traffic.Read(labelled.Load(b))).Agents(), agentsPerExporter, benchRuns, 1)
	for {
		var r traffic.Request
		if fleet.Fill(&r, spansPerRequest, bytesPerRequest); r.Spans == 0 {
			return bodies
		}
		bodies = append(bodies, r.Body)
	}
}

func traces(b *testing.B) (all []*store.Trace) {
	byID := map[pcommon.TraceID]*store.Trace{}
	for _, body := range requests(b) {
		decoded, _, err := otlp.Traces(body, false)
		var request dialect.Trace
		request.Add(must(decoded, err))
		for _, span := range request.Spans {
			if byID[span.TraceID()] == nil {
				byID[span.TraceID()] = &store.Trace{Trace: dialect.Trace{ID: span.TraceID()}}
				all = append(all, byID[span.TraceID()])
			}
			byID[span.TraceID()].Spans = append(byID[span.TraceID()].Spans, span)
		}
	}
	return all
}

func perRun(b *testing.B, work func()) {
	b.ReportAllocs()
	for b.Loop() {
		work()
	}
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*benchRuns), "µs/run")
}

func BenchmarkDecodeRedactAndPack(b *testing.B) {
	bodies, redactor := requests(b), must(redact.New(redact.Config{}, nil))
	redactor.SetKey([]byte("key"))
	perRun(b, func() {
		for _, body := range bodies {
			decoded, _, err := otlp.Traces(body, false)
			redactor.Traces(store.DefaultProject, must(decoded, err))
			store.NewSpanBatch(store.DefaultProject, decoded)
		}
	})
}

func BenchmarkAssemble(b *testing.B) {
	all := traces(b)
	perRun(b, func() {
		for _, t := range all {
			dialect.Assemble(&t.Trace, dialect.Options{})
		}
	})
}

func assembled(all []*store.Trace) (runs []*trajectory.Run) {
	for _, t := range all {
		runs = append(runs, dialect.Assemble(&t.Trace, dialect.Options{}))
	}
	return runs
}

func BenchmarkGrade(b *testing.B) {
	runs := assembled(traces(b))
	perRun(b, func() {
		for _, run := range runs {
			grading.Evaluate(run, grading.Options{})
		}
	})
}

func BenchmarkSummarizeAndIndex(b *testing.B) {
	all := traces(b)
	runs := assembled(all)
	perRun(b, func() {
		for i, run := range runs {
			store.Summarize(store.DefaultProject, all[i], run, grading.Report{})
		}
	})
}
