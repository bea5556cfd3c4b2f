// Package labelled gives tests and benchmarks the public agent runs in ../shared/labelled, beside the module.
// They are other people's data, and are never copied into it.
package labelled

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Run is one conversation, with the outcome that its benchmark gave it.
type Run struct {
	// Set names the run's file, such as "tau2-bench-airline".
	Set    string `json:"-"`
	ID     string `json:"id"`
	Model  string `json:"model"`
	TaskID string `json:"task_id"`
	Trial  int    `json:"trial"`

	// Messages and Tools are lists in the shapes of OpenAI's Chat Completions.
	Messages json.RawMessage `json:"messages"`
	Tools    json.RawMessage `json:"tools"`

	Reference struct {
		ToolCalls []struct {
			Name      string          `json:"name"`
			Arguments json.RawMessage `json:"arguments"`
		} `json:"tool_calls"`
		Outputs []string `json:"outputs"`
	} `json:"reference"`
	Label struct {
		Success     bool   `json:"success"`
		Termination string `json:"termination"`
		// FailureStep indexes the message of the first fault, as the data set's annotators marked it.
		FailureStep *int `json:"failure_step"`
	} `json:"label"`
	Meta struct {
		StateChangingTools []string `json:"state_changing_tools"`
	} `json:"meta"`
}

// Dir returns the folder of the data. If it is absent the test is skipped, or fails under CI=true.
func Dir(t testing.TB) string {
	t.Helper()
	_, source, _, _ := runtime.Caller(0)
	dir := filepath.Join(filepath.Dir(source), "..", "..", "..", "shared", "labelled")
	if _, err := os.Stat(dir); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("the labelled runs are required under CI=true: %v", err)
		}
		t.Skipf("the labelled runs are absent: %v", err)
	}
	return dir
}

// Load returns every run, in the order of their files and lines.
func Load(t testing.TB) []Run {
	t.Helper()
	runs, err := Read(Dir(t))
	if err != nil {
		t.Fatal(err)
	}
	return runs
}

// Read is Load for any folder of such files.
func Read(dir string) ([]Run, error) {
	const suffix = ".jsonl.gz"
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var runs []Run
	for _, entry := range entries {
		if set, found := strings.CutSuffix(entry.Name(), suffix); found {
			if runs, err = appendRuns(runs, filepath.Join(dir, entry.Name()), set); err != nil {
				return nil, fmt.Errorf("%s: %w", entry.Name(), err)
			}
		}
	}
	if len(runs) == 0 {
		return nil, fmt.Errorf("%s holds no runs in *%s files", dir, suffix)
	}
	return runs, nil
}

func appendRuns(runs []Run, path, set string) ([]Run, error) {
	file, err := os.Open(path) //nolint:gosec // It is a file of the data set.
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lines, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	for decoder := json.NewDecoder(lines); decoder.More(); {
		run := Run{Set: set}
		if err := decoder.Decode(&run); err != nil {
			return nil, err
		}
		runs = append(runs, run)
	}
	return runs, nil
}
