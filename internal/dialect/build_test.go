package dialect_test

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// attrs are a span's attributes. Values are whatever pcommon takes, and lists of strings.
type attrs = map[string]any

// trace builds spans. Span n starts n milliseconds in.
type trace struct{ dialect.Trace }

func spanID(n int) (id pcommon.SpanID) {
	binary.BigEndian.PutUint64(id[:], uint64(n))
	return id
}

func at(n int) pcommon.Timestamp {
	return pcommon.NewTimestampFromTime(epoch.Add(time.Duration(n) * time.Millisecond))
}

func setAttrs(m pcommon.Map, sets ...attrs) {
	for _, set := range sets {
		for key, value := range set {
			if list, ok := value.([]string); ok {
				items := m.PutEmptySlice(key)
				for _, item := range list {
					items.AppendEmpty().SetStr(item)
				}
			} else if err := m.PutEmpty(key).FromRaw(value); err != nil {
				panic(err)
			}
		}
	}
}

type span struct{ dialect.Span }

// add appends span n under span parent, which is 0 for a root.
func (t *trace) add(n, parent int, name string, sets ...attrs) span {
	s := dialect.Span{Span: ptrace.NewSpan(), Resource: pcommon.NewResource(), Scope: pcommon.NewInstrumentationScope()}
	s.SetSpanID(spanID(n))
	s.SetParentSpanID(spanID(parent))
	s.SetName(name)
	s.SetStartTimestamp(at(n))
	s.SetEndTimestamp(at(n) + 900_000)
	setAttrs(s.Attributes(), sets...)
	t.Spans = append(t.Spans, s)
	return span{s}
}

func (s span) event(name string, sets ...attrs) span {
	e := s.Events().AppendEmpty()
	e.SetName(name)
	e.SetTimestamp(s.StartTimestamp())
	setAttrs(e.Attributes(), sets...)
	return s
}

func (s span) fails(message string) {
	s.Status().SetCode(ptrace.StatusCodeError)
	s.Status().SetMessage(message)
}

// log appends a record of span 1, in the same request and with the same time as the others.
func (t *trace) log(name string, body any, sets ...attrs) {
	record := plog.NewLogRecord()
	record.SetSpanID(spanID(1))
	record.SetEventName(name)
	record.SetTimestamp(at(1))
	if err := record.Body().FromRaw(body); err != nil {
		panic(err)
	}
	setAttrs(record.Attributes(), sets...)
	t.Logs = append(t.Logs, dialect.Log{LogRecord: record, Resource: pcommon.NewResource(), Scope: pcommon.NewInstrumentationScope(), Position: uint32(len(t.Logs))})
}

func (t *trace) run() *trajectory.Run { return dialect.Assemble(&t.Trace, dialect.Options{}) }

func agent(name string) attrs {
	return attrs{"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
}

func chat(reply string, prompt ...string) attrs {
	return attrs{
		"gen_ai.operation.name": "chat", "gen_ai.request.model": "m",
		"gen_ai.input.messages": "[" + strings.Join(prompt, ",") + "]", "gen_ai.output.messages": "[" + reply + "]",
	}
}

func tool(name, id, arguments, result string) attrs {
	set := attrs{"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": id}
	if arguments != "" {
		set["gen_ai.tool.call.arguments"] = arguments
	}
	if result != "" {
		set["gen_ai.tool.call.result"] = result
	}
	return set
}

func tokens(input, output int) attrs {
	return attrs{"gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output}
}

func quoted(text string) string { return canon.Marshal(text) }

func user(text string) string {
	return `{"role":"user","parts":[{"type":"text","content":` + quoted(text) + `}]}`
}

func says(text string) string {
	return `{"role":"assistant","parts":[{"type":"text","content":` + quoted(text) + `}]}`
}

// asks is a reply with tool calls, each given as its id, name and arguments.
func asks(calls ...string) string {
	var parts []string
	for i := 0; i < len(calls); i += 3 {
		parts = append(parts, fmt.Sprintf(`{"type":"tool_call","id":%q,"name":%q,"arguments":%s}`, calls[i], calls[i+1], quoted(calls[i+2])))
	}
	return `{"role":"assistant","parts":[` + strings.Join(parts, ",") + `]}`
}

func answers(id, result string) string {
	return fmt.Sprintf(`{"role":"tool","parts":[{"type":"tool_call_response","id":%q,"response":%s}]}`, id, quoted(result))
}

func or[T any](value *T, otherwise T) T {
	if value == nil {
		return otherwise
	}
	return *value
}

// outline writes each step as a line: its sub-agents, its kind, and what tells it from others.
func outline(run *trajectory.Run) string {
	var lines []string
	for _, step := range run.Steps {
		line := string(step.Kind)
		if len(step.AgentPath) > 1 {
			line = strings.Join(step.AgentPath[1:], "/") + ": " + line
		}
		var detail string
		switch {
		case step.ModelCall != nil:
			detail = step.ModelCall.Output.Text()
		case step.ToolCall != nil:
			call := step.ToolCall
			detail = fmt.Sprintf("%s %s %s %s", call.Name, or(call.Arguments, "?"), call.Outcome, or(call.Result, "?"))
		case step.Stop != nil:
			detail = string(step.Stop.Reason) + " " + step.Output
		case step.Routing != nil:
			detail = step.Routing.Decision
		case step.Plan != nil:
			detail = step.Plan.Text + " " + strings.Join(step.Plan.Steps, ", ")
		case step.Critique != nil:
			detail = fmt.Sprint(step.Name, " ", verdictOf(step.Critique.Passed), " ", step.Critique.Feedback)
		case step.Approval != nil:
			detail = fmt.Sprint(step.Approval.Tool, " ", verdictOf(step.Approval.Granted))
		case step.Retrieval != nil:
			detail = step.Retrieval.Query
			for _, document := range step.Retrieval.Documents {
				detail += " [" + cmp.Or(document.Content, document.ID) + "]"
			}
		default:
			detail = step.Input
		}
		lines = append(lines, strings.Join(strings.Fields(line+" "+detail), " "))
	}
	return strings.Join(lines, "\n")
}

func verdictOf(value *bool) string {
	if value == nil {
		return "?"
	}
	return fmt.Sprint(*value)
}

func expectSteps(t *testing.T, run *trajectory.Run, lines ...string) {
	t.Helper()
	if got, want := outline(run), strings.Join(lines, "\n"); got != want {
		t.Fatalf("the steps are\n%s\n\nwant\n%s", got, want)
	}
}

func expect(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %.1500s, want %.1500s", what, canon.Marshal(got), canon.Marshal(want))
	}
}

func findings(run *trajectory.Run) []string {
	var codes []string
	for _, grade := range grading.Evaluate(run, grading.Options{}).Grades {
		for _, finding := range grade.Findings {
			codes = append(codes, finding.Code)
		}
	}
	return codes
}

func gapCodes(run *trajectory.Run) []string {
	var codes []string
	for _, gap := range run.Gaps {
		codes = append(codes, gap.Code)
	}
	return codes
}

func modelCalls(run *trajectory.Run) []*trajectory.ModelCall {
	var calls []*trajectory.ModelCall
	for _, step := range run.Steps {
		if step.ModelCall != nil {
			calls = append(calls, step.ModelCall)
		}
	}
	return calls
}

// lookupRun is a whole run, under the root 1, that calls a tool and answers.
func lookupRun() *trace {
	t := &trace{}
	call := asks("c1", "lookup", `{"id":7}`)
	t.add(1, 0, "invoke_agent support", agent("support"))
	t.add(2, 1, "chat", chat(call, user("Where is 7?")), tokens(10, 1))
	t.add(3, 1, "execute_tool", tool("lookup", "c1", `{"id":7}`, "shipped"))
	t.add(4, 1, "chat", chat(says("It shipped."), user("Where is 7?"), call, answers("c1", "shipped")), tokens(20, 2))
	return t
}

var lookupSteps = []string{"input Where is 7?", "model_call", `tool_call lookup {"id":7} ok shipped`, "model_call It shipped.", "stop completed It shipped."}
