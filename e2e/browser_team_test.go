package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// The subtests share the runs of two experiments, and go in order.
func TestBrowserPagesOfManyRuns(t *testing.T) {
	t.Parallel()
	findChromium(t)
	config := filepath.Join(t.TempDir(), "backstep.yaml")
	must(t, os.WriteFile(config, []byte("alerts: {every: 1s, rules: [{name: failing, measure: pass_rate, below: 0.99, min_runs: 42}]}"), 0o600))
	s := serve(t, "--config", config)
	s.client(t, 0, "", "dataset", "add", "support", exampleTasks)
	u := demoUser{server: s}
	u.says(t, 0, words("eval support --trials 3 --experiment large", goodAgent...), `21 passed`)
	u.says(t, 1, words("eval support --trials 3 --experiment small", worseAgent...), `9 passed`)
	eventually(t, "the runs are listed", func() bool { return len(s.runs(t, "query=is:finished")) == 42 })
	b := newBrowser(t)
	in := func(name string, test func(*testing.T)) {
		t.Run(name, func(sub *testing.T) {
			b.t = sub
			defer func() { b.t = t }()
			test(sub)
		})
	}

	in("an experiment leads with its regressions", func(*testing.T) {
		b.open(s.URL)
		b.press("ge")
		b.see("#experiments tr", "small", "43%")
		b.wantAccessible()
		b.click("#experiments a", "small")
		b.click(".menu summary", "Compare with")
		b.click(".popup a", "large")
		b.see("#comparison", "Worse than large", "−57 points", "95% interval", "refund-fails", "unknown_tool")
		b.see(".tiles", "9 of 21", "pass^3")
		b.see("#grid tbody tr:first-child", "0 of 3")
		b.wantAccessible()
		b.click("#grid tr:has([href*=change-address]) .mark")
		b.see("#detail .notice", "unknown_tool")
	})

	in("the counts of a phrase come after its list", func(t *testing.T) {
		all := newTrace(0)
		for n := range 51 {
			newTrace(n+1).addRoot().addLookup("shipped", "It has shipped.").spans.MoveAndAppendTo(all.spans)
		}
		must(t, s.exportOverHTTP(t.Context(), "many", all.protobuf()))
		eventually(t, "the runs are listed", func() bool { return len(s.runs(t, "project=many&query=is:finished")) == 51 })
		const path = "/runs?project=many&live=off&q=%22has+shipped%22"
		s.wantPage(t, path, http.StatusOK, `<span id="total" class="count"></span>`)
		b.open(s.URL + path)
		b.see("h1", "Runs 51")
		b.see(".segments a", "Passed", "51")
		b.see("#facet-tool", "lookup", "51")
	})

	in("the list searches, filters, sorts and saves", func(t *testing.T) {
		b.open(s.URL)
		b.wantAccessible()
		b.typeAfter("/", "cod")
		b.see("#suggestions button:only-child", "code:")
		b.click("#suggestions button", "code:")
		b.press("unk")
		b.see("#suggestions button:only-child", "code:unknown_tool", "3 runs")
		b.press(kb.ArrowDown + "\r")
		b.see("h1", "Runs 3")
		b.click("#facet-code a[aria-current]")
		b.see("h1", "Runs 42")
		b.click(".segments a", "Failed", "12")
		b.see("h1", "Runs 12")
		b.click(".menu summary", "Sort")
		b.click(".popup a", "Most steps")
		b.see(".runs tbody tr:first-child", "1005", "loop")
		b.click(".menu summary", "All time")
		b.click(".popup a", "Last hour")
		b.see(".menu summary", "Last hour")
		b.click("#views summary")
		b.replaceText("#views input[name=name]", "Long failures\r")
		b.see("#views a[aria-current]", "Long failures")
		b.see("h1", "Runs 12")

		b.press("jxjx")
		b.see("#selected", "2 selected")
		export := eval[string](b, `"/api/v1/export?" + new URLSearchParams(new FormData(document.getElementById("selection")))`)
		if status, file := fetch(t, http.MethodGet, s.URL+export, ""); status != http.StatusOK || strings.Count(file, "resourceSpans") < 2 {
			t.Errorf("the export is %d %.200s", status, file)
		}
		b.click("#selection button", "Queue for review")
		b.see(".verdict", "Someone asked for a review")
		b.open(s.URL + "/runs?q=durration>1s")
		b.see("[role=alert]", "did you mean duration")
		b.press("?")
		b.see("#help", "Replay from here")
	})

	in("every figure of the overview leads to as many runs", func(t *testing.T) {
		b.open(s.URL + "/overview")
		b.see(".tiles", "42", "71%", "12 failed")
		b.see("#pass-rates figure", "Tool choice", "3 failed")
		b.see("#tools tr", "refund_order", "%")
		b.wantAccessible()
		b.open(s.URL + "/overview?split=model&as=table")
		b.see("#by-model tr", "scripted-small", "21", "43%")
		// These are the cells that count runs, and the points of the charts, which read "PERCENT (PASSED of RUNS)".
		links := eval[[][2]string](b, `[...document.querySelectorAll("#faults td:is(:nth-child(3), :nth-child(5)) a, #stops td:nth-child(3) a, #by-model td:nth-child(2) a, #pass-rates td a")]
			.map((a) => [a.href, a.innerText.match(/(\d+)\)?$/)[1]])`)
		for _, link := range links {
			if _, page := fetch(t, http.MethodGet, link[0], ""); len(links) < 20 || !strings.Contains(page, `Runs <span id="total" class="count">`+link[1]+"<") {
				t.Errorf("%s, one of %d links, does not list %s runs", link[0], len(links), link[1])
			}
		}
		b.click("#faults tr:has([href*=limit_reached]) .examples a")
		b.see("#detail .notice", "limit_reached")
	})

	in("ten keys label ten runs", func(t *testing.T) {
		b.open(s.URL + "/review")
		b.see(".dialogue", "User", "Used “Lookup order”")
		b.wantAccessible()
		shown := func() string { return await[string](b, "a run", `document.querySelector("[data-run]").dataset.run`) }
		labels := func(id string) []*pb.Label {
			return call(t, s, "/runs/"+id+"/labels", "", &pb.ListLabelsResponse{}).GetLabels()
		}
		last := ""
		for i, key := range "fffpfpffpf" {
			last = shown()
			b.press(string(key))
			b.see("#queue", fmt.Sprint(i+1, " done"))
			if got := labels(last); strings.ToLower(got[len(got)-1].GetVerdict().String())[len("verdict_")] != byte(key) || shown() == last {
				t.Fatalf("the key %c gave %v", key, got)
			}
		}
		if n := len(s.runs(t, "query=label:pass,fail")); n != 10 {
			t.Errorf("%d runs have a verdict", n)
		}
		b.press("u")
		if b.see("#queue", "9 done"); shown() != last || len(labels(last)) != 0 {
			t.Errorf("after undo, %s is shown, and %s has %v", shown(), last, labels(last))
		}
		b.typeAfter("n", "Too slow"+kb.Escape+"f")
		b.see("#queue", "10 done")
		b.press("u")
		b.see("#queue", "9 done")
		await[bool](b, "the note", `document.querySelector("[name=note]").value === "Too slow" || null`)
		b.press("s")
		await[bool](b, "another run", `document.querySelector("[data-run]").dataset.run !== "`+last+`" || null`)

		id := s.runs(t, "query=code:unknown_tool")[0].GetId()
		b.open(s.URL + "/review?run=" + id)
		b.replaceText("#reviewer", "qa\r")
		b.click(".flag:has(strong) button", "This is wrong")
		b.see(".note", "qa says that “Unknown tool” is wrong")
		b.click("#turn-1 .add-note summary")
		b.press("A fair request\r")
		b.see("#turn-1 .note", "qa", "A fair request")
		b.open(s.URL + "/runs/" + id)
		b.see("#labels", "A fair request", "step 1")
		b.open(s.URL + "/agreement")
		b.see("#agreement tr", "Verdict", "%")
		b.see("#disputed tr", "unknown_tool", "1")
		b.wantAccessible()
	})

	in("a run becomes a rule and a task", func(t *testing.T) {
		id := s.runs(t, "query=experiment:large+task:refund")[0].GetId()
		b.open(s.URL + "/runs/" + id + "/rule")
		b.see("#drafts a[aria-current]", "refund_order was called with amount of 189 or more")
		if preview := b.see("#preview", "It flags", "Pass", "Fail"); strings.Contains(preview, "broke") {
			t.Errorf("the drafted rule breaks on an amount that is text: %s", preview)
		}
		b.see("#rule-yaml", "code: large_amount", "tools: [refund_order]")
		b.wantAccessible()
		b.replaceText("[name=when]", "call.arg > 1")
		b.click("#rule-form [type=submit]")
		b.see("[role=alert]", "The rule cannot be used")

		b.open(s.URL + "/runs/" + id)
		b.click(".menu summary", "More")
		b.click(".popup a", "Add to a dataset")
		b.replaceText("[name=name]", "regressions\r")
		b.see(".page-head", "Made from run")
		b.wantAccessible()
		b.replaceText("[name=id]", "scratch")
		b.replaceText("[name=reference]", "outputs: ['189']\rignore_tool_calls: true")
		first := call(t, s, "/datasets/regressions", "", &pb.Dataset{}).GetTasks()[0]
		call(t, s, "/datasets/regressions", `{"tasks": [{"id": "`+first.GetId()+`", "input": "Changed meanwhile", "source_run_id": "`+id+`"}]}`, &pb.Dataset{})
		b.click("#task-form [type=submit]")
		b.see("[role=alert]", "changed this task after you opened it")
		if complaints := b.complaints(); strings.Count(complaints, "\n") != 1 || !strings.Contains(complaints, "409") {
			t.Errorf("the console has:\n%s", complaints)
		}
		b.click("#task-form [type=submit]")
		b.see("#tasks tr", "scratch", "Please refund order 1002", `Says "189"`)
		b.wantAccessible()
		if stored := call(t, s, "/datasets/regressions", "", &pb.Dataset{}); stored.GetVersion() != 3 || len(stored.GetTasks()) != 1 || stored.GetTasks()[0].GetSourceRunId() != id {
			t.Errorf("the dataset is %v", stored)
		}

		file := filepath.Join(t.TempDir(), "more.csv")
		must(t, os.WriteFile(file, []byte("\uFEFFQuestion;Owner\r\nWhere is it?;ops\r\n"), 0o600))
		b.open(s.URL + "/datasets")
		b.do(chromedp.SetUploadFiles("[type=file]", []string{file}))
		b.click("#upload button")
		b.see(".notice", "left out", "Owner")
		if _, saved := fetch(t, http.MethodGet, s.URL+"/datasets/more/file?format=jsonl", ""); !strings.Contains(saved, `"input":"Where is it?"`) {
			t.Errorf("the file is %s", saved)
		}
	})

	in("a policy is drafted and tried, and alerts show their history", func(*testing.T) {
		b.open(s.URL + "/policy")
		b.click("#policy-form button", "Draft one")
		await[bool](b, "the draft", `document.querySelector("[name=policy]").value.includes("lookup_order") || null`)
		b.replaceText("[name=policy]", "severities: {unknown_tool: off}")
		b.click("#policy-form button", "Try")
		b.see("#preview", "unknown_tool", "gone from 3")
		b.click("#regrade button")
		b.see("#regrade", "Regraded 42 runs; 0 verdicts changed")
		b.wantAccessible()

		b.open(s.URL + "/alerts")
		b.see("#rules tr", "failing", "Firing")
		b.wantAccessible()
		b.click("#episodes a", "71")
		b.see("h1", "Runs")
	})
}
