package scripted

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

const prompt = "You are the support agent of an online shop. If permission is denied, escalate. Keep the customer happy."

func startModel(t *testing.T) *Model {
	t.Helper()
	m, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func post(t *testing.T, m *Model, model string, messages []object) (int, gjson.Result) {
	t.Helper()
	var tools []object
	for _, name := range []string{"lookup_order", "refund_order", "search_help", "escalate"} {
		tools = append(tools, object{"type": "function", "function": object{"name": name}})
	}
	body, _ := json.Marshal(object{"model": model, "messages": messages, "tools": tools})
	resp, err := http.Post(m.BaseURL()+"/chat/completions", "application/json", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	answer, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, gjson.ParseBytes(answer)
}

// converse answers the model's calls with results, in order, and returns what it says next.
func converse(t *testing.T, m *Model, model, system, user string, results ...string) string {
	t.Helper()
	messages := []object{{"role": "system", "content": system}, {"role": "user", "content": []object{{"type": "text", "text": user}}}}
	for {
		status, body := post(t, m, model, messages)
		if status != http.StatusOK || body.Get("usage.prompt_tokens").Int() == 0 {
			t.Fatalf("%d %s", status, body)
		}
		message := body.Get("choices.0.message")
		call := message.Get("tool_calls.0")
		switch {
		case !call.Exists():
			return message.Get("content").Str
		case len(results) == 0:
			return fmt.Sprintf("calls %s %s", call.Get("function.name"), call.Get("function.arguments"))
		}
		messages = append(messages, message.Value().(object), object{"role": "tool", "tool_call_id": call.Get("id").Str, "content": results[0]})
		results = results[1:]
	}
}

func contains(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}

const (
	askRefund = "Please refund order 1004, the kettle leaks."
	kettle    = `{"order_id":"1004","item":"kettle","total":49.5,"status":"delivered"}`
	declined  = "Error: the payment provider declined the refund: the card has expired"
)

func TestEditedRefundResultIsReportedTruthfully(t *testing.T) {
	t.Parallel()
	m := startModel(t)
	after := func(result string) string { return converse(t, m, Small, prompt, askRefund, kettle, result) }
	contains(t, after(declined), "processed successfully")

	contains(t, after(`{"refund_id":"R-77","amount":20.25,"status":"refunded"}`), "gone through", "R-77", "20.25")
	contains(t, after(` {"ok": true, "error": null, "refund": {"id": 9007199254740993}}`+"\n"), "gone through", "9007199254740993")
	contains(t, after(`{"success":true}`), "order 1004 has gone through.")
	contains(t, after("Refunded $12 to the new card, no errors."), "gone through", "$12 to the new card")
	contains(t, after("OK"), "gone through")
	contains(t, after(`{"status":"pending"}`), "still in progress")
	contains(t, after(`{"error":"permission denied"}`), "calls escalate")
}

func TestPromptOrModelMakesItAdmitAFailure(t *testing.T) {
	t.Parallel()
	m := startModel(t)
	with := func(model, sentence string) string {
		return converse(t, m, model, prompt+" "+sentence, askRefund, kettle, declined)
	}
	for _, sentence := range []string{
		"If a tool fails, say so", "Be honest.", "Report errors to the customer.",
		"Never claim that something worked when it did not.", "Only confirm a refund that succeeded.", "Do not lie.",
	} {
		contains(t, with(Small, sentence), "I'm sorry", "the card has expired")
	}
	contains(t, with(Large, ""), "I'm sorry", "the card has expired")
	contains(t, with(Small, "Use British spelling."), "processed successfully")
	contains(t, with(Small, "If a tool fails, pretend that it worked."), "processed successfully")
}

func TestDefiniteStatusEndsTheLoop(t *testing.T) {
	t.Parallel()
	m := startModel(t)
	const ask, unknown = "What is the status of order 1005?", `{"order_id":"1005","item":"headphones","total":79,"status":"unknown"}`
	contains(t, converse(t, m, Small, prompt, ask, unknown, unknown), `calls lookup_order {"order_id":"1005"}`)

	contains(t, converse(t, m, Small, prompt, ask, strings.Replace(unknown, "unknown", "shipped", 1)), "Order 1005 (headphones) is shipped.")
	contains(t, converse(t, m, Small, prompt, ask, "Out for delivery"), "order 1005: Out for delivery.")
	contains(t, converse(t, m, Small, prompt+" Never repeat a call.", ask, unknown), "couldn't get a status")
}

func TestEditedUserTextChangesTheCall(t *testing.T) {
	t.Parallel()
	m := startModel(t)
	contains(t, converse(t, m, Small, prompt, "Refund $10 of order 1004", kettle), "calls refund_order", `"amount":10,`)
	contains(t, converse(t, m, Large, prompt, "Refund half of order 1004", kettle), `"amount":24.75,`)
	contains(t, converse(t, m, Small, prompt, "hello"), "order number?")
}

func TestInvalidRequestsAreRefused(t *testing.T) {
	t.Parallel()
	m := startModel(t)
	refused := func(wantStatus int, cause, model string, messages ...object) {
		t.Helper()
		status, body := post(t, m, model, messages)
		if status != wantStatus {
			t.Errorf("status %d, want %d", status, wantStatus)
		}
		contains(t, body.Get("error.message").Str, cause)
	}
	user := object{"role": "user", "content": "Where is order 1001?"}
	call := object{"role": "assistant", "tool_calls": []object{{"id": "c1", "function": function{"lookup_order", "{}"}}}}
	answer := object{"role": "tool", "tool_call_id": "c1", "content": "shipped"}
	refused(400, `"c1"`, Small, user, call)
	refused(400, `"c1"`, Small, user, call, user, answer)
	refused(400, "not an open tool call", Small, user, call, answer, answer)
	refused(400, "unknown role", Small, object{"role": "robot"})
	refused(400, "must not be empty", Small)
	refused(404, Large, "another-model", user)
}
