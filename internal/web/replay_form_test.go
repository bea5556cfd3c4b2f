package web

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func parseEdit(t *testing.T, text string) *pb.Edit {
	t.Helper()
	edit := &pb.Edit{}
	if err := prototext.Unmarshal([]byte(text), edit); err != nil {
		t.Fatal(err)
	}
	return edit
}

// formOf offers every edit in every mode, at a step of the given kind.
func formOf(kind pb.StepKind, recorded *pb.Edit) *replayForm {
	f := &replayForm{from: &runView{run: &pb.Run{Steps: []*pb.Step{{Kind: kind}}}}, plain: &pb.ReplayCheck{Recorded: recorded}}
	for _, ed := range editors {
		f.plain.Editable = append(f.plain.Editable, &pb.EditableField{Field: ed.field, Modes: modes})
	}
	f.offer()
	return f
}

// post fills a form as a browser would send it, with CRLF, after the user typed the given names and values.
func (f *replayForm) post(typed ...string) {
	posted := url.Values{}
	for _, ed := range f.offered {
		for _, in := range ed.inputs(&f.sheet) {
			posted.Set(in.name, strings.ReplaceAll(in.value, "\n", "\r\n"))
		}
	}
	for pair := range slices.Chunk(typed, 2) {
		posted.Set(pair[0], pair[1])
	}
	f.typed = posted
}

const recordedEverything = `tool_result: "a\rb\000" tool_error: "down" tool_error_class: "odd" tool_arguments: "{\"id\":7}"
	system_prompt: "a\r\nb" user_message: "\nhi " model: "small\n" tools: "[{\"name\":\"x\"}]" state: "{\"n\":1.0}"
	messages {index: 0 role: "system" text: "a\nb"} messages {index: 1 role: "user"} messages {index: 2 role: "tool" text: "r"}
	settings {temperature: 0.123456789 seed: 9007199254740993 stop_sequences: "\n" extra: "{\"$api\": \"anthropic\", \"a\": 1.0, \"b\": [\"<\"], \"c\": 3}"}
	model_output {text: "t" tool_calls {name: "x" arguments: "{"} tool_calls {name: "y"}}
	plan {text: "p" steps: "one\ntwo" steps: "three"} critique {passed: false score: 0.4 feedback: "f"}
	routing_decision: "small" approval_granted: true keep_going: ""`

func TestOnlyWhatTheUserChangedIsAnEdit(t *testing.T) {
	for want, typed := range map[string][]string{
		``:                        {"model", " ", "temperature", " 0.123456789 "},
		`tool_result: ""`:         {"tool_result", ""},
		`user_message: "a\nc"`:    {"user_message", "a\r\nc"},
		`system_prompt: "a\r\nc"`: {"system_prompt", "a\r\nc"},
		`model: "large"`:          {"model", " large "},
		`approval_granted: false`: {"approval_granted", "no"},
		`keep_going: ""`:          {"keep_going", on},
		`keep_going: "More."`:     {"keep_going_text", "More."},

		`tool_error: "down" tool_error_class: "denied"`:                      {"tool_error_class", "denied"},
		`messages {index: 1 text: "q"} messages {index: 2 remove: true}`:     {"message.1", "q", "message.2.remove", on},
		`settings {top_p: 0 stop_sequences: "END"}`:                          {"top_p", "0", "stop_sequences", `["END"]`},
		`settings {extra: "{\"stop_sequences\":null,\"temperature\":null}"}`: {"temperature", "", "stop_sequences", ""},
		`settings {extra: "{\"c\":null,\"d\":9007199254740993}"}`:            {"extra", `{"b":["<"],"a":1.0,"d":9007199254740993}`},
		`plan {text: "q" steps: "one\ntwo" steps: "three"}`:                  {"plan_text", "q"},
		`plan {text: "p" steps: "a" steps: "b"}`:                             {"plan_steps", "a\r\n\r\nb\r\n"},
		`critique {passed: true score: 0.4 feedback: "f"}`:                   {"critique_passed", "yes"},

		`model_output {text: "t" tool_calls {name: "y"} tool_calls {name: "z" arguments: "{}"}}`: {"call.0", "", "call.2", "z"},
	} {
		f := formOf(0, parseEdit(t, recordedEverything))
		f.post(typed...)
		request, err := f.request()
		if err != nil || !proto.Equal(request.GetEdit(), parseEdit(t, want)) {
			t.Errorf("%q gives {%v}, %v; want {%s}", typed, request.GetEdit(), err, want)
		}

		// Trying another edit starts from the same one.
		again := formOf(0, parseEdit(t, recordedEverything))
		again.like = &pb.Replay{Request: request}
		again.typed = again.openingValues()
		if second, err := again.request(); err != nil || !proto.Equal(second.GetEdit(), request.GetEdit()) {
			t.Errorf("{%s} comes back as {%v}, %v", want, second.GetEdit(), err)
		}
	}
}

func TestEveryFieldOfAnEditHasAnEditor(t *testing.T) {
	fields := (&pb.Edit{}).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		name := string(fields.Get(i).Name())
		if name != "tool_error_class" && !slices.ContainsFunc(editors, func(ed editor) bool { return ed.field == name }) {
			t.Errorf("%s cannot be edited", name)
		}
	}
}

func TestAValueTooLongToEditIsKeptOrReplaced(t *testing.T) {
	long := strings.Repeat("a", maxEditable+1)
	f := formOf(0, &pb.Edit{ToolResult: &long, State: &long, Critique: &pb.Critique{Feedback: long}})
	f.post("state", "b", "critique_passed", "yes")
	want := &pb.Edit{State: new("b"), Critique: &pb.Critique{Passed: new(true), Feedback: long}}
	if request, err := f.request(); err != nil || !proto.Equal(request.GetEdit(), want) {
		t.Errorf("the edit is %.200v, %v", request.GetEdit().String(), err)
	}
}

func TestABadValueIsRefusedByName(t *testing.T) {
	for title, typed := range map[string][]string{
		"Temperature": {"temperature", "0,5"}, "Score": {"critique_score", "NaN"}, "Seed": {"seed", "1.5"},
		"Stop sequences": {"stop_sequences", "END"}, "Other fields": {"extra", "[1]"}, "Tool of call 1": {"call.0.arguments", "{}"},
		"refund: halt": {"tool_policies", "refund: halt"}, "reference": {"reference", "tool_cals: []"},
		"Tool error": {"tool_error_class", "denied"}, "Samples": {"samples", "101"}, "Dollars": {"cap_dollars", "0"}, "Minutes": {"cap_minutes", "1e300"},
	} {
		f := formOf(0, nil)
		f.post(typed...)
		if _, err := f.request(); err == nil || !strings.Contains(err.Error(), title) {
			t.Errorf("%q gives %v", typed, err)
		}
	}
}

func TestOptionsComeBackWhole(t *testing.T) {
	want := &pb.CreateReplayRequest{Edit: &pb.Edit{}, Mode: programMode, Samples: 7, Control: true, Options: &pb.ReplayOptions{
		LaterTurns: true, AllowRealTools: true, OnApproval: pb.ApprovalAction_APPROVAL_ACTION_REUSE,
		VolatileFields: []string{"a", "b.*"}, VolatilePatterns: []string{`\d+`}, Reference: &pb.Reference{Outputs: []string{"20"}},
		Limits: &pb.ReplayLimits{MaxModelCalls: 3, Timeout: durationpb.New(90 * time.Second), MaxCostUsd: 0.25, MaxTotalTokens: 1000},
		ToolPolicies: []*pb.ToolPolicy{
			{Name: "refund", OnMiss: pb.MissAction_MISS_ACTION_STOP}, {Name: "shop:look up", OnMiss: pb.MissAction_MISS_ACTION_FIXED, Result: "\"two\nlines\" "},
			{Name: "get_*", OnMiss: pb.MissAction_MISS_ACTION_FIXED, Result: `{"a": "b: c"}`}, {Name: "*", OnMiss: pb.MissAction_MISS_ACTION_FIXED, Result: "ok"},
		},
	}}
	f := formOf(0, nil)
	f.like = &pb.Replay{Request: want, Mode: programMode}
	f.typed = f.openingValues()
	if got, err := f.request(); err != nil || !proto.Equal(got, want) {
		t.Errorf("the request is {%v}, %v", got, err)
	}
}

func TestTheFormOpensOnTheStepsOwnEditInAModeThatHonoursIt(t *testing.T) {
	f := formOf(pb.StepKind_STEP_KIND_ROUTING, nil)
	f.plain.Editable = []*pb.EditableField{{Field: "plan", Modes: modes}, {Field: "routing_decision", Modes: []pb.ReplayMode{programMode}}}
	f.offer()
	if len(f.offered) != 2 || f.offered[0].field != "routing_decision" || f.mode() != programMode || f.neededModes(f.offered[0]) != "program mode" {
		t.Errorf("the form opens on %s in %s", f.offered[0].field, f.mode())
	}
}

func TestALongPromptShowsItsEndAndWhatWasChanged(t *testing.T) {
	recorded := &pb.Edit{}
	for i := range int32(5000) {
		recorded.Messages = append(recorded.Messages, &pb.MessageEdit{Index: i, Text: fmt.Sprint("text ", i)})
	}
	f := formOf(0, recorded)
	f.typed = url.Values{"message.3": {"changed"}}
	wantHTML(t, editSection(f, messagesEditor, false, false),
		map[string]int{"<textarea": messagesAtOnce + 1, "changed</textarea>": 1, "text 4999</textarea>": 1, "4,980 earlier messages": 1})
}
