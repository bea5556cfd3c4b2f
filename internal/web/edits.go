package web

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// editor is the part of a form that changes one field of an Edit.
type editor struct {
	field, title, hint string
	// write gives the field's value to the inputs, over what they started from.
	write  func(e *pb.Edit, from, to url.Values)
	inputs func(s *sheet) []input
	// read sets the field from the inputs, of which at least one was changed.
	read func(s *sheet, in []input, e *pb.Edit)
}

// editors are in the order of the form, but for a step's own, which comes first.
var editors = []editor{
	textEditor("tool_result", "Tool result", "", nil),
	toolErrorEditor,
	textEditor("tool_arguments", "Tool arguments", "", nil),
	planEditor,
	critiqueEditor,
	lineEditor("routing_decision", "Routing decision"),
	approvalEditor,
	keepGoingEditor,
	textEditor("system_prompt", "System prompt", "", nil),
	textEditor("user_message", "User message", "", nil),
	messagesEditor,
	lineEditor("model", "Model"),
	samplingEditor,
	textEditor("tools", "Tool definitions", "A JSON list, in any provider's shape.", indented),
	modelOutputEditor,
	textEditor("state", "State", "The agent's state after this step, as JSON.", indented),
}

// ownEdits lists, for each kind of step, the fields that change the step itself, the likeliest first.
var ownEdits = map[pb.StepKind][]string{
	pb.StepKind_STEP_KIND_INPUT:      {"user_message"},
	pb.StepKind_STEP_KIND_MODEL_CALL: {"system_prompt", "user_message", "model_output"},
	pb.StepKind_STEP_KIND_TOOL_CALL:  {"tool_result", "tool_arguments"},
	pb.StepKind_STEP_KIND_RETRIEVAL:  {"tool_result"},
	pb.StepKind_STEP_KIND_PLAN:       {"plan"},
	pb.StepKind_STEP_KIND_CRITIQUE:   {"critique"},
	pb.StepKind_STEP_KIND_ROUTING:    {"routing_decision"},
	pb.StepKind_STEP_KIND_APPROVAL:   {"approval_granted"},
	pb.StepKind_STEP_KIND_STOP:       {"keep_going"},
}

func editField(name string) protoreflect.FieldDescriptor {
	return (*pb.Edit)(nil).ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(name))
}

func (ed editor) setIn(e *pb.Edit) bool { return e.ProtoReflect().Has(editField(ed.field)) }

// editValues gives what the inputs hold once an edit is made to the values that they start from.
func editValues(e *pb.Edit, from url.Values) url.Values {
	values := url.Values{}
	for _, ed := range editors {
		if ed.setIn(e) {
			ed.write(e, from, values)
		}
	}
	return values
}

// readEdit returns an edit of what was changed, and of nothing else.
func (s *sheet) readEdit(offered []editor) *pb.Edit {
	edit := &pb.Edit{}
	for _, ed := range offered {
		if inputs := ed.inputs(s); anyChanged(inputs) {
			ed.read(s, inputs, edit)
		}
	}
	return edit
}

// editSummary names what a replay changed.
func editSummary(edit *pb.Edit) string {
	var changed []string
	for _, ed := range editors {
		if ed.setIn(edit) {
			changed = append(changed, strings.ToLower(ed.title))
		}
	}
	if len(changed) == 0 {
		return "Nothing edited"
	}
	return "Edited " + strings.Join(changed, ", ")
}

// changes lists the inputs in which an edit differs from the recording.
func changes(recorded, edit *pb.Edit) []input {
	s := &sheet{recorded: editValues(recorded, nil)}
	s.typed = editValues(edit, s.recorded)
	var changed []input
	for _, ed := range editors {
		if ed.setIn(edit) {
			changed = append(changed, slices.DeleteFunc(ed.inputs(s), func(in input) bool { return !in.changed() })...)
		}
	}
	return changed
}

// indented lays a JSON document out for editing, if it then still fits a form.
func indented(text string) string {
	if tree, _ := readJSON(text, maxEditable); tree != nil && !tree.cut {
		if laidOut := tree.indented("\n"); len(laidOut) <= maxEditable {
			return laidOut
		}
	}
	return text
}

func textEditor(field, title, hint string, layOut func(string) string) editor {
	return editor{
		field: field, title: title, hint: hint,
		write: func(e *pb.Edit, _, to url.Values) {
			text := e.ProtoReflect().Get(editField(field)).String()
			if layOut != nil {
				text = layOut(text)
			}
			to.Set(field, text)
		},
		inputs: func(s *sheet) []input { return []input{s.text(field, title)} },
		read: func(_ *sheet, in []input, e *pb.Edit) {
			e.ProtoReflect().Set(editField(field), protoreflect.ValueOfString(in[0].result()))
		},
	}
}

// lineEditor changes a name. Left empty, it stays as recorded.
func lineEditor(field, title string) editor {
	ed := textEditor(field, title, "", nil)
	set := ed.read
	ed.inputs = func(s *sheet) []input { return []input{s.line(field, title).ifEmpty("As recorded")} }
	ed.read = func(s *sheet, in []input, e *pb.Edit) {
		if in[0].value != "" {
			set(s, in, e)
		}
	}
	return ed
}

var toolErrorEditor = editor{
	field: "tool_error", title: "Tool error", hint: "The tool fails with this message, in place of any result.",
	write: func(e *pb.Edit, _, to url.Values) {
		to.Set("tool_error", e.GetToolError())
		to.Set("tool_error_class", e.GetToolErrorClass())
	},
	inputs: func(s *sheet) []input {
		return []input{s.text("tool_error", "Tool error"), s.input(choiceInput, "tool_error_class", "Error class",
			choice{"", "None"}, choice{"transient", "Transient"}, choice{"recoverable", "Recoverable"},
			choice{"missing_input", "Missing input"}, choice{"denied", "Denied"})}
	},
	read: func(s *sheet, in []input, e *pb.Edit) {
		if e.ToolError, e.ToolErrorClass = new(in[0].result()), in[1].result(); e.GetToolError() == "" {
			s.refuse(in[0], "a message")
		}
	},
}

var planEditor = editor{
	field: "plan", title: "Plan",
	write: func(e *pb.Edit, _, to url.Values) {
		to.Set("plan_text", e.GetPlan().GetText())
		to.Set("plan_steps", strings.Join(e.GetPlan().GetSteps(), "\n"))
		// The input holds the first value. The rest keep steps of several lines whole while it is unchanged.
		to["plan_steps"] = append(to["plan_steps"], e.GetPlan().GetSteps()...)
	},
	inputs: func(s *sheet) []input {
		return []input{s.text("plan_text", "Plan"), s.text("plan_steps", "Planned steps, one a line")}
	},
	read: func(s *sheet, in []input, e *pb.Edit) {
		e.Plan = &pb.Plan{Text: in[0].result(), Steps: in[1].lines()}
		if recorded := s.recorded["plan_steps"]; len(recorded) > 0 && !in[1].changed() {
			e.Plan.Steps = recorded[1:]
		}
	},
}

var critiqueEditor = editor{
	field: "critique", title: "Critique",
	write: func(e *pb.Edit, _, to url.Values) {
		to.Set("critique_passed", optional(e.GetCritique().Passed, yesOrNo))
		to.Set("critique_score", optional(e.GetCritique().Score, exactDecimal))
		to.Set("critique_feedback", e.GetCritique().GetFeedback())
	},
	inputs: func(s *sheet) []input {
		return []input{
			s.input(choiceInput, "critique_passed", "Verdict", choice{"yes", "Accepted"}, choice{"no", "Rejected"}),
			s.figure("critique_score", "Score"), s.text("critique_feedback", "Feedback"),
		}
	},
	read: func(s *sheet, in []input, e *pb.Edit) {
		e.Critique = &pb.Critique{Passed: in[0].yes(), Score: s.decimal(in[1]), Feedback: in[2].result()}
	},
}

var approvalEditor = editor{
	field: "approval_granted", title: "Approval",
	write: func(e *pb.Edit, _, to url.Values) { to.Set("approval_granted", yesOrNo(e.GetApprovalGranted())) },
	inputs: func(s *sheet) []input {
		return []input{s.input(choiceInput, "approval_granted", "Approval", choice{"yes", "Granted"}, choice{"no", "Denied"})}
	},
	read: func(_ *sheet, in []input, e *pb.Edit) { e.ApprovalGranted = in[0].yes() },
}

var keepGoingEditor = editor{
	field: "keep_going", title: "Stop", hint: "Calls that the agent left open are answered. If there are none, the model is sent the message.",
	write: func(e *pb.Edit, from, to url.Values) {
		// A recording has always stopped, so only an edit of one ticks the box.
		if from != nil {
			to.Set("keep_going", on)
			to.Set("keep_going_text", e.GetKeepGoing())
		}
	},
	inputs: func(s *sheet) []input {
		return []input{s.tick("keep_going", "Keep going"), s.text("keep_going_text", "Message from the user").ifEmpty("Keep going.")}
	},
	read: func(_ *sheet, in []input, e *pb.Edit) { e.KeepGoing = new(in[1].result()) },
}

// messagesEditor has two inputs for each message: its text, and whether to leave it out.
var messagesEditor = editor{
	field: "messages", title: "Messages",
	write: func(e *pb.Edit, _, to url.Values) {
		for _, m := range e.GetMessages() {
			name := item("message", int(m.GetIndex()))
			if m.GetRemove() {
				to.Set(name+".remove", on)
			} else {
				to.Set(name, m.GetText())
				to.Set(name+".role", m.GetRole())
			}
		}
	},
	inputs: func(s *sheet) []input {
		var inputs []input
		for i := range s.messageCount() {
			inputs = append(inputs, s.messageInputs(i)...)
		}
		return inputs
	},
	read: func(_ *sheet, in []input, e *pb.Edit) {
		var index int32
		for pair := range slices.Chunk(in, 2) {
			if pair[1].changed() {
				e.Messages = append(e.Messages, &pb.MessageEdit{Index: index, Remove: true})
			} else if pair[0].changed() {
				e.Messages = append(e.Messages, &pb.MessageEdit{Index: index, Text: pair[0].result()})
			}
			index++
		}
	},
}

func (s *sheet) messageCount() int {
	n := 0
	for s.recorded.Has(item("message", n)) {
		n++
	}
	return n
}

func (s *sheet) messageInputs(i int) []input {
	name, n := item("message", i), strconv.Itoa(i+1)
	return []input{s.text(name, "Message "+n).ifEmpty("No text. Its calls and media stay."), s.tick(name+".remove", "Leave message "+n+" out")}
}

// messagesFrom gives the first of the messages before an index that a form shows at once.
func (s *sheet) messagesFrom(before int) int {
	from := before
	for size := 0; from > max(before-messagesAtOnce, 0) && size < paneBudget; {
		from--
		size += len(s.messageInputs(from)[0].value)
	}
	return from
}

// modelOutputEditor has the text, then a name and arguments for each call, and for one more.
var modelOutputEditor = editor{
	field: "model_output", title: "Model output", hint: "The model's reply at this step, which it is then not asked for. Empty a call's tool to remove the call.",
	write: func(e *pb.Edit, from, to url.Values) {
		to.Set("output_text", e.GetModelOutput().GetText())
		for i := 0; from.Has(item("call", i)); i++ {
			to.Set(item("call", i), "")
		}
		for i, call := range e.GetModelOutput().GetToolCalls() {
			to.Set(item("call", i), call.GetName())
			to.Set(item("call", i)+".arguments", call.GetArguments())
		}
	},
	inputs: func(s *sheet) []input {
		inputs := []input{s.text("output_text", "Reply")}
		for i := 0; ; i++ {
			name, n := item("call", i), strconv.Itoa(i+1)
			tool := s.line(name, "Tool of call "+n)
			arguments := s.text(name+".arguments", "Arguments of call "+n).ifEmpty("{}")
			if !s.recorded.Has(name) && tool.value == "" && arguments.value == "" {
				return append(inputs, tool.ifEmpty("Name a tool to add a call"), arguments)
			}
			inputs = append(inputs, tool, arguments)
		}
	},
	read: func(s *sheet, in []input, e *pb.Edit) {
		e.ModelOutput = &pb.ModelOutput{Text: in[0].result()}
		for pair := range slices.Chunk(in[1:], 2) {
			switch tool, arguments := pair[0], pair[1]; {
			case tool.result() != "":
				if !s.recorded.Has(tool.name) && arguments.value == "" {
					arguments.value = arguments.placeholder
				}
				e.ModelOutput.ToolCalls = append(e.ModelOutput.ToolCalls, &pb.RequestedCall{Name: tool.result(), Arguments: arguments.result()})
			case !tool.changed() && arguments.changed():
				s.refuse(tool, "a name, since the call has arguments")
			}
		}
	},
}
