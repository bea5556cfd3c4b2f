package react

import (
	"fmt"
	"strings"
	"testing"
)

var replies = map[string]string{
	"I should look.\nAction: search\nAction Input: {\"q\": \"x\"}":                                                                      `search {"q": "x"}`,
	"Thought: Look.\r\n**Action:** `Search the web`\r\n**Action Input:** rain in Oslo":                                                  "Search the web rain in Oslo",
	"Action: f\nAction Input: {'a': True}\nObservation: invented\nFinal Answer: too soon":                                               `f {"a":true}`,
	"Thought 2: Next.\nAction 2: Lookup[eastern sector]":                                                                                "Lookup eastern sector",
	"Thought: Add.\nAction: calculate: 4 * 7\nPAUSE":                                                                                    "calculate 4 * 7",
	"Thought: Ask.\nAction: weather(city='Oslo', days=2)":                                                                               `weather {"city":"Oslo","days":2}`,
	"Action:\n```json\n{\"action\": \"f\", \"action_input\": {\"a\": 1}}\n```":                                                          `f {"a": 1}`,
	"[[ ## next_thought ## ]]\nGo.\n\n[[ ## next_tool_name ## ]]\nf\n\n[[ ## next_tool_args ## ]]\n{\"a\": 1}\n\n[[ ## completed ## ]]": `f {"a": 1}`,

	"Thought: I know.\nFinal Answer: 42\nand more":                                    "answer 42\nand more",
	"Thought: I know.\nAnswer: 42":                                                    "answer 42",
	"Thought 3: Done.\nAction 3: Finish[1,800 ft]":                                    "answer 1,800 ft",
	"Action:\n```\n{\"action\": \"Final Answer\", \"action_input\": \"42\"}\n```":     "answer 42",
	"[[ ## reasoning ## ]]\nEasy.\n\n[[ ## answer ## ]]\n42\n\n[[ ## completed ## ]]": "answer 42",

	"Summary of your ticket.\nAction: refund issued\nStatus: closed": "",
	"Action: refund(42)":                            "",
	"Question: why?\nAnswer: because.":              "",
	"Thought: Hm.\nAction: None\nAction Input: N/A": "",
	"[[ ## next_tool_name ## ]]\nfinish":            "",
}

func TestRead(t *testing.T) {
	for text, want := range replies {
		var got string
		if reply := Read(text); reply.Action != nil {
			got = reply.Action.Tool + " " + reply.Action.Input
		} else if reply.Answer != "" {
			got = "answer " + reply.Answer
		}
		if got != want {
			t.Errorf("%q reads as %q, want %q", text, got, want)
		}
	}
}

func TestObservation(t *testing.T) {
	const call, template = "Action: search\nAction Input: oslo", "Use this form:\nAction: a tool\nAction Input: its input\nObservation: its result\n"
	for prompt, want := range map[string]string{
		template + call + "\nObservation: old\nThought: Again.\n" + call + "\nObservation: two\nlines\nThought:": "two\nlines",
		template + call + "\nObservation: It rains in oslo today.":                                               "It rains in oslo today.",
		template + call: "",
	} {
		if got, found := Read(call).Action.observation(prompt); got != want || found != (want != "") {
			t.Errorf("%q gives %q, want %q", prompt, got, want)
		}
	}
	const fields = "[[ ## observation_0 ## ]]\nold\n\n[[ ## observation_1 ## ]]\nnew\n\nRespond with the corresponding output fields, starting with"
	if got, _ := Read("[[ ## next_tool_name ## ]]\nf").Action.observation(fields); got != "new" {
		t.Errorf("DSPy's fields give %q", got)
	}
}

func FuzzRead(f *testing.F) {
	for text := range replies {
		f.Add(text, text+"\nObservation: result\nThought:")
	}
	f.Fuzz(func(t *testing.T, text, prompt string) {
		action := Read(text).Action
		if action == nil {
			return
		}
		if result, _ := action.observation(prompt); action.Tool == "" || !strings.Contains(prompt, result) {
			t.Fatalf("the tool %q has the result %q, which is not in the prompt", action.Tool, result)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		text := "Thought: a\n" + strings.Repeat("Action: {[(\n", n) + "Action: f\nAction Input: " + strings.Repeat("a", n)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				Read(text).Action.observation(text)
			}
		})
	}
}
