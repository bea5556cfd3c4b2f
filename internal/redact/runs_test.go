package redact_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/labelled"
	"github.com/backstep-dev/backstep/internal/otlp"
	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/redact/secret"
	"github.com/backstep-dev/backstep/internal/redact/token"
	"github.com/backstep-dev/backstep/trajectory"
)

var allRuns = flag.Bool("all", false, "grade every labelled run, and not one in eight")

var noContent = redact.Settings{NoContent: new(true)}

func spansOf(t testing.TB, l labelled.Run) ptrace.Traces {
	t.Helper()
	run, err := dialect.Transcript(string(l.Messages), string(l.Tools))
	if err != nil {
		t.Fatal(err)
	}
	return dialect.Encode(run, pcommon.TraceID{1})
}

func assemble(spans ptrace.Traces) *trajectory.Run {
	var trace dialect.Trace
	trace.Add(spans)
	return dialect.Assemble(&trace, dialect.Options{Idle: true})
}

// findings returns each grader's verdict, and each finding's code and severity.
func findings(run *trajectory.Run, reference *grading.Reference) (verdicts, found []string) {
	for _, grade := range grading.Evaluate(run, grading.Options{Reference: reference}).Grades {
		verdicts = append(verdicts, string(grade.Verdict))
		for _, f := range grade.Findings {
			found = append(found, f.Code+" "+string(f.Severity))
		}
	}
	return verdicts, found
}

func referenceOf(l labelled.Run, stored func(string) string) *grading.Reference {
	reference := &grading.Reference{OnlyTools: l.Meta.StateChangingTools}
	for _, call := range l.Reference.ToolCalls {
		reference.ToolCalls = append(reference.ToolCalls, grading.ExpectedCall{Name: call.Name, Arguments: stored(string(call.Arguments))})
	}
	for _, output := range l.Reference.Outputs {
		reference.Outputs = append(reference.Outputs, stored(output))
	}
	return reference
}

// wantNoFalseFinding also fails a run without its content that passes.
func wantNoFalseFinding(t *testing.T, name string, whole, stripped *trajectory.Run) {
	t.Helper()
	_, want := findings(whole, nil)
	verdicts, got := findings(stripped, nil)
	if slices.Contains(verdicts, string(grading.VerdictPass)) || slices.ContainsFunc(got, func(f string) bool { return !slices.Contains(want, f) }) {
		t.Errorf("%s without its content has %v %v, and with it %v", name, verdicts, got, want)
	}
}

func TestRealRunsKeepTheirGrades(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads every labelled run")
	}
	r, strip := newRedactor(t, everything), newRedactor(t, noContent)
	stored := func(text string) string { return r.Text("p", text) }
	tokens, read, changed := map[string]map[string]bool{}, 0, 0
	for i, l := range labelled.Load(t) {
		if !*allRuns && i%8 > 0 {
			continue
		}
		read++
		spans := spansOf(t, l)
		clearRun := assemble(spans)
		r.Traces("p", spans)
		run := assemble(spans)
		for _, references := range [][2]*grading.Reference{{}, {referenceOf(l, strings.Clone), referenceOf(l, stored)}} {
			if got, want := fmt.Sprint(findings(run, references[1])), fmt.Sprint(findings(clearRun, references[0])); got != want {
				t.Errorf("%s has %s, want %s", l.ID, got, want)
			}
		}
		text := stored(string(l.Messages))
		if text != string(l.Messages) {
			changed++
		}
		for found := range token.All(text) {
			if tokens[found.Kind] == nil {
				tokens[found.Kind] = map[string]bool{}
			}
			tokens[found.Kind][found.Text] = true
		}
		strip.Traces("p", spans)
		wantNoFalseFinding(t, l.ID, clearRun, assemble(spans))
	}
	// The runs are full of order, item and payment ids, and hold no secret or card number.
	if len(tokens) != 2 || tokens[token.Email] == nil || tokens[token.Phone] == nil {
		t.Errorf("the tokens are %v", tokens)
	}
	t.Logf("%d of %d runs changed: %d addresses, %d phone numbers", changed, read, len(tokens[token.Email]), len(tokens[token.Phone]))
}

// load returns a recording's runs, and the bytes of its records, after redacting some times.
func load(t *testing.T, recording corpus.Recording, r *redact.Redactor, times int) (runs []*trajectory.Run, records string) {
	t.Helper()
	var all dialect.Trace
	for i, export := range recording.Exports {
		isJSON := strings.Contains(export.ContentType, "json")
		var data []byte
		if strings.HasSuffix(export.Path, "traces") {
			spans, _, _ := otlp.Traces(export.Body, isJSON)
			for range times {
				r.Traces("p", spans)
			}
			all.Add(spans)
			data, _ = new(ptrace.JSONMarshaler).MarshalTraces(spans)
		} else if strings.HasSuffix(export.Path, "logs") {
			logs, _, _ := otlp.Logs(export.Body, isJSON)
			for range times {
				r.Logs("p", logs)
			}
			all.AddLogs(logs, uint64(i))
			data, _ = new(plog.JSONMarshaler).MarshalLogs(logs)
		}
		records += string(data)
	}
	for _, id := range recording.TraceIDs {
		runs = append(runs, dialect.Assemble(&dialect.Trace{
			Spans: slices.DeleteFunc(slices.Clone(all.Spans), func(span dialect.Span) bool { return span.TraceID().String() != id }),
			Logs:  slices.DeleteFunc(slices.Clone(all.Logs), func(log dialect.Log) bool { return log.TraceID().String() != id }),
		}, dialect.Options{Idle: true}))
	}
	return runs, records
}

func structureOf(run *trajectory.Run) string {
	totals := run.Totals()
	said := fmt.Sprint(run.Agent, run.ConversationID, run.UserID, run.End.Sub(run.Start), totals.ModelCalls, canon.Marshal(totals.Usage))
	for _, step := range run.Steps {
		if step.ModelCall != nil || step.ToolCall != nil {
			said += " " + step.Name
		}
	}
	return said
}

func TestEveryStackKeepsItsStructure(t *testing.T) {
	r, strip := newRedactor(t, everything), newRedactor(t, noContent)
	const address = "dana@example.com"
	for _, recording := range corpus.Load(t, "*/*") {
		whole, records := load(t, recording, nil, 0)
		// This stack records an Authorization header, which is taken out whatever it holds.
		hasHeader := strings.HasPrefix(recording.Name, "effect-ai/")
		if _, redacted := load(t, recording, r, 1); !hasHeader && redacted != strings.ReplaceAll(records, address, r.Text("p", address)) {
			t.Errorf("%s changes in more than its one address", recording.Name)
		}
		stripped, left := load(t, recording, strip, 1)
		if _, again := load(t, recording, strip, 2); again != left {
			t.Errorf("%s changes when it is stripped again", recording.Name)
		}
		for _, content := range []string{recording.Ledger.Prompt, recording.FinalAnswer} {
			if content != "" && strings.Contains(left, content[:min(len(content), 20)]) {
				t.Errorf("%s still holds %q", recording.Name, content)
			}
		}
		for i, run := range stripped {
			// In these, one call shows only in content: the next prompt, or the agent's memory.
			lossy := slices.Contains([]string{"openai-otel-responses/parallel", "voltagent/bad-args", "voltagent/unknown-tool", "tanstack-ai/unknown-tool"}, recording.Name)
			if got, want := structureOf(run), structureOf(whole[i]); got != want && !lossy || !run.Withheld() {
				t.Errorf("%s is\n%s, want\n%s", recording.Name, got, want)
			}
			wantNoFalseFinding(t, recording.Name, whole[i], run)
		}
	}
}

// BenchmarkTraces redacts the labelled runs as spans, in which each model call repeats the history.
func BenchmarkTraces(b *testing.B) {
	var runs []ptrace.Traces
	size := 0
	for i, l := range labelled.Load(b) {
		if i%5 == 0 {
			runs = append(runs, spansOf(b, l))
			size += new(ptrace.ProtoMarshaler).TracesSize(runs[len(runs)-1])
		}
	}
	secrets, _ := redact.New(redact.Config{}, secret.NewKnown("sk-proj-"+random))
	secrets.SetKey([]byte("a key for tests"))
	// One run as one text, in which nothing is remembered.
	b.Run("secrets, one text", func(b *testing.B) {
		data, _ := new(ptrace.JSONMarshaler).MarshalTraces(runs[0])
		text := string(data)
		b.SetBytes(int64(len(text)))
		for b.Loop() {
			secrets.Text("p", text)
		}
	})
	for name, r := range map[string]*redact.Redactor{
		"secrets": secrets, "every kind": newRedactor(b, everything), "patterns too": withPatterns(b), "no content": newRedactor(b, noContent),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(size))
			for b.Loop() {
				for _, run := range runs {
					spans := ptrace.NewTraces()
					run.CopyTo(spans)
					r.Traces("p", spans)
				}
			}
		})
	}
}
