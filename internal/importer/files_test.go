package importer

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"

	"github.com/backstep-dev/backstep/internal/canon"
)

var samples = []string{openAIRecord, stepRecord, stepList, otlpSpans, otlpLogs, jaegerTrace, flatSpan, consoleSpan}

func gzipOf(t testing.TB, text string) string {
	var file bytes.Buffer
	w := gzip.NewWriter(&file)
	_, _ = io.WriteString(w, text)
	must(t, w.Close())
	return file.String()
}

func indented(t testing.TB, text, indent string) string {
	var file bytes.Buffer
	must(t, json.Indent(&file, []byte(text), "", indent))
	return file.String()
}

func TestAFileAsPeopleSaveItGivesTheSameBytes(t *testing.T) {
	for _, clean := range samples {
		pretty := indented(t, clean, "  ")
		utf16 := func(order unicode.Endianness) string {
			text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(pretty, "\n", "\r\n"))
			must(t, err)
			return text
		}
		tree, err := canon.Parse(clean)
		must(t, err)
		for name, file := range map[string]string{
			"indented": pretty, "tabs": indented(t, clean, "\t"), "not indented": indented(t, clean, ""), "sorted keys": canon.Marshal(tree),
			"CRLF": strings.ReplaceAll(pretty, "\n", "\r\n"), "CR": strings.ReplaceAll(pretty, "\n", "\r"), "blank lines": "\n \n" + clean + "\n\n \n",
			"BOM": "\uFEFF" + clean, "UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
			"gzip": gzipOf(t, clean), "gzip of UTF-16": gzipOf(t, utf16(unicode.LittleEndian)), "zstd": zstdOf(t, clean),
			"in a list": "[" + clean + ",]", "escapes": strings.ReplaceAll(clean, "ù", `\u00f9`),
			"numbers respelled": strings.NewReplacer(":2,", ":2.0,", ":7}", ":7.0}", ":0.002", ":2E-3", ":0.5", ":5e-1").Replace(clean),
		} {
			expectSameRequests(t, name+" "+clean[:20], file, clean)
		}
		expectSameRequests(t, "files joined", gzipOf(t, "\uFEFF"+clean)+gzipOf(t, "\uFEFF"+clean), clean+clean)
	}
}

func TestLinesAreCountedAcrossReads(t *testing.T) {
	file := strings.Repeat(stepRecord+"\r\n", 200) + "{}"
	var last Record
	for last = range Read(iotest.OneByteReader(strings.NewReader(file))) { //nolint:revive // Only the last is wanted.
	}
	expect(t, "the line", last.Line, 201)
}

func TestABadRecordNamesItsLineAndCauseAndTheRestAreRead(t *testing.T) {
	pretty := indented(t, stepRecord, "  ")
	for bad, want := range map[string]string{
		`{"messages":[{"role":"user","content":"cut`:      "a string is still open at the end of line 2",
		`{"messages":[{"role":"user"},`:                   "cut off before its end",
		`{"messages":`:                                    "cut off before its end",
		`{"messages":[{"role":"user"}`:                    "cut off before its end",
		`[{"role":"user","content":"a"},{"role":"assis`:   "item 2: it is not JSON: a string is still open",
		`[{"role":"user","content":"a"}`:                  "the list is cut off",
		`[{"role":"user","content":"a"},{"content":"b"}]`: `messages\[1\] has no role`,
		`[1,2]`:            `a list that starts with "1,2\]"`,
		`[INFO] started`:   `a list that starts with "INFO\] started"`,
		`{"messages":[],}`: "a comma follows the last item",
		`{'messages':[]}`:  "double quotes",
		"// note\n// more": "no comments",
		"```json":          "code fence",
		"{\"messages\":[{\"role\":\"user\",\"content\":\"caf\xe9\"}]}": "not UTF-8",
		`{"b":1,"a":2}`:        `its keys are "a, b"`,
		`{"messages":"hello"}`: "messages is not a list",
		`{"messages":[]}`:      "no messages",
		`{"system":"s","messages":[{"role":"robot"}]}`:                    `messages\[0\] has the role "robot"`,
		`{"tools":[{}],"messages":[{"role":"user"}]}`:                     `tools\[0\] has no name`,
		strings.Replace(flatSpan, "ERROR", "ERROR.", 1):                   `its status is "ERROR."`,
		strings.Replace(jaegerTrace, "CHILD_OF", "CHILD", 1):              `references\[1\]: its refType is "child"`,
		`{"messages":[{"role":"user."}]}`:                                 `has the role "user."`,
		`{"steps":[]}`:                                                    "steps is empty",
		`{"steps":[{"kind":"plan"},{"content":1}]}`:                       `steps\[1\] has no kind`,
		`{"steps":[{"kind":"tool_call","content":{}}]}`:                   `steps\[0\] is a tool_call that names no tool`,
		strings.Replace(otlpSpans, traceHex, "xyz", 1):                    `"find": traceId is "xyz" instead of 32 hex digits`,
		strings.Replace(otlpSpans, `"7"`, `"seven"`, 1):                   `not valid OTLP.*seven`,
		strings.Replace(jaegerTrace, `"spanID":"2"`, `"spanID":"z"`, 1):   `spans\[0\]: its span id is "z"`,
		strings.Replace(jaegerTrace, `"duration":2`, `"duration":-2`, 1):  `its duration is "-2"`,
		strings.Replace(flatSpan, "1700000000000001000", "1700000000", 1): `the time "1700000000" is neither`,
		strings.Replace(consoleSpan, "20.000001Z", "20.000001", 1):        `the time "2023-11-14T22:13:20.000001" is neither`,
		strings.Replace(pretty, `"goal": "count"`, `"goal": "count`, 1):   "still open at the end of line 10",
		strings.Replace(pretty, `"goal": "count",`, `"goal": "count"`, 1): "in line 11 at",
		strings.SplitAfter(pretty, `"memo"`)[0]:                           "cut off before its end",
	} {
		r := readText(t, openAIRecord+"\n"+bad+"\n"+stepRecord+"\n"+strings.Replace(stepRecord, "How", "Why", 1)+"\n")
		if len(r.traces) != 3 || len(r.faults) != 1 || !regexp.MustCompile("^2: .*"+want).MatchString(r.faults[0]) {
			t.Errorf("%.60q: got %d runs and %q, want 3 runs and a fault in line 2 with %q", bad, len(r.traces), r.faults, want)
		}
	}
}

func TestABadItemOfAListCostsOnlyItself(t *testing.T) {
	other := strings.Replace(openAIRecord, `"id":"a"`, `"id":"b"`, 1)
	list := "[" + openAIRecord + `,{"messages":["x"]},` + other + "]"
	for file, want := range map[string]string{
		list:                                     "1: item 2: messages[0] has no role",
		strings.Replace(list, `["x"]`, `[x]`, 1): "1: item 2: it is not JSON",
		strings.Replace(indented(t, list, "  "), `"x"`, `"x`, 1):              "item 2: it is not JSON: a string is still open",
		"[\n" + openAIRecord + ",\n{\"messages\":[\"x\n" + other + "\n]":      "3: item 2: it is not JSON",
		"[\n  " + openAIRecord + ",\n  null,\n  " + other + "\n]":             "3: item 2: it is not a JSON object",
		"[" + openAIRecord + ",null," + other + "]":                           "1: item 2: it is not a JSON object",
		"[\n  " + openAIRecord + ",\n  " + other + ",\n  {\"messages\":[{\"r": "4: item 3: it is not JSON: it is cut off",
	} {
		if r := readText(t, file); len(r.traces) != 2 || len(r.faults) != 1 || !strings.Contains(r.faults[0], want) {
			t.Errorf("got %d runs and %q, want 2 runs and %q", len(r.traces), r.faults, want)
		}
	}
}

func TestLooseStepsSurviveABrokenOneAndAListDoesNot(t *testing.T) {
	steps := gjson.Parse(stepList).Array()
	loose := readText(t, steps[0].Raw+"\n"+steps[1].Raw[:30]+"\n"+steps[2].Raw)
	expect(t, "the faults", len(loose.faults), 1)
	expect(t, "the steps", len(loose.traces[0].Spans)-1, 2)
	listed := readText(t, "[\n  "+steps[0].Raw+",\n  "+steps[1].Raw[:30]+"\n  "+steps[2].Raw+"\n]")
	expect(t, "the faults and the runs of a list", [2]int{len(listed.faults), len(listed.traces)}, [2]int{1, 0})
}

func TestAFileThatCannotBeReadSaysWhy(t *testing.T) {
	compressed, body := gzipOf(t, strings.Repeat(stepRecord+"\n", 3)), protobufText(t, otlpSpans)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(stepRecord)
	for file, want := range map[string]string{
		"": "no records", "\t\n": "no records", "[]": "no records", "\x89PNG\r\n\x1a\n\x00": "does not open as JSON", utf16: "byte order mark",
		compressed[:len(compressed)-4]: "gzip is damaged or cut off", compressed[:5]: "gzip is damaged",
		body[:len(body)-9]: "protobuf is damaged or cut off", framed(body, body)[:2*len(body)]: "2: the message is cut off",
	} {
		if r := readText(t, file); len(r.faults) != 1 || !strings.Contains(r.faults[0], want) {
			t.Errorf("%.20q: got %q, want %q", file, r.faults, want)
		}
	}
}

func TestARecordPastALimitIsRefusedAlone(t *testing.T) {
	small := limits{bytes: 2000, values: 100, depth: 10, steps: 5, stepBytes: 1200}
	for bad, want := range map[string]string{
		`{"a":"` + strings.Repeat("x", 2000) + `"}`:                       "MiB for one record",
		`{"a":[` + strings.Repeat("0,", 100) + `0]}`:                      "100 values",
		`{"a":` + strings.Repeat("[", 10) + strings.Repeat("]", 10) + "}": "more than 10 levels",
		strings.Repeat(`{"kind":"plan"}`, 6):                              "6 steps, and the limit is 5",
		`{"role":"user","content":"` + strings.Repeat("x", 1200) + `"}`:   "one of its steps is over the limit",
		strings.Repeat(`{"role":"user"}`, 101):                            "the run of messages that starts here: it is over the limit of 100 values",
	} {
		if r := readWithin(t, bad+openAIRecord, small); len(r.traces) != 1 || len(r.faults) != 1 || !strings.Contains(r.faults[0], want) {
			t.Errorf("got %d runs and %q, want 1 run and %q", len(r.traces), r.faults, want)
		}
	}
	expect(t, "the faults of large protobuf", len(readWithin(t, strings.Repeat(protobufText(t, otlpSpans), 20), small).faults), 1)
}
