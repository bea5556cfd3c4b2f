package replay

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// Edit is what changes at a fork. A nil field stays as recorded.
type Edit struct {
	ToolResult     *string
	ToolError      *string
	ToolErrorClass trajectory.ErrorClass
	ToolArguments  *string

	// SystemPrompt replaces every system message, and UserMessage the text of the last user message.
	SystemPrompt *string
	UserMessage  *string
	Messages     []MessageEdit
	Model        *string
	// Settings replaces those that it states. In its Extra, null removes a field.
	Settings *trajectory.Settings
	Tools    *[]trajectory.Tool

	ModelOutput     *trajectory.Message
	Plan            *trajectory.Plan
	Critique        *trajectory.Critique
	RoutingDecision *string
	ApprovalGranted *bool
	// State is JSON.
	State *string
	// KeepGoing is what the user says to an agent that has stopped. It may be empty.
	KeepGoing *string
}

// MessageEdit changes the text or the tool result of the recorded prompt's message at Index.
type MessageEdit struct {
	Index  int
	Text   string
	Remove bool
	// Role is only ever reported.
	Role trajectory.Role
}

// field is a field of an edit, under the API's name for it.
type field struct {
	name string
	set  func(Edit) bool
	// needs names the kind of step that it is for, and modes returns those that can honour it at a
	// point, or else why none can.
	needs trajectory.Kind
	modes func(*point) ([]Mode, string)
}

var (
	allModes    = []Mode{ModeCall, ModeLoop, ModeProgram}
	serverModes = []Mode{ModeCall, ModeLoop}
)

var fields = []field{
	{"tool_result", func(e Edit) bool { return e.ToolResult != nil }, trajectory.KindToolCall, resultModes},
	{"tool_error", func(e Edit) bool { return e.ToolError != nil }, trajectory.KindToolCall, resultModes},
	{"tool_arguments", func(e Edit) bool { return e.ToolArguments != nil }, trajectory.KindToolCall, argumentModes},
	{"model_output", func(e Edit) bool { return e.ModelOutput != nil }, trajectory.KindModelCall, func(*point) ([]Mode, string) {
		return []Mode{ModeLoop, ModeProgram}, ""
	}},
	{"plan", func(e Edit) bool { return e.Plan != nil }, trajectory.KindPlan, func(p *point) ([]Mode, string) {
		return p.modesIf(p.quotes(p.step.Plan.Text), "the next prompt does not quote the plan just once, and ")
	}},
	{"critique", func(e Edit) bool { return e.Critique != nil }, trajectory.KindCritique, programModes},
	{"routing_decision", func(e Edit) bool { return e.RoutingDecision != nil }, trajectory.KindRouting, programModes},
	{"approval_granted", func(e Edit) bool { return e.ApprovalGranted != nil }, trajectory.KindApproval, func(p *point) ([]Mode, string) {
		call := p.run.callOf(p.step)
		return p.modesIf(call != nil && call.ToolCall.RequestedBy != "", "the trace does not show which of the model's calls was approved, and ")
	}},
	{"keep_going", func(e Edit) bool { return e.KeepGoing != nil }, trajectory.KindStop, func(p *point) ([]Mode, string) {
		if last := p.lastTurn(); last == nil || last.ModelCall.Output == nil {
			return nil, "no model had replied when the agent stopped; fork without it to make the call again"
		}
		return serverModes, ""
	}},
	{"state", func(e Edit) bool { return e.State != nil }, "", stateModes},
	{"system_prompt", func(e Edit) bool { return e.SystemPrompt != nil }, "", promptModes},
	{"user_message", func(e Edit) bool { return e.UserMessage != nil }, "", func(p *point) ([]Mode, string) {
		if p.turn != nil && lastUserMessage(p.prompt()) < 0 {
			return nil, "it needs a user message, and the prompt has none"
		}
		return promptModes(p)
	}},
	{"messages", func(e Edit) bool { return len(e.Messages) > 0 }, "", promptModes},
	{"model", func(e Edit) bool { return e.Model != nil }, "", promptModes},
	{"settings", func(e Edit) bool { return e.Settings != nil }, "", promptModes},
	{"tools", func(e Edit) bool { return e.Tools != nil }, "", promptModes},
}

// appliesTo reports whether the field is for a step of this kind. A retrieval is answered as a tool is.
func (f field) appliesTo(step *trajectory.Step) bool {
	return f.needs == "" || f.needs == step.Kind || step.Retrieval != nil && (f.name == "tool_result" || f.name == "tool_error")
}

func promptModes(p *point) ([]Mode, string) {
	if p.turn == nil {
		return nil, "the run has no model call"
	}
	return allModes, ""
}

func programModes(p *point) ([]Mode, string) { return p.modesIf(false, "") }

const needsResolve = "program mode needs the step to go through an SDK helper or the resolve call, which this one did not"

// modesIf returns the server's modes if they can honour an edit of the step, and program mode if it can.
func (p *point) modesIf(serverCan bool, whyNot string) (modes []Mode, reason string) {
	if serverCan {
		modes = slices.Clone(serverModes)
	}
	if p.step.Resolvable {
		modes = append(modes, ModeProgram)
	}
	return modes, whyNot + needsResolve
}

func resultModes(p *point) ([]Mode, string) {
	call := p.step.ToolCall
	return p.modesIf(p.afterTools || call != nil && call.Result != nil && p.quotes(*call.Result),
		"the agent's own code made this call and the next prompt does not quote its result just once, so edit the prompt instead; ")
}

func argumentModes(p *point) ([]Mode, string) {
	if !p.afterTools || p.askedAt(p.step) < 0 {
		return nil, "this call is not one of a model's tool calls; change the code or the model's output that made it"
	}
	return allModes, ""
}

func stateModes(p *point) ([]Mode, string) {
	switch {
	case p.step.State == "":
		return nil, "the agent recorded no state at this step"
	case p.step.Routing != nil && p.step.Routing.Type == trajectory.RoutingEdge && !p.step.Resolvable:
		return nil, "this snapshot is the graph framework's own, which a replay cannot change; pass the state through the SDK's state helper"
	case !slices.ContainsFunc(p.run.Steps, func(step *trajectory.Step) bool { return step.Resolvable }):
		return nil, "only program mode can change state, and it needs the agent to record that through an SDK"
	}
	return []Mode{ModeProgram}, ""
}

// IsEmpty reports whether the edit changes nothing.
func (e Edit) IsEmpty() bool {
	return !slices.ContainsFunc(fields, func(f field) bool { return f.set(e) })
}

// check says which field the mode cannot honour at the point, and which modes can.
func (e Edit) check(p *point, mode Mode) error {
	for _, f := range fields {
		if !f.set(e) {
			continue
		}
		if !f.appliesTo(p.step) {
			return fmt.Errorf("edit.%s needs %s, and this step's kind is %s", f.name, kindInWords(f.needs), p.step.Kind)
		}
		switch modes, reason := f.modes(p); {
		case len(modes) == 0:
			return fmt.Errorf("no mode can honour edit.%s here: %s", f.name, reason)
		case !slices.Contains(modes, mode):
			names := make([]string, len(modes))
			for i, m := range modes {
				names[i] = string(m)
			}
			refusal := fmt.Sprintf("%s mode cannot honour edit.%s here; %s mode can", mode, f.name, strings.Join(names, " or "))
			if mode == ModeProgram && reason != "" {
				refusal += " (" + needsResolve + ")"
			}
			return errors.New(refusal)
		}
	}
	return e.checkValues()
}

func kindInWords(kind trajectory.Kind) string {
	if kind == trajectory.KindApproval {
		return "an approval"
	}
	return "a " + strings.ReplaceAll(string(kind), "_", " ") + " step"
}

func (e Edit) checkValues() error {
	classes := []trajectory.ErrorClass{"", trajectory.ErrorTransient, trajectory.ErrorRecoverable, trajectory.ErrorMissingInput, trajectory.ErrorDenied}
	switch {
	case e.ToolResult != nil && e.ToolError != nil:
		return errors.New("give edit.tool_result or edit.tool_error, and not both")
	case e.ToolError != nil && *e.ToolError == "":
		return errors.New("edit.tool_error is empty; give the error's message")
	case e.ToolErrorClass != "" && e.ToolError == nil:
		return errors.New("edit.tool_error_class needs edit.tool_error")
	case !slices.Contains(classes, e.ToolErrorClass):
		return errors.New("edit.tool_error_class must be transient, recoverable, missing_input or denied")
	case e.Model != nil && *e.Model == "":
		return errors.New("the model's name is empty; give one in edit.model")
	case e.RoutingDecision != nil && *e.RoutingDecision == "":
		return errors.New("edit.routing_decision is empty")
	case slices.ContainsFunc(e.ModelOutput.PartsOf(trajectory.PartToolCall), func(call trajectory.Part) bool { return call.ToolName == "" }):
		return errors.New("a tool call in edit.model_output has no name")
	}
	if e.State != nil {
		if _, err := canon.Parse(*e.State); err != nil {
			return fmt.Errorf("edit.state is not JSON: %w", err)
		}
	}
	if e.Settings != nil {
		return checkSettings(e.Settings)
	}
	return nil
}

// checkSettings refuses what no provider takes.
func checkSettings(s *trajectory.Settings) error {
	_, isObject := structured(s.Extra).(object)
	switch {
	case s.Extra != "" && !isObject:
		return errors.New("edit.settings.extra is not a JSON object")
	case s.Temperature != nil && !(*s.Temperature >= 0):
		return errors.New("edit.settings.temperature must be 0 or more")
	case s.TopP != nil && !(*s.TopP >= 0 && *s.TopP <= 1):
		return errors.New("edit.settings.top_p must be from 0 to 1")
	case s.MaxTokens != nil && *s.MaxTokens < 1:
		return errors.New("edit.settings.max_tokens must be 1 or more")
	}
	return nil
}

// answersTool reports whether the edit says what the step's tool gives.
func (e Edit) answersTool() bool { return e.ToolResult != nil || e.ToolError != nil }

// toolAnswer is what the edit has the step's tool give.
func (e Edit) toolAnswer() trajectory.Attempt {
	if e.ToolError != nil {
		return trajectory.Attempt{Error: *e.ToolError, ErrorClass: e.ToolErrorClass}
	}
	return trajectory.Attempt{Result: *e.ToolResult}
}

// reply is the edit's model output, with an id for each call.
func (e Edit) reply() *trajectory.Message {
	reply := &trajectory.Message{Role: trajectory.RoleAssistant, Parts: slices.Clone(e.ModelOutput.Parts)}
	for i, part := range reply.Parts {
		if part.Type == trajectory.PartToolCall && part.CallID == "" {
			reply.Parts[i].CallID = fmt.Sprintf("edit%05d", i)
		}
	}
	return reply
}

// planText is the edit's plan as a prompt would quote it.
func (e Edit) planText(recorded *trajectory.Plan) string {
	if e.Plan.Text != "" && (e.Plan.Text != recorded.Text || slices.Equal(e.Plan.Steps, recorded.Steps)) {
		return e.Plan.Text
	}
	lines := make([]string, len(e.Plan.Steps))
	for i, step := range e.Plan.Steps {
		lines[i] = fmt.Sprintf("%d. %s", i+1, step)
	}
	return strings.Join(lines, "\n")
}

// critique lays the edit over a recorded verdict.
func (e Edit) critique(recorded *trajectory.Critique) *trajectory.Critique {
	verdict := *e.Critique
	if verdict.Passed == nil {
		verdict.Passed = recorded.Passed
	}
	if verdict.Feedback == "" && (verdict.Passed == nil || recorded.Passed == nil || *verdict.Passed == *recorded.Passed) {
		verdict.Feedback = recorded.Feedback
	}
	return &verdict
}
