package client

import (
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// parsed reads a command's arguments as the binary does.
func parsed[C any](t *testing.T, args ...string) *C {
	t.Helper()
	var cli struct {
		Command C `cmd:""`
	}
	parser, err := kong.New(&cli, kong.Writers(io.Discard, io.Discard))
	must(t, err)
	_, err = parser.Parse(append([]string{"command"}, args...))
	must(t, err)
	return &cli.Command
}

func expectMessage(t *testing.T, got proto.Message, wantJSON string) {
	t.Helper()
	want := got.ProtoReflect().New().Interface()
	must(t, protojson.Unmarshal([]byte(wantJSON), want))
	if !proto.Equal(got, want) {
		t.Errorf("got\n%v\nwant\n%v", got, want)
	}
}

// unsetFields names the fields that no instance of a message's type sets, at any depth.
func unsetFields(messages ...protoreflect.Message) (unset []string) {
	fields := messages[0].Descriptor().Fields()
	for i := range fields.Len() {
		field, set := fields.Get(i), false
		var inner []protoreflect.Message
		for _, message := range messages {
			set = set || message.Has(field)
			if value := message.Get(field); field.Message() != nil && field.IsList() {
				for j := range value.List().Len() {
					inner = append(inner, value.List().Get(j).Message())
				}
			} else if field.Message() != nil && field.Message().ParentFile().Package() == "backstep.v1" {
				inner = append(inner, value.Message())
			}
		}
		if !set {
			unset = append(unset, string(field.Name()))
		} else if len(inner) > 0 {
			unset = append(unset, unsetFields(inner...)...)
		}
	}
	return unset
}

func TestEveryFieldOfAReplayHasAFlag(t *testing.T) {
	prompt := filepath.Join(folder(t, "p.txt", "\uFEFFBe\r\nbrief.\r\n"), "p.txt")
	command := parsed[Replay](t, "http://127.0.0.1:7420/runs/"+strings.ToUpper(runID)+"?project=demo",
		"--mode=program", "--samples=3", "--control", "--project=p", "--later-turns",
		"--tool-result=", "--tool-error=@@down", "--tool-error-class=transient", `--tool-arguments={"a":1}`, "--system-prompt=@"+prompt, "--user-message=Hi",
		"--message=2=a=b, c", "--remove-message=3,4", "--tools=[]", "--model=m", "--temperature=0", "--top-p=0.5", "--max-output-tokens=9", "--seed=0",
		"--stop-sequence=a,b", "--extra-settings={}", "--model-output=No", `--model-tool-call=f={"a":1,"b":2}`, "--plan=P", "--plan-step=1, 2",
		"--critique=fail", "--critique-feedback=F", "--critique-score=0", "--routing-decision=big", "--approval=deny", "--state=1", "--keep-going",
		"--on-miss=simulate", "--on-tool=get_*=fixed:a:b,c", "--on-tool=pay=stop", "--on-approval=reuse", "--volatile=id,at", `--volatile-pattern=\d{1,2}`,
		"--allow-real-tools", "--max-model-calls=4", "--timeout=90s", "--max-cost=0.5", "--max-total-tokens=7")
	edit, err := command.Edit.edit()
	must(t, err)
	request, err := command.request(edit, nil)
	must(t, err)
	expectMessage(t, request, `{"run_id": "`+runID+`", "mode": "REPLAY_MODE_PROGRAM", "samples": 3, "control": true, "project": "p",
		"edit": {"tool_result": "", "tool_error": "@down", "tool_error_class": "transient", "tool_arguments": "{\"a\":1}", "system_prompt": "Be\nbrief.",
			"user_message": "Hi", "messages": [{"index": 2, "text": "a=b, c"}, {"index": 3, "remove": true}, {"index": 4, "remove": true}], "tools": "[]", "model": "m",
			"settings": {"temperature": 0, "top_p": 0.5, "max_tokens": 9, "seed": 0, "stop_sequences": ["a,b"], "extra": "{}"},
			"model_output": {"text": "No", "tool_calls": [{"name": "f", "arguments": "{\"a\":1,\"b\":2}"}]}, "plan": {"text": "P", "steps": ["1, 2"]},
			"critique": {"passed": false, "feedback": "F", "score": 0}, "routing_decision": "big", "approval_granted": false, "state": "1", "keep_going": ""},
		"options": {"later_turns": true, "on_miss": "MISS_ACTION_SIMULATE", "on_approval": "APPROVAL_ACTION_REUSE", "allow_real_tools": true,
			"tool_policies": [{"name": "get_*", "on_miss": "MISS_ACTION_FIXED", "result": "a:b,c"}, {"name": "pay", "on_miss": "MISS_ACTION_STOP"}],
			"volatile_fields": ["id", "at"], "volatile_patterns": ["\\d{1,2}"],
			"limits": {"max_model_calls": 4, "timeout": "90s", "max_cost_usd": 0.5, "max_total_tokens": 7}}}`)
	// Requests ignore role, and other tests see to the rest.
	expect(t, "the fields without a flag", strings.Join(unsetFields(request.ProtoReflect()), " "), "step_id role parent_run_ids reference query")
}

func TestBadFlagsNameTheirCause(t *testing.T) {
	for flag, cause := range map[string]string{
		"--system-prompt=@bob hi":    "for text that starts with @, write @@",
		"--system-prompt=@/dev/null": "is empty",
		"--message=hello":            "must be written as in",
		"--message=last=hello":       "is not a message's index",
		"--user-message=caf\xe9":     "is not UTF-8",
		"--on-miss=fixed":            "--on-tool '*=fixed:TEXT'",
		"--on-miss=unspecified":      "is not an action",
		"--on-tool=pay":              "must be written as in",
		"--on-tool=pay=fixed":        "pay=fixed:TEXT",
		"--on-tool=pay=stop:now":     "only fixed and error take a text",
		"--volatile-pattern=(":       "missing closing )",
		"--max-cost=NaN":             "above 0",
		"--samples=0":                "above 0",
		"--paused-fork=x":            "goes with --resume",
		"--resume=x":                 "takes no run",
	} {
		command := parsed[Replay](t, runID, flag)
		if strings.HasPrefix(flag, "--user-message") {
			command.Edit.UserMessage = new("caf\xe9") // The parser replaces such bytes.
		}
		command.Server = newStandIn(t, nil).flags
		_, err := command.run(t.Context(), nil, io.Discard, io.Discard)
		outcome{err: err}.couldNotRun(t, cause)
	}
}

func editOf(t *testing.T, content string, flags ...string) (*pb.Edit, error) {
	return parsed[Replay](t, append(flags, "--edit", filepath.Join(folder(t, "e.yaml", content), "e.yaml"))...).Edit.edit()
}

func TestEditFilesKeepWhatWasWritten(t *testing.T) {
	for content, want := range map[string]string{
		"tool_result: 007\nuser_message: no\nmodel: 4.10 # a comment":                         `{"tool_result": "007", "user_message": "no", "model": "4.10"}`,
		"\uFEFF---\r\nsystem-prompt: |\r\n  a\r\n  b\r\n":                                     `{"system_prompt": "a\nb\n"}`,
		"{\n\t\"edit\": {\"toolArguments\": {\"z\": 12345678901234567890.10, \"a\": \"1\"}}}": `{"tool_arguments": "{\"z\":12345678901234567890.10,\"a\":\"1\"}"}`,
		"state: {a: &x [True, ~, no, 2024-01-02], b: *x}":                                     `{"state": "{\"a\":[true,null,\"no\",\"2024-01-02\"],\"b\":[true,null,\"no\",\"2024-01-02\"]}"}`,
		"approval_granted: No\nkeep_going: true":                                              `{"approval_granted": false, "keep_going": ""}`,
		"keep_going: 'yes'\nsettings: {seed: '7', stop_sequences: END}":                       `{"keep_going": "yes", "settings": {"seed": 7, "stop_sequences": ["END"]}}`,
		"messages:\n- {index: 0.0, remove: yes}":                                              `{"messages": [{"remove": true}]}`,
	} {
		edit, err := editOf(t, content)
		must(t, err)
		expectMessage(t, edit, want)
	}
	edit, err := editOf(t, "model: a\nsettings: {seed: 1}", "--model=b", "--temperature=1")
	must(t, err)
	expectMessage(t, edit, `{"model": "b", "settings": {"seed": 1, "temperature": 1}}`)
}

func TestBadEditFilesNameTheLine(t *testing.T) {
	for content, cause := range map[string]string{
		"# nothing":                        "edits nothing",
		"Be brief.":                        "e.yaml:1: the edit must be a mapping",
		"model: m\nsystem_promt: x":        `e.yaml:2: the edit has no field "system_promt"; did you mean system_prompt?`,
		"model: a\nmodel: b":               "e.yaml:2: model is given twice",
		"user_message: Where is order #12": `YAML takes "#12" for a comment`,
		"system_prompt:":                   "system_prompt has no value",
		"system_prompt: {{name}}":          "system_prompt must be text",
		"settings:\n  temperature: 0,5":    "e.yaml:2: temperature must be a number",
		"messages: [{index: 1}]":           "either text or remove",
		"settings: {top_p: NaN}":           "top_p must be a number",
		"// why\n{\"model\": \"m\"}":       "a comment starts with #",
		"messages: [{text: hi}]":           "needs an index",
		"state: {zip: 01234}":              "01234 is ambiguous",
		"state: &a [*a]":                   "nested more than 200 deep",
		"model: a\n---\nmodel: b":          "a second document",
	} {
		_, err := editOf(t, content)
		outcome{err: err}.couldNotRun(t, cause)
	}
}

func TestRunIDsComeFromStandardInputToo(t *testing.T) {
	other := strings.Repeat("b", 32)
	for _, list := range []string{"\uFEFF" + runID + "\r\n\r\n" + other + "\r\n" + runID, `["` + runID + `", "` + other + `"]`} {
		request, err := parsed[Replay](t).request(nil, strings.NewReader(list))
		must(t, err)
		expect(t, "the runs", request.GetRunId()+strings.Join(request.GetParentRunIds(), " "), runID+" "+other)
	}
	_, err := parsed[Replay](t, "-").request(nil, strings.NewReader("\n"))
	outcome{err: err}.couldNotRun(t, "give the id of a run")
	_, err = parsed[Replay](t, runID, other, "--step=2").request(nil, nil)
	outcome{err: err}.couldNotRun(t, "take one run")
}
