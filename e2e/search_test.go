package e2e

import (
	"context"
	"encoding/csv"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/sdk"
)

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// refund records a run through the Go SDK, in which a refund is approved or not.
func refund(t *testing.T, s *server, user, order, note string, granted bool) string {
	recorder, err := sdk.Setup(t.Context(), sdk.WithEndpoint(s.OTLP))
	must(t, err)
	defer func() { must(t, recorder.Shutdown(t.Context())) }()
	ids, err := sdk.Capture(t.Context(), func(ctx context.Context) error {
		_, err := recorder.Run(ctx, sdk.Agent{Name: "Billing", Input: "Refund " + order + ", s'il vous plaît.", UserID: user}, func(ctx context.Context) (string, error) {
			call := sdk.ToolCall{Name: "refund", Arguments: map[string]string{"order": order}}
			_, _ = sdk.Approve(ctx, call, func(context.Context) (sdk.Approval, error) { return sdk.Approval{Granted: granted, By: "policy"}, nil })
			return sdk.Tool(ctx, call, func(context.Context) (string, error) { return note, nil })
		})
		return err
	})
	must(t, err)
	return ids[0]
}

func TestSearchAuditAndFeedback(t *testing.T) {
	t.Parallel()
	u := demoUser{server: serve(t)}
	formula := `=HYPERLINK("x") 退款完成`
	first, second := refund(t, u.server, "00123", "ORD-10517", formula, true), refund(t, u.server, "it's 100%", "ORD-105170", "done\x1b[2J", false)
	spans := newTrace(1).addLookup(`{"note":"in\ntransit","was":"ORD-9 10517"}`, "It is on its way.")
	root := spans.add(1, 0, "invoke_agent support", "gen_ai.operation.name", "invoke_agent", "gen_ai.agent.name", "support", "service.version", "1.2", "tenant.tier", "Gold plus", "retries", "12")
	root.SetEndTimestamp(root.StartTimestamp() + 3e9)
	spans.spans.At(2).Attributes().PutStr("gen_ai.response.id", "resp-1")
	u.export(t, spans.json(t))
	third := spans.id.String()
	u.awaitFound(t, "is:finished", first, second, third)

	t.Run("search", func(t *testing.T) {
		for query, want := range map[string][]string{
			"ORD-10517": {first}, "ord-10517*": {first, second}, "10517": {first, third}, `"in transit"`: {third}, "退款": {first}, "plaît": {first, second}, "brief": nil,
			"agent:billing -ORD-10517": {second}, "agent:support,Bill*": {first, second, third}, "model:small tool:lookup": {third}, "release:1.2": {third},
			`user:"it's 100%"`: {second}, `user:"it's 1%"`: nil, "code:loop,refusal_ignored": {second}, "verdict:fail": {second}, "stop:completed tool:lookup": {third},
			`@tenant.tier:"Gold plus"`: {third}, "@tenant.tier:Gold": nil, "@retries>9": {third}, "steps:5..9": {third}, "steps<5": {first, second}, "duration>2s": {third},
			"tokens:30": {third}, "cost>=0": nil, "since:30s": {first, second}, "until:30s": {third}, "time<2020-01-01": nil, third: {third}, `"'); DROP TABLE runs @project"`: nil,
		} {
			if found, _ := u.client(t, 0, "", "runs", "--ids", "--", query); !sameSet(strings.Fields(found), want) {
				t.Errorf("%s finds %q, want %v", query, found, want)
			}
		}
		u.says(t, 0, words("runs agent:support", "@tenant.tier:Gold plus"), `^`+third+` .* pass +support +5 `)
		u.says(t, 0, words("runs --limit 2"), `newest 2 of 3`)
		u.says(t, 2, words("runs verdikt:fail"), `did you mean verdict`)
		u.says(t, 0, words("export --search ORD-10517"), `Exported 1 run`)
		if shown := u.says(t, 0, words("show --step 3", second), `^Arguments:\n  \{"order":"ORD-105170"\}`); strings.Contains(shown, "\x1b") {
			t.Error("a result can act on the terminal")
		}
	})
	t.Run("the page", func(t *testing.T) {
		findChromium(t)
		b := newBrowser(t)
		b.open(u.URL)
		b.see("h1", "3")
		u.answering(t, 2, "It is late.")
		b.see("h1", "4")
		b.replaceText("#search", "ORD-10517\r")
		b.see("h1", "1")
		b.see(".runs tr", "ORD-10517")
		// Pages show the start of an id.
		id := u.runs(t, "query=ORD-105170")[0].GetId()
		b.replaceText("#search", strings.TrimPrefix(id, "0000000000000000")[:16]+"\r")
		b.see("#run-" + id + ":only-child")
		b.replaceText("#search", "cost>much\r")
		b.see(".notice", "cost>much")
		b.do(chromedp.EmulateViewport(360, 740))
		b.wantNoSidewaysScroll()
	})
	t.Run("audit", func(t *testing.T) {
		u.says(t, 0, words("tool-calls ORD-105170"), `^\{"time":"20\S+Z","user_id":"it's 100%","agent":"Billing","tool":"refund","arguments":"\{\\"order\\":\\"ORD-105170\\"\}","approval":"denied","approved_by":"policy","outcome":"ok",.*\}\n\z`)
		sheet, hasMark := strings.CutPrefix(u.says(t, 0, words("tool-calls --format csv tool:refund user:00123")), "\uFEFF")
		rows, err := csv.NewReader(strings.NewReader(sheet)).ReadAll()
		if must(t, err); !hasMark || len(rows) != 2 || rows[1][1] != "'00123" || rows[1][5] != "granted" || rows[1][8] != "'"+formula {
			t.Errorf("the sheet is %q", sheet)
		}
		u.says(t, 2, words("tool-calls cost>x"), `cost>x`)
	})
	t.Run("feedback as events", func(t *testing.T) {
		for _, record := range []struct{ where, attributes string }{
			{`"traceId":"` + first + `",`, `{"key":"backstep.label.source","value":{"stringValue":"reviewer"}}`},
			{"", `{"key":"gen_ai.response.id","value":{"stringValue":"resp-1"}}`},
		} {
			body := fmt.Sprintf(`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{%s"timeUnixNano":"%d","eventName":"gen_ai.evaluation.result","attributes":[%s,
				{"key":"gen_ai.evaluation.score.label","value":{"stringValue":"thumbs_down"}},{"key":"gen_ai.evaluation.explanation","value":{"stringValue":"Rude."}}]}]}]}]}`, record.where, time.Now().UnixNano(), record.attributes)
			if status, reply := fetch(t, http.MethodPost, u.OTLP+"/v1/logs", body, "Content-Type", "application/json"); status != http.StatusOK {
				t.Fatal(reply)
			}
		}
		u.awaitFound(t, "label:fail", first)
		u.awaitFound(t, "feedback:fail", third)
		if labels := call(t, u.server, "/runs/"+third+"/labels", "", &pb.ListLabelsResponse{}).GetLabels(); len(labels) != 1 || labels[0].GetNote() != "Rude." || len(u.run(t, first).GetSteps()) != 4 {
			t.Errorf("the labels are %v", labels)
		}
	})
	t.Run("a Go test asserts on a run", func(t *testing.T) {
		client := sdk.Client{Server: u.URL}
		report, err := client.Grade(t.Context(), first, `{"tool_calls": [{"name": "refund", "arguments": {"order": "ORD-10517"}}]}`)
		must(t, err)
		must(t, report.Err())
		report, err = client.Grade(t.Context(), first, map[string]any{"tool_calls": []any{}})
		if must(t, err); report.Verdict != "fail" || report.FirstFault.Severity != "error" || !strings.Contains(report.Err().Error(), "unexpected_call: ") {
			t.Errorf("the report is %+v", report)
		}
		if _, err := client.Grade(t.Context(), newTrace(9).id.String(), nil); err == nil || !strings.Contains(err.Error(), "there is no run") {
			t.Errorf("an unknown run gives %v", err)
		}
	})
}

func TestAnMCPClientFindsReplaysAndComparesARun(t *testing.T) {
	t.Parallel()
	u := newDemoUser(t)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: command("backstep", "mcp", "--server", u.URL)}, nil)
	must(t, err)
	defer session.Close()
	type with = map[string]any
	use := func(tool string, arguments with, patterns ...string) string {
		t.Helper()
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
		must(t, err)
		text := result.Content[0].(*mcp.TextContent).Text
		if result.IsError {
			text = "Error: " + text
		}
		if wantPatterns(t, text, patterns...); len(text) > 12_500 {
			t.Errorf("%s gave %d bytes", tool, len(text))
		}
		return text
	}
	use("search_runs", with{"query": "verdict:fail kettle"}, `^Found 1 run`, `^`+u.kettle+` .*stopped_on_error`)
	use("search_runs", with{"limit": 2}, `page_token \S+`)
	use("get_run", with{"run_id": u.kettle}, `^Fault +step 6, stopped_on_error`, `^Remedy`, `^   6 .*tool_call +\[error\] refund_order`)
	use("get_step", with{"run_id": u.kettle, "step": 6}, `^Arguments:\n.*1004`)
	use("replay", with{"run_id": u.kettle, "step": 6, "check_only": true}, `^Estimate`)
	use("replay", with{"run_id": u.kettle, "on_miss": "mcp"}, `^Error: .*on_miss must be`)
	fork := regexp.MustCompile(`PASS +\S+/runs/(\w+)`).FindStringSubmatch(use("replay", with{"run_id": u.kettle, "step": 6, "tool_result": `{"refund_id":"R-77","amount":20}`}))
	if fork == nil {
		t.Fatal("no fork passed")
	}
	use("compare_runs", with{"run_id": u.kettle, "other_run_id": fork[1]}, `^First divergence`, `R-77`)
	use("get_run", with{"run_id": "7"}, `^Error: .*not a run id`)
	use("get_experiment", with{"name": "absent"}, `^Error: there is no experiment`)
	u.says(t, 0, words("replay --search kettle --model scripted-large --on-approval reuse"), `^Fork +the runs that the search finds`, `^PASS`)

	long := newTrace(1).addRoot().addLookup(strings.Repeat("é", 20_000), "It has shipped.")
	for n := 5; n < 3000; n++ {
		long.add(n, 1, "plan", "backstep.step.kind", "plan", "backstep.plan.text", "Think it over.")
	}
	u.export(t, long.json(t))
	use("get_run", with{"run_id": long.id.String(), "from_step": 100}, `^ 100 `, `call again with from_step \d+`)
	use("get_step", with{"run_id": long.id.String(), "step": 3}, `é\n\[\d+ more bytes: call again with offset`)
	use("get_step", with{"run_id": long.id.String(), "step": 3, "offset": 36_000}, `é\n\z`)
}
