package grading_test

import (
	"fmt"
	"log"
	"os/exec"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/transcript"
)

// refundChat is a conversation in the shapes of OpenAI's Chat Completions.
const refundChat = `[
	{"role": "user", "content": "Refund order 7, which cost 20 euros."},
	{"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "refund", "arguments": "{\"order\": 7, \"amount\": 200}"}}]},
	{"role": "tool", "tool_call_id": "a", "content": "refunded"},
	{"role": "assistant", "content": "I have refunded it."}]`

func Example() {
	const messages = `[
		{"role": "user", "content": "Refund order 7."},
		{"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "refund", "arguments": "{\"order\": 7}"}}]},
		{"role": "tool", "tool_call_id": "a", "content": "Error: the order is locked"},
		{"role": "assistant", "content": "Your refund has been issued."}]`
	const tools = `[{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]`

	run, err := transcript.Read(messages, tools)
	if err != nil {
		log.Fatal(err)
	}
	report := grading.Evaluate(run, grading.Options{})
	fmt.Println(report.Verdict, report.FirstFault.Code)
	// Output: fail stopped_on_error
}

func ExampleEvaluate_reference() {
	run, err := transcript.Read(refundChat, "")
	if err != nil {
		log.Fatal(err)
	}
	reference := &grading.Reference{ToolCalls: []grading.ExpectedCall{{Name: "refund", Arguments: `{"order": 7, "amount": 20}`}}}
	fault := grading.Evaluate(run, grading.Options{Reference: reference}).FirstFault
	fmt.Printf("%s in message %d: %s is %s, not %s\n", fault.Code, *fault.MessageIndex, fault.Path, fault.Actual, fault.Expected)
	// Output: wrong_arguments in message 1: /amount is 200, not 20
}

func ExampleParseReference() {
	_, err := grading.ParseReference([]byte(`{"tool_calls": [{"name": "refund"}], "only_tool": ["refund"]}`))
	fmt.Println(err)
	// Output: reference has the unknown field "only_tool"; did you mean "only_tools"?
}

func ExampleParsePolicy() {
	policy, err := grading.ParsePolicy("policy.yaml", []byte(`
tools:
  - name: refund
    parameters: {properties: {amount: {maximum: 100}}}
`))
	if err != nil {
		log.Fatal(err)
	}
	run, err := transcript.Read(refundChat, "")
	if err != nil {
		log.Fatal(err)
	}
	fault := grading.Evaluate(run, grading.Options{Policy: policy}).FirstFault
	fmt.Println(fault.Code, fault.Path)
	// Output: invalid_arguments /amount
}

func ExampleGraders() {
	for _, grader := range grading.Graders()[:3] {
		fmt.Println(grader.Name)
	}
	// Output:
	// tool_choice
	// argument_validity
	// stop_correctness
}

func TestTheExamplesNeedNoPartOfTheServer(t *testing.T) {
	dependencies, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "../transcript").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range []string{"ClickHouse", "labstack/echo", "google.golang.org/grpc", "internal/store"} {
		if strings.Contains(string(dependencies), part) {
			t.Errorf("grading a transcript pulls in %s", part)
		}
	}
}
