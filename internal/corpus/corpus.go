// Package corpus loads the recorded exports in testdata/corpus for tests, and says whether a run
// matches what really happened in one.
package corpus

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// Recording is one scenario, played by one stack.
type Recording struct {
	// Name is "stack/scenario".
	Name    string
	Exports []Export `json:"exports"`
	Ledger  Ledger   `json:"-"`

	TraceIDs     []string `json:"trace_ids"`
	ModelCalls   int      `json:"model_calls"`
	InputTokens  int64    `json:"input_tokens"`
	OutputTokens int64    `json:"output_tokens"`
	ToolCalls    []struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
		Outcome   string          `json:"outcome"`
	} `json:"tool_calls"`
	FinalAnswer string   `json:"final_answer"`
	Faults      []string `json:"faults"`
	// NotInSpans names the facts of which the exports lack at least one instance. With "faults", they do not show what went wrong.
	NotInSpans []string `json:"not_in_spans"`
}

// Ledger is what the scripted model and the tools themselves noted.
type Ledger struct {
	Exports    []Export `json:"exports"`
	Prompt     string   `json:"prompt"`
	SessionID  string   `json:"session_id"`
	ModelCalls []struct {
		Usage struct{ Cached int64 }
	} `json:"model_calls"`
	ToolCalls []struct {
		Outcome string
		Result  json.RawMessage
	} `json:"tool_calls"`
}

// Export is one OTLP/HTTP request.
type Export struct {
	File        string `json:"file"`
	Path        string `json:"path"`
	ContentType string `json:"content_type"`
	Body        []byte `json:"-"`
}

// Dir returns the folder of the recordings.
func Dir() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "testdata", "corpus")
}

// Load returns the recordings whose "stack/scenario" matches a pattern, and fails if there is none.
func Load(t testing.TB, pattern string) []Recording {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(Dir(), pattern, "expected.json"))
	if len(files) == 0 {
		t.Fatalf("no recording matches %s", pattern)
	}
	read := func(path ...string) []byte {
		data, err := os.ReadFile(filepath.Join(path...)) //nolint:gosec // Tests name their own recordings.
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	var recordings []Recording
	for _, file := range files {
		dir := filepath.Dir(file)
		r := Recording{Name: filepath.Base(filepath.Dir(dir)) + "/" + filepath.Base(dir)}
		if json.Unmarshal(read(file), &r) != nil || json.Unmarshal(read(dir, "run.json"), &r.Ledger) != nil {
			t.Fatalf("%s is not as described", r.Name)
		}
		for _, export := range r.Ledger.Exports {
			export.Body = read(dir, export.File)
			r.Exports = append(r.Exports, export)
		}
		recordings = append(recordings, r)
	}
	return recordings
}

// Tools returns the tools that every recorded agent had.
func Tools(t testing.TB) []trajectory.Tool {
	t.Helper()
	var job struct {
		Tools []struct {
			Name, Description string
			Parameters        json.RawMessage
		}
	}
	data, err := os.ReadFile(filepath.Join(Dir(), "job.json"))
	if err == nil {
		err = json.Unmarshal(data, &job)
	}
	if err != nil {
		t.Fatal(err)
	}
	var tools []trajectory.Tool
	for _, tool := range job.Tools {
		schema, _ := canon.Parse(string(tool.Parameters))
		tools = append(tools, trajectory.Tool{Name: tool.Name, Description: tool.Description, Schema: canon.Marshal(schema)})
	}
	return tools
}

// Policy returns the text of a policy that lists those tools.
func Policy(t testing.TB) []byte {
	t.Helper()
	job, err := os.ReadFile(filepath.Join(Dir(), "job.json"))
	if err != nil {
		t.Fatal(err)
	}
	return []byte(`{"tools":` + gjson.GetBytes(job, "tools").Raw + "}")
}

// Seen is what Backstep made of a recording, summed over its traces in order.
type Seen struct {
	ModelCalls                int
	InputTokens, OutputTokens int64
	ToolCalls                 []Call
	FinalAnswer               string
	Codes                     []string
	Failed                    bool
}

// Call is a tool call as Backstep read it.
type Call struct {
	Name, Arguments string
	// Outcome is ok, error, not_executed or unknown.
	Outcome string
}

// Check fails the test unless what was seen matches the recording, apart from what its spans lack.
func (r Recording) Check(t testing.TB, seen Seen) {
	t.Helper()
	lacks := func(facts ...string) bool {
		return slices.ContainsFunc(facts, func(fact string) bool { return slices.Contains(r.NotInSpans, fact) })
	}
	equal := func(fact string, got, want any) {
		t.Helper()
		if got != want && !lacks(fact) {
			t.Errorf("%s: %s is %#v, want %#v", r.Name, fact, got, want)
		}
	}
	equal("model_calls", seen.ModelCalls, r.ModelCalls)
	equal("input_tokens", seen.InputTokens, r.InputTokens)
	equal("output_tokens", seen.OutputTokens, r.OutputTokens)
	equal("final_answer", seen.FinalAnswer, r.FinalAnswer)
	equal("tool_calls", len(seen.ToolCalls), len(r.ToolCalls))
	severalTraces := len(r.TraceIDs) > 1
	for i, want := range r.ToolCalls {
		if len(seen.ToolCalls) != len(r.ToolCalls) {
			break
		}
		got := seen.ToolCalls[i]
		equal("tool name", got.Name, want.Name)
		equal("tool_calls", canon.Text(got.Arguments), canon.Text(string(want.Arguments)))
		if got.Outcome != "unknown" || !severalTraces && !lacks("tool_results", "tool_errors") {
			equal("outcome "+got.Outcome, got.Outcome == "ok", want.Outcome == "ok")
			equal("outcome unknown", got.Outcome == "unknown", false)
		}
	}
	for _, fault := range r.Faults {
		if !slices.Contains(seen.Codes, fault) && !lacks("faults") && (!severalTraces || fault != "loop" && fault != "stopped_on_error") {
			t.Errorf("%s: the findings %v lack %s", r.Name, seen.Codes, fault)
		}
	}
	if len(r.Faults) == 0 && seen.Failed {
		t.Errorf("%s: a run without faults failed, with %v", r.Name, seen.Codes)
	}
}

// Request returns a request body that uses much of a provider's API, by that API's name in the config.
func Request(t testing.TB, api string) []byte {
	t.Helper()
	body, err := os.ReadFile(filepath.Join(Dir(), "..", "requests", api+".json")) //nolint:gosec // Tests name it.
	if err != nil {
		t.Fatal(err)
	}
	return body
}
