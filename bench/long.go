package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/bench/internal/traffic"
)

// longRuns takes one run, and one of ten times the messages, through each stage. Figures are for each MB sent.
func (b *bench) longRuns(ctx context.Context) error {
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"choices":[{"message":{"content":"That is all."},"finish_reason":"stop"}]}`)
	}))
	defer model.Close()
	config := filepath.Join(b.dir, "config.yaml")
	if err := os.WriteFile(config, []byte(`providers: [{name: scripted, api: openai-chat, base_url: "`+model.URL+`", models: ["*"]}]`), 0o600); err != nil {
		return err
	}
	for range b.rounds {
		for _, shape := range []struct {
			title            string
			messages, window int
		}{{"A run whose prompts hold all its history", 200, 0}, {"A run whose prompts hold 20 messages", 2000, 20}} {
			for _, messages := range []int{shape.messages, 10 * shape.messages} {
				run := longRun{bench: b, title: shape.title, column: fmt.Sprint(messages, " messages"), flag: "--config=" + config}
				if err := run.measure(ctx, b.scripts.Long(messages, shape.window)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

type longRun struct {
	*bench
	title, column, flag string
	id                  string
	requests            [][]byte
	megabytes           float64
}

func (r *longRun) measure(ctx context.Context, script *traffic.Script) error {
	for fleet := traffic.NewFleet([]*traffic.Script{script}, 1, 1, 1); r.id == ""; {
		var request traffic.Request
		if fleet.Fill(&request, spansPerRequest, bytesPerRequest); len(request.Ended) > 0 {
			r.id = request.Ended[0]
		}
		r.requests, r.megabytes = append(r.requests, request.Body), r.megabytes+float64(len(request.Body))/1e6
	}
	r.record(r.title, "MB sent", r.column, r.megabytes)
	return r.fresh(ctx, r.backstep, func(s *system) error {
		rest := s.memory()
		err := r.stage("ingest", s, rest, func() (err error) {
			for _, body := range r.requests {
				err = cmp.Or(err, s.export(ctx, body))
			}
			return err
		})
		if err = cmp.Or(err, r.stage("settle", s, rest, func() error { return s.awaitGrades(ctx, 1) })); err != nil {
			return err
		}
		run, err := s.fetch(ctx, "/api/v1/runs/"+r.id, "")
		if s.stop(); err != nil {
			return err
		}
		calls := gjson.Get(run, `steps.#(kind=="STEP_KIND_MODEL_CALL")#.id`).Array()
		return cmp.Or(
			r.coldStage(ctx, "grade", s.data, func(s *system) error {
				_, err := s.fetch(ctx, "/api/v1/runs/"+r.id+":grade", "{}")
				return err
			}),
			r.coldStage(ctx, "replay", s.data, func(s *system) error { return s.replay(ctx, r.id, calls[len(calls)-1].Str) }))
	})
}

// coldStage has a new process, which has not seen the run.
func (r *longRun) coldStage(ctx context.Context, name, data string, work func(*system) error) error {
	s, err := r.backstep.start(ctx, data, r.flag)
	if err != nil {
		return err
	}
	defer s.stop()
	return r.stage(name, s, s.memory(), func() error { return work(s) })
}

func (r *longRun) stage(name string, s *system, rest int64, work func() error) error {
	s.peak.Store(0)
	began := time.Now()
	if err := work(); err != nil {
		return fmt.Errorf("%s of %s: %w", name, r.column, err)
	}
	r.record(r.title, name+", ms for each MB", r.column, time.Since(began).Seconds()*1000/r.megabytes)
	r.record(r.title, name+", MB of memory over that at rest, for each MB", r.column, float64(max(s.peak.Load(), s.memory())-rest)/1e6/r.megabytes)
	return nil
}

// replay forks a run at a step, and returns once the fork is stored.
func (s *system) replay(ctx context.Context, run, step string) error {
	replay, err := s.fetch(ctx, "/api/v1/replays", fmt.Sprintf(`{"run_id":%q,"step_id":%q}`, run, step))
	for err == nil && gjson.Get(replay, "status").Str == "REPLAY_STATUS_RUNNING" {
		if err = pause(ctx, 10*time.Millisecond); err == nil {
			replay, err = s.fetch(ctx, "/api/v1/replays/"+gjson.Get(replay, "id").Str, "")
		}
	}
	if err == nil && gjson.Get(replay, "status").Str != "REPLAY_STATUS_SUCCEEDED" {
		return fmt.Errorf("the replay ended as %.600s", replay)
	}
	return err
}
