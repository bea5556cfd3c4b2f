package importer

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/grading"
)

func TestAStepLogHasAStepOfEachKindAndKeepsTheRest(t *testing.T) {
	r := readClean(t, stepRecord, 1)
	run := r.run()
	expectSteps(t, run, "input How many?", "plan goal: count [look answer]", "routing small easy tier: 1",
		`tool_call schema nil ok {"tables":["t"]}`, `tool_call sample {"table":"u"} error Error: no table u`,
		`tool_call execute nil ok {"error":null,"rows":[[3]]}`, "critique true nil fine", "critique nil 0.9 accuracy: 4 overall: 0.9", "stop completed 3")
	expect(t, "the stop is inferred", run.Stop().Inferred, false)
	expect(t, "the reported cost", or(run.ReportedCostUSD), any(0.002))
	expect(t, "the model", r.attribute(0, "backstep.import.model_used"), "small-1")
	expect(t, "a step's own field", r.attribute(3, "backstep.import.attempt"), "1")
	expect(t, "the rest of a step's content", r.attribute(3, "backstep.import.content"), `{"ms":12}`)
	expect(t, "the unknown step", r.traces[0].Spans[6].Name()+" "+r.attribute(6, "backstep.import.content"), "memo remember t")
	expect(t, "the notes", len(r.notes) == 1 && strings.Contains(r.notes[0], `"memo"`), true)
}

func TestArgumentsThatWereNotLoggedAreNoFault(t *testing.T) {
	call := `{"kind":"tool_call","content":{"tool":"next","result":"same"}}`
	report := grading.Evaluate(readClean(t, strings.Repeat(call, 4), 1).run(), grading.Options{})
	expect(t, "the verdict", report.Verdict, grading.VerdictNotEnoughData)
	for _, grade := range report.Grades {
		expect(t, grade.Grader+"'s findings", len(grade.Findings), 0)
	}
}

func TestBareStepsAreOneRunHoweverTheyAreHeld(t *testing.T) {
	var compact, pretty []string
	for _, step := range gjson.Parse(stepList).Array() {
		compact, pretty = append(compact, step.Raw), append(pretty, step.Get("@pretty").Raw)
	}
	record := `{"steps":` + stepList + `}`
	for name, file := range map[string]string{
		"a list": stepList, "one on each line": strings.Join(compact, "\n"), "end to end": strings.Join(compact, ""),
		"pretty-printed": strings.Join(pretty, "\n"), "with commas": strings.Join(pretty, ",\n"),
	} {
		expectSameRequests(t, name, file, record)
	}
	expectSameRequests(t, "two runs in one log", strings.Join(append(compact, pretty...), "\n"), record+record)
}

func TestStepsAreReadFromAnyContent(t *testing.T) {
	for step, want := range map[string]string{
		`{"kind":"plan","content":"Look first."}`:                               "plan Look first. []",
		`{"kind":" Plan","content":["a","b"]}`:                                  "plan [a b]",
		`{"kind":"tool_call","tool":"f","arguments":"x=1","result":null}`:       "tool_call f x=1 ok null",
		`{"kind":"tool_call","content":{"tool":"f"}}`:                           "tool_call f nil unknown nil",
		`{"kind":"tool_call","content":{"tool":"f","error":"refused"}}`:         "tool_call f nil error nil",
		`{"kind":"execute","content":{"ok":false}}`:                             `tool_call execute nil error {"ok":false}`,
		`{"kind":"execute","tool":"sql","content":[NaN,"NaN",-Infinity]}`:       `tool_call sql nil ok ["NaN","NaN","-Infinity"]`,
		`{"kind":"critique","content":{"passed":"False","feedback":"no"}}`:      "critique false nil no",
		`{"kind":"critique","content":{"passed":"partly"}}`:                     "critique nil nil passed: partly",
		`{"kind":"judge","content":0.5}`:                                        "critique nil 0.5",
		`{"kind":"routing","content":"large"}`:                                  "routing large",
		`{"kind":"final","content":{"status":"failed_max_retries"}}`:            "stop max_steps failed_max_retries",
		`{"kind":"final","content":{"status":"failed_timeout"}}`:                "stop timeout failed_timeout",
		`{"kind":"final","content":{"status":"failed_validation"}}`:             "stop error failed_validation",
		`{"kind":"final","content":{"status":"needs_input","answer":"Which?"}}`: "stop needs_input Which?",
		`{"kind":"final","content":"success"}`:                                  "stop completed",
		`{"kind":"final","content":"Failure rates fell."}`:                      "stop completed Failure rates fell.",
	} {
		expect(t, step, outline(readClean(t, `{"steps":[{"kind":"plan"},`+step+`]}`, 1).run())[1], want)
	}
}

func TestACostThatIsNoAmountIsUnknownAndNoted(t *testing.T) {
	r := readClean(t, strings.Replace(stepRecord, "0.002", `"n/a"`, 1), 1)
	expect(t, "the reported cost", r.run().ReportedCostUSD, nil)
	expect(t, "it is noted", strings.Contains(strings.Join(r.notes, ""), `cost_estimate is "n/a"`), true)
}

func TestAStepLogMayHaveFieldsThatOtherFormatsHave(t *testing.T) {
	r := readClean(t, `{"kind":"run","messages":["hello"],"steps":[{"kind":"plan","content":"Look."}]}`, 1)
	expect(t, "the first step", outline(r.run())[0], "plan Look. []")
	expect(t, "the kept field", r.attribute(0, "backstep.import.messages"), `["hello"]`)
}
