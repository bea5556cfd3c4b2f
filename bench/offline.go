package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"
)

// quickRounds is for the measures that take about a second.
const quickRounds = 9

// gradeCommand times `backstep grade` on the labelled runs, and decoding them into maps with encoding/json.
// Both read plain files, so that neither time includes gzip.
func (b *bench) gradeCommand(ctx context.Context) error {
	const title = "The labelled runs"
	plain, err := b.unzipped()
	if err != nil {
		return err
	}
	for range quickRounds {
		runtime.GC()
		began := time.Now()
		if err := decodeFile(plain); err != nil {
			return err
		}
		b.record(title, "time, ms", "decoding", time.Since(began).Seconds()*1000)

		cmd := command(ctx, b.backstep.command[0], "grade", plain)
		began = time.Now()
		// It exits with 1, since some of the runs fail.
		output, err := cmd.CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
			return fmt.Errorf("backstep grade: %w: %.300s", err, output)
		}
		b.record(title, "time, ms", "backstep grade", time.Since(began).Seconds()*1000)
		b.record(title, "CPU, ms", "backstep grade", (cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Seconds()*1000)
	}
	return nil
}

func (b *bench) unzipped() (string, error) {
	files, err := filepath.Glob(filepath.Join(b.labelled, "*.jsonl.gz"))
	if err != nil {
		return "", err
	}
	var all bytes.Buffer
	for _, name := range files {
		zipped, err := os.ReadFile(name) //nolint:gosec // It is a file of the data set.
		if err != nil {
			return "", err
		}
		lines, err := gzip.NewReader(bytes.NewReader(zipped))
		if err == nil {
			_, err = io.Copy(&all, lines) //nolint:gosec // It is a file of the data set.
		}
		if err != nil {
			return "", err
		}
	}
	path := filepath.Join(b.dir, "runs.jsonl")
	return path, os.WriteFile(path, all.Bytes(), 0o600)
}

func decodeFile(path string) error {
	text, err := os.ReadFile(path) //nolint:gosec // The path is ours.
	for line := range bytes.Lines(text) {
		var value any
		err = errors.Join(err, json.Unmarshal(line, &value))
	}
	return err
}

// startup times a start until the server says that it is ready.
func (b *bench) startup(ctx context.Context) error {
	const title = "Start"
	for range quickRounds {
		err := b.fresh(ctx, b.backstep, func(s *system) error {
			b.record(title, "to ready, with a new data folder, ms", s.name, s.startup.Seconds()*1000)
			s.stop()
			again, err := s.start(ctx, s.data)
			if err == nil {
				b.record(title, "to ready, again, ms", s.name, again.startup.Seconds()*1000)
				b.record(title, "memory at rest, MiB", s.name, float64(again.memory()>>20))
				again.stop()
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
