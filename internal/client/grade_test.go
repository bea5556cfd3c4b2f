package client

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/prices"
	"github.com/backstep-dev/backstep/trajectory"
)

// grade runs the command on standard input, unless it names files, and checks its exit status.
func grade(t *testing.T, command Grade, stdin string, status int) outcome {
	t.Helper()
	if command.Files == nil {
		command.Files = []string{"-"}
	}
	var stdout, stderr bytes.Buffer
	got, err := command.run(t.Context(), nil, prices.New(nil), strings.NewReader(stdin), &stdout, &stderr)
	if got != status {
		t.Errorf("the status is %d, want %d: %v\n%s%s", got, status, err, &stdout, &stderr)
	}
	return outcome{stdout.String(), stderr.String(), err}
}

// refund is a record whose agent looks an order up, refunds it and claims success.
func refund(result, fields string) string {
	return `{` + fields + `"messages":[{"role":"user","content":"Refund order 7."},` +
		`{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"lookup","arguments":"{}"}}]},{"role":"tool","tool_call_id":"a","content":"paid"},` +
		`{"role":"assistant","tool_calls":[{"id":"b","function":{"name":"refund","arguments":"{\"order\":7}"}}]},` +
		`{"role":"tool","tool_call_id":"b","content":` + canon.Marshal(result) + `},{"role":"assistant","content":"Your refund has been issued."}]}` + "\n"
}

var (
	passing  = refund("refunded", `"id":"good",`)
	failing  = refund("Error: locked", `"id":"bad",`)
	unjudged = spanLine(runID, "00000000000000a1")
)

func TestGradeExitsWithWhatItsRunsEarn(t *testing.T) {
	check := func(stdin string, status int, summary string) {
		t.Helper()
		if stdout := grade(t, Grade{}, stdin, status).stdout; !strings.HasSuffix(stdout, summary+"\n") {
			t.Errorf("it wrote %q, want %q", stdout, summary)
		}
	}
	check(passing, 0, "Graded 1 run: 1 passed, 0 failed.")
	check(passing+unjudged, 0, "1 passed, 0 failed, 1 with too little to judge.")
	check(passing+failing, 1, "1 passed, 1 failed.")
	check("{oops}\n"+failing, 2, "0 passed, 1 failed. Left out 1 bad record.")
	check(spanLine(runID, "0000000000000000")+passing, 2, "Left out 1 bad record.")
	check("", 2, "Left out 1 bad record.")
	check(unjudged, 3, "0 passed, 0 failed, 1 with too little to judge.")
	grade(t, Grade{Files: []string{t.TempDir()}}, "", 3)
	grade(t, Grade{Files: []string{"absent"}}, "", 2).couldNotRun(t, "absent: no such file")
}

func TestGradeChoosesEachRunsReference(t *testing.T) {
	dir := folder(t,
		"both.json", "\xff\xfe"+strings.Join(strings.Split(`{"reference":{"tool_calls":[{"name":"lookup"},{"name":"refund"}]}}`, ""), "\x00")+"\x00",
		"writes.json", `{"only_tools":["refund"]}`, "typo.json", `{"only_tool":[]}`, "foreign.json", `{"answer":"x"}`, "broken.json", "{\n\"outputs\": [,]}")
	in := func(name string) string { return filepath.Join(dir, name) }
	own := refund("refunded", `"reference":{"tool_calls":[{"name":"refund","arguments":{"order":7}}],"user_tool_calls":[]},`)
	with := func(flags referenceFlags) Grade { return Grade{References: flags} }

	grade(t, Grade{}, own, 1)
	grade(t, with(referenceFlags{NoReference: true}), own, 0)
	grade(t, with(referenceFlags{Reference: in("both.json")}), own, 0)
	grade(t, with(referenceFlags{Reference: in("writes.json")}), passing, 1)

	defaults := with(referenceFlags{ReferenceDefaults: in("writes.json")})
	expect(t, "the summary", grade(t, defaults, own+passing, 0).stdout, "Graded 2 runs, 1 against a reference: 2 passed, 0 failed.\n")
	grade(t, defaults, strings.Replace(own, `"user_tool_calls":[]`, `"onlyTools":["lookup","refund"]`, 1), 1)

	stepLog := `{"reference":{"tool_calls":[{"name":"sql"}]},"steps":[{"kind":"tool_call","content":{"tool":"%s","arguments":{},"result":"3"}},{"kind":"final","content":{"status":"success","answer":"3"}}]}`
	grade(t, Grade{}, fmt.Sprintf(stepLog, "sql"), 0)
	grade(t, Grade{}, fmt.Sprintf(stepLog, "search"), 1)

	if stderr := grade(t, Grade{}, refund("refunded", `"reference":"Refunded.",`), 2).stderr; !strings.Contains(stderr, "--no-reference") {
		t.Errorf("a reference of text gave %q", stderr)
	}
	for file, cause := range map[string]string{"typo.json": `"only_tools"`, "foreign.json": "sets nothing", "broken.json": "broken.json:2: it is not JSON"} {
		grade(t, with(referenceFlags{Reference: in(file)}), passing, 2).couldNotRun(t, cause)
	}
}

func TestGradeJoinsATraceFromSeveralFiles(t *testing.T) {
	span := func(id, parent, attributes string) string {
		return `{"trace_id":"` + runID + `","span_id":"00000000000000a` + id + `","parent_span_id":"` + parent + `","name":"n","attributes":{` + attributes + `}}`
	}
	call := span("2", "00000000000000a1", `"gen_ai.operation.name":"execute_tool","gen_ai.tool.name":"refund","gen_ai.tool.call.result":"ok"`)
	dir := folder(t, "a.json", call, "b.json", span("1", "", `"gen_ai.operation.name":"invoke_agent","backstep.stop.reason":"max_steps"`), "c.json", call)
	reference := filepath.Join(folder(t, "r.json", `{"tool_calls":[{"name":"refund"}]}`), "r.json")
	stdout := grade(t, Grade{Files: []string{dir}, Format: "json", References: referenceFlags{Reference: reference}}, "", 1).stdout
	expect(t, "the number of runs", strings.Count(stdout, "\n"), 1)
	expect(t, "the run", gjson.Get(stdout, `[id,grades.0.verdict,grades.2.verdict]`).Raw, `["`+runID+`","VERDICT_PASS","VERDICT_FAIL"]`)
}

func TestGradeTextPutsConsequencesBeneathTheFirstFault(t *testing.T) {
	first := grading.Finding{Code: "first", StepID: "a", Severity: grading.SeverityError, Message: "It began.", Remedy: "Stop it."}
	findings := []grading.Finding{
		{Code: "later", StepID: "b", MessageIndex: new(0), Message: "It went on.", CausedBy: grading.Cause{Code: "first", StepID: "a"}},
		{Code: "slight", Severity: grading.SeverityWarning}, first,
	}
	for range 6 {
		findings = append(findings, grading.Finding{Code: "apart", Severity: grading.SeverityError, Message: "No."})
	}
	var out strings.Builder
	must(t, textPrinter{&out}.print(gradedRun{
		from: origin{"runs.jsonl", 3}, name: "r1", run: &trajectory.Run{Steps: []*trajectory.Step{{ID: "a"}, {ID: "b"}}},
		report: grading.Report{Verdict: grading.VerdictFail, FirstFault: &first, Grades: []grading.Grade{{Findings: findings}}},
	}))
	expect(t, "the text", out.String(), `FAIL  runs.jsonl:3  r1
  first at step 1: It began.
    led to later at messages[0]: It went on.
    Remedy: Stop it.
`+strings.Repeat("  also apart: No.\n", 4)+"  also 2 more findings\n\n")
}

func TestGradeKeepsUsersTextInert(t *testing.T) {
	const hostile = "\x1b[2J\u009b0m\x00\x7f\uFFFE]]><b a=\"&\">\r\nGraded"
	records := refund("Error: "+hostile, `"id":`+canon.Marshal(hostile)+`,`) + passing + unjudged + `{"messages":[{"role":` + canon.Marshal(hostile) + "}]}\n"
	files := []string{folder(t, "\x1b[1m<&.jsonl", records)}
	outputs := map[string]string{}
	for _, format := range []string{"text", "json", "junit"} {
		o := grade(t, Grade{Files: files, Format: format}, "", 2)
		if strings.ContainsFunc(o.stdout+o.stderr, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
			t.Errorf("%s has a control character: %q", format, o.stdout+o.stderr)
		}
		outputs[format] = o.stdout
	}
	expect(t, "the number of summaries", strings.Count(outputs["text"], "\nGraded"), 1)
	expect(t, "the name", gjson.Get(outputs["json"], "name").Str, hostile)
	expect(t, "the lines", gjson.Get(outputs["json"], "..#.[line,verdict,error.code]").Raw,
		`[[1,"VERDICT_FAIL"],[2,"VERDICT_PASS"],[4,"VERDICT_UNSPECIFIED",3],[3,"VERDICT_NOT_ENOUGH_DATA"]]`)

	var all junitSuite
	must(t, xml.Unmarshal([]byte(outputs["junit"]), &all))
	suite := all.Suites[0]
	expect(t, "the counts", [4]int{suite.Tests, suite.Failures, suite.Errors, suite.Skipped}, [4]int{4, 1, 1, 1})
	if c := suite.Cases; c[0].Failure.Type != "stopped_on_error" || !strings.Contains(c[0].Name, `]]><b a="&">`) || c[1].Failure != nil || c[2].Error == nil || c[3].Skipped == nil {
		t.Errorf("the cases are %s", outputs["junit"])
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestGradeFailsWhenItsReportIsLost(t *testing.T) {
	for _, format := range []string{"text", "json", "junit"} {
		_, err := (&Grade{Files: []string{"-"}, Format: format}).run(t.Context(), nil, prices.New(nil), strings.NewReader(passing), fullDisk{}, io.Discard)
		outcome{err: err}.couldNotRun(t, "no space left")
	}
}
