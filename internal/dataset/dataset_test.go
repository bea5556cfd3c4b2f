package dataset

import (
	"flag"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/backstep-dev/backstep/internal/canon"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func asLines(path, content string) string {
	file, err := Read(path, strings.NewReader(content), FormatOf(path))
	if err != nil {
		return err.Error()
	}
	var out strings.Builder
	_ = Write(&out, file.Tasks, JSONL)
	return out.String()
}

func TestFilesAsPeopleSaveThemGiveTheSameTasks(t *testing.T) {
	const want = `{"id":"007","input":"Refund 7, please","reference":{"ignore_tool_calls":true,"outputs":["1.10"],"whole_outputs":true},"tags":["a","b"]}` + "\n"
	for path, content := range map[string]string{
		"own.jsonl":     want,
		"pretty.json":   "\uFEFF{\"tasks\": [\r\n {\"ID\": \"007\", \"question\": \"Refund 7, please\",\r\n \"expected_output\": 1.10, \"tags\": \"b, a\", \"notes\": 1}]}",
		"-":             `[{"id": "007", "input": "Refund 7, please", "outputs": {"answer": "1.10"}, "tags": ["a", "b"]}]`,
		"typed.yml":     "tasks:\n- id: 007\n  input: Refund 7, please\n  expected: 1.10\n  tags: [b, a]\n",
		"excel.CSV":     "\uFEFFsep=;\r\nRefund cases;;;\r\n;;;\r\nID;Input;Expected Output;Tags;\r\n'007;Refund 7, please ;1.10;a,b;\r\n;;;\r\n",
		"spaced.csv":    "id, input, expected, tags\n007, \"Refund 7, please\", 1.10, a;b\nid, input, expected, tags\n",
		"unicode.tsv":   "\xff\xfe" + strings.Join(strings.Split("id\tinput\texpected\ttags\r\n007\tRefund 7, please\t1.10\ta,b", ""), "\x00") + "\x00",
		"reference.csv": "id,input,reference,tags\n007,\"Refund 7, please\",\"{\"\"ignore_tool_calls\"\":true,\"\"whole_outputs\"\":true,\"\"outputs\"\":[\"\"1.10\"\"]}\",\"[\"\"a\"\",\"\"b\"\"]\"",
	} {
		if got := asLines(path, content); got != want {
			t.Errorf("%s: %s", path, got)
		}
	}
}

func TestAFaultyFileNamesItsLineAndCause(t *testing.T) {
	for _, c := range [][3]string{
		{"a.jsonl", "{\"input\":\"a\"}\n\n{\"input\":\"b\"\n{\"input\":\"c\"}", "a.jsonl:3: it is not JSON"},
		{"a.json", "[\n{\"input\":\"a\"},\n{\"input\":\"b\"},\n]", "a.json:4: it is not JSON"},
		{"a.json", "{\"tasks\":[\n{\"input\":\"a\"},\n{\"text\":\"b\"}]}", "a.json:3: the task has no input"},
		{"a.jsonl", `{"input":"a","tool_calls":[],"only_tools":["f"]}`, "belongs inside the task's reference"},
		{"a.jsonl", `{"input":"a","referennce":{}}`, "did you mean reference"},
		{"a.jsonl", `{"input":"a","reference":{"tool_call":[]}}`, `did you mean "tool_calls"`},
		{"a.jsonl", `{"prompt":"a","question":"b"}`, "keep one"},
		{"a.jsonl", "\"a\"\n\"a\"", "a.jsonl:2: line 1 has the same input"},
		{"a.yaml", "- {id: x, input: a}\n- {id: x, input: b}", `a.yaml:2: line 1 has the id "x"`},
		{"a.yaml", "- input: Refund order #7", "comment"},
		{"a.yaml", "- input: a\n  input: b", "comes twice"},
		{"a.csv", "input,expected\nRefund 7, please,ok", "a.csv:2: the row has 3 cells"},
		{"a.csv", "input,expected\na,b\n\"open,c\nd,e", "a.csv:3: "},
		{"a.csv", "input,reference\na,Paris", `use "expected"`},
		{"a.csv", "Where is it?,here", `no row is a header`},
		{"a.csv", "input\ncaf\xe9", "a.csv:2: the text is not UTF-8"},
		{"a.jsonl", `{"input":"a","output":"b"}`, "rename it"},
		{"a.jsonl", `{"input":"a","reference":{"expected":"b"}}`, `goes in "outputs"`},
		{"a.txt", "input", "end its name in"},
		{"a.yaml", "# nothing", "holds no task"},
	} {
		if got := asLines(c[0], c[1]); !strings.Contains(got, c[2]) {
			t.Errorf("%q: %s", c[1], got)
		}
	}
}

func TestExportedTasksComeBackTheSame(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	word := rapid.OneOf(rapid.StringMatching(`[a-c0-9=+'"#:,;{\[é退 ]{1,8}`), rapid.SampledFrom([]string{"007", "1e3", "null", "true", "yes", "~", "<<", "2026-01-01", "0x1F", "- a"}))
	rapid.Check(t, func(t *rapid.T) {
		text := func() string {
			return strings.TrimSpace(strings.Join(rapid.SliceOfN(word, 1, 3).Draw(t, "lines"), "\n"))
		}
		arguments := `{"big":9007199254740993,"small":1.50,"text":` + canon.Marshal(text()) + `,"nested":` + canon.Marshal(map[string]any{word.Draw(t, "key"): []any{nil, true}}) + "}"
		task := &pb.Task{Id: word.Draw(t, "id"), Input: text(), Tags: rapid.SliceOfN(word, 0, 2).Draw(t, "tags"), Reference: rapid.SampledFrom([]*pb.Reference{nil, {}, {
			ToolCalls: []*pb.ExpectedCall{{Name: "f", Arguments: arguments, Alternatives: []*pb.ExpectedCall{{Name: "g"}}}}, Outputs: []string{text()},
			Match: pb.Match_MATCH_IN_ORDER, ArgumentRules: []*pb.ArgumentRule{{Tool: "f", Unordered: new(false), Tolerance: new(0.5)}},
		}}).Draw(t, "reference")}
		if Complete(task) != nil {
			t.Skip()
		}
		for _, format := range []Format{JSONL, YAML, CSV} {
			var out strings.Builder
			_ = Write(&out, []*pb.Task{task}, format)
			if file, err := Read("file", strings.NewReader(out.String()), format); err != nil || !proto.Equal(file.Tasks[0], task) {
				t.Fatalf("%s\ngives %v, %v", &out, file.Tasks, err)
			}
		}
	})
}
