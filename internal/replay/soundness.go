package replay

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/redact/token"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// redaction matches what instrumentations and collectors put in place of content.
var redaction = regexp.MustCompile(`__REDACTED__|[\[<](?i:redacted|scrubbed|masked)\b[^\]>\n]{0,60}[\]>]`)

// withoutTokens leaves out what Backstep's own redaction put in, of which a replay knows more.
func withoutTokens(text string) string {
	return token.Replace(text, func(t token.Token) string { return t.Kind })
}

// checkContent refuses a prompt that is not the one that was sent.
func checkContent(run *trajectory.Run, prompt []*trajectory.Message) error {
	said, hidden := 0, 0
	for _, m := range prompt {
		for _, part := range m.Parts {
			if part.Omitted {
				return errors.New("the trace leaves out the arguments or the result of a tool call in this prompt; turn on content capture")
			}
			if said++; len(part.Content) < 100 && part.Content != "" && redaction.FindString(withoutTokens(part.Content)) == strings.TrimSpace(part.Content) {
				hidden++
			}
		}
	}
	switch {
	case said == 0:
		return errors.New("the trace does not hold this model call's prompt; turn on content capture in the agent's instrumentation")
	case hidden == said:
		return errors.New("the whole prompt was redacted; turn off the setting that hides inputs in the agent's instrumentation")
	case slices.ContainsFunc(run.Gaps, func(gap trajectory.Gap) bool { return gap.Code == "truncated_content" }):
		return errors.New("the trace's messages were cut off by the exporter; raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")
	}
	return nil
}

// checkPairs refuses a prompt that a provider would refuse, since its calls and results do not pair up.
func checkPairs(call *trajectory.ModelCall) error {
	prompt := call.Input
	if !slices.ContainsFunc(prompt, func(m *trajectory.Message) bool { return len(m.Parts) > 0 }) {
		return errors.New("the prompt has no message left")
	}
	var waiting []trajectory.Part
	unanswered := func() error {
		return fmt.Errorf("the prompt holds a call to %s with no result, which a provider would refuse; fork at that call and give it a result, or remove it in edit.messages", text.Line(waiting[0].ToolName, 80))
	}
	for i, m := range prompt {
		continuesReply := i > 0 && m.Role == trajectory.RoleAssistant && prompt[i-1].Role == m.Role && m.Text() == ""
		if m.Role != trajectory.RoleTool && !continuesReply && len(waiting) > 0 {
			return unanswered()
		}
		for _, part := range m.Parts {
			switch {
			case part.Type == trajectory.PartToolCall:
				waiting = append(waiting, part)
			case part.Type != trajectory.PartToolResult:
			case len(waiting) > 0:
				answered := max(0, slices.IndexFunc(waiting, func(call trajectory.Part) bool {
					return call.CallID == part.CallID && (part.CallID != "" || call.ToolName == part.ToolName)
				}))
				waiting = slices.Delete(waiting, answered, answered+1)
			case modelapi.HeldState(call) == "":
				return errors.New("the prompt holds a tool result without its call; if the provider kept the earlier messages, the trace does not say under which id")
			}
		}
	}
	if len(waiting) > 0 {
		return unanswered()
	}
	return nil
}

// warnings gathers what a user should know before a replay starts.
type warnings []trajectory.Gap

func (w *warnings) add(holds bool, code, message, remedy string) {
	if holds {
		*w = append(*w, trajectory.Gap{Code: code, Message: message, Remedy: remedy})
	}
}

// Warnings lists what the trace lacks, and what would really run, though the fork can be made.
func (p *Plan) Warnings() []trajectory.Gap {
	var w warnings
	if p.request.Mode == ModeProgram {
		p.warnOfProgram(&w)
	} else {
		p.warnOfLoop(&w)
	}
	p.warnOfRedaction(&w)
	var approved []string
	for _, step := range p.run.Steps[p.run.position[p.step.ID]+1:] {
		if step.Approval != nil && (step.Resolvable || p.request.Mode == ModeLoop && len(p.run.approvals) > 0 && p.run.position[step.ID] >= p.cut) {
			approved = append(approved, cmp.Or(step.Approval.Tool, step.Name))
		}
	}
	w.add(approved != nil && p.request.Mode != ModeCall && cmp.Or(p.request.OnApproval, ApprovalPause) == ApprovalPause, "approval",
		"The recording has an approval after this step, of "+listOf(approved)+". A fork that comes to it pauses.", "To take the recorded answer, set on_approval to reuse.")
	var live []string
	for _, policy := range append(slices.Clip(p.request.Tools), ToolPolicy{Name: "any tool", OnMiss: p.request.OnMiss}) {
		if policy.OnMiss == MissMCP || policy.OnMiss == MissRun {
			live = append(live, policy.Name)
		}
	}
	w.add(live != nil, "real_tools", "Calls to "+listOf(live)+" that the recording lacks really run, once in each fork.", "")
	broken := p.notJSON()
	w.add(broken != "", "not_json", "The value of edit."+broken+" is not JSON, and is used as written.", "Check its quotes, unless that is the fault to try.")
	return w
}

// notJSON names a field of the edit that holds other text where JSON is to be expected.
func (p *Plan) notJSON() string {
	isJSON := func(text string) bool { return json.Valid([]byte(text)) }
	switch edit, call := p.request.Edit, p.step.ToolCall; {
	case edit.ToolArguments != nil && !isJSON(*edit.ToolArguments):
		return "tool_arguments"
	case slices.ContainsFunc(edit.ModelOutput.PartsOf(trajectory.PartToolCall), func(call trajectory.Part) bool { return !isJSON(call.Content) }):
		return "model_output.tool_calls.arguments"
	case edit.ToolResult != nil && !isJSON(*edit.ToolResult) && p.request.Mode == ModeProgram &&
		call != nil && len(call.Attempts) > 0 && call.Attempts[len(call.Attempts)-1].Format == "json":
		return "tool_result"
	}
	return ""
}

func (p *Plan) warnOfLoop(w *warnings) {
	first := p.rewrite.apply(*p.rewrite.recorded)
	redacted, usedTools := false, len(p.run.calls[p.turn.ID]) > 0
	for _, m := range first.Input {
		for _, part := range m.Parts {
			redacted = redacted || redaction.MatchString(withoutTokens(part.Content))
			usedTools = usedTools || part.Type == trajectory.PartToolCall
		}
	}
	w.add(redacted, "redacted_content", "Parts of the prompt were redacted, and the model is sent the placeholders.", "Put the text back with edit.messages.")

	var bare []string
	for _, tool := range first.Tools {
		if tool.Schema == "" {
			bare = append(bare, tool.Name)
		}
	}
	const giveTools = "Record gen_ai.tool.definitions, list the tools in a policy file, or give them in edit.tools."
	wroteCalls := len(p.turn.ModelCall.Output.PartsOf(trajectory.PartToolCall)) < len(p.run.calls[p.turn.ID])
	w.add(len(first.Tools) == 0 && usedTools && !wroteCalls && p.request.Edit.Tools == nil, "no_tool_schemas", "The trace holds no tool definitions, so the model is offered none.", giveTools)
	w.add(bare != nil, "no_tool_schemas", "The trace holds no schema for "+listOf(bare)+", so the model is not told their arguments.", giveTools)

	var open []string
	for _, step := range p.run.Steps {
		if step.ToolCall != nil && resultOf(step) == nil && step != p.subject && (p.run.position[step.ID] >= p.cut || slices.Contains(p.calls(), step)) {
			open = append(open, step.Name)
		}
	}
	w.add(open != nil, "call_without_result", "The recording has a call without a result, to "+listOf(open)+". If the fork needs one, the tool's policy decides.", "")

	held := modelapi.HeldState(&first)
	w.add(held != "", "provider_state", "The provider holds part of the prompt, under "+held+". It cannot be edited, and the fork works only while the same account still has it.", "")
	if outer := p.run.ownCodeAround(p.turn); outer != nil {
		w.add(true, "own_code", fmt.Sprintf("The model call is inside %s %s, after which only the agent's own code can go on, so the fork ends there.", outer.Kind, text.Line(outer.Name, 80)), "Use program mode.")
	} else if beyond := p.beyondLoop(); beyond != nil {
		w.add(true, "own_code", fmt.Sprintf("The agent's own code went on to model calls outside this conversation, such as step %d. A loop leaves them out.", p.run.position[beyond[0].ID]+1), "Use program mode.")
	}
	w.add(slices.ContainsFunc(p.run.Gaps, func(gap trajectory.Gap) bool { return gap.Code == "dropped_attributes" }), "dropped_attributes",
		"The exporter dropped attributes, so the prompt or the tools may be incomplete.", "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT.")
}

// listOf names the first few of some names, each once.
func listOf(names []string) string {
	const most = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	shown := make([]string, min(len(names), most))
	for i := range shown {
		shown[i] = text.Line(names[i], 60)
	}
	if len(names) > most {
		shown = append(shown, fmt.Sprint(len(names)-most, " more"))
	}
	return strings.Join(shown, ", ")
}
