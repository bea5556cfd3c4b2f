package wire

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/replay"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

// EditOf reads a request's edit. A nil one changes nothing.
func EditOf(given *pb.Edit) (replay.Edit, error) {
	if given == nil {
		return replay.Edit{}, nil
	}
	edit := replay.Edit{
		ToolResult: given.ToolResult, ToolError: given.ToolError, ToolErrorClass: trajectory.ErrorClass(given.GetToolErrorClass()),
		ToolArguments: given.ToolArguments, SystemPrompt: given.SystemPrompt, UserMessage: given.UserMessage, Model: given.Model,
		RoutingDecision: given.RoutingDecision, ApprovalGranted: given.ApprovalGranted, State: given.State, KeepGoing: given.KeepGoing,
	}
	for _, m := range given.GetMessages() {
		edit.Messages = append(edit.Messages, replay.MessageEdit{Index: int(m.GetIndex()), Text: m.GetText(), Remove: m.GetRemove()})
	}
	if s := given.GetSettings(); s != nil {
		edit.Settings = &trajectory.Settings{
			Temperature: s.Temperature, TopP: s.TopP, MaxTokens: s.MaxTokens, Seed: s.Seed, StopSequences: s.GetStopSequences(), Extra: s.GetExtra(),
		}
	}
	if given.Tools != nil {
		tools, err := modelapi.ReadTools(given.GetTools())
		if err != nil {
			return edit, fmt.Errorf("edit.tools: %w", err)
		}
		edit.Tools = &tools
	}
	if output := given.GetModelOutput(); output != nil {
		edit.ModelOutput = &trajectory.Message{Role: trajectory.RoleAssistant}
		if output.GetText() != "" {
			edit.ModelOutput = trajectory.TextMessage(trajectory.RoleAssistant, output.GetText())
		}
		for _, call := range output.GetToolCalls() {
			part := trajectory.Part{Type: trajectory.PartToolCall, ToolName: call.GetName(), Content: cmp.Or(call.GetArguments(), "{}")}
			edit.ModelOutput.Parts = append(edit.ModelOutput.Parts, part)
		}
	}
	if plan := given.GetPlan(); plan != nil {
		edit.Plan = &trajectory.Plan{Text: plan.GetText(), Steps: plan.GetSteps()}
	}
	if critique := given.GetCritique(); critique != nil {
		edit.Critique = &trajectory.Critique{Passed: critique.Passed, Feedback: critique.GetFeedback(), Score: critique.Score}
	}
	return edit, nil
}

// Edit returns an edit as the API gives it. It shares memory with the given one.
func Edit(edit replay.Edit) *pb.Edit {
	message := &pb.Edit{
		ToolResult: edit.ToolResult, ToolArguments: edit.ToolArguments, SystemPrompt: edit.SystemPrompt, UserMessage: edit.UserMessage,
		Model: edit.Model, RoutingDecision: edit.RoutingDecision, ApprovalGranted: edit.ApprovalGranted, State: edit.State,
	}
	for _, m := range edit.Messages {
		message.Messages = append(message.Messages, &pb.MessageEdit{Index: Count(m.Index), Text: m.Text, Role: string(m.Role)})
	}
	if s := edit.Settings; s != nil {
		message.Settings = &pb.Sampling{
			Temperature: s.Temperature, TopP: s.TopP, MaxTokens: s.MaxTokens, Seed: s.Seed, StopSequences: slices.Clone(s.StopSequences), Extra: s.Extra,
		}
	}
	if edit.Tools != nil {
		message.Tools = new(toolsText(*edit.Tools))
	}
	if output := edit.ModelOutput; output != nil {
		message.ModelOutput = &pb.ModelOutput{Text: output.Text()}
		for _, call := range output.PartsOf(trajectory.PartToolCall) {
			message.ModelOutput.ToolCalls = append(message.ModelOutput.ToolCalls, &pb.RequestedCall{Name: call.ToolName, Arguments: call.Content})
		}
	}
	if plan := edit.Plan; plan != nil {
		message.Plan = &pb.Plan{Text: plan.Text, Steps: slices.Clone(plan.Steps)}
	}
	if critique := edit.Critique; critique != nil {
		message.Critique = &pb.Critique{Passed: critique.Passed, Feedback: critique.Feedback, Score: critique.Score}
	}
	return message
}

// toolsText writes definitions flat, in a form that reads back the same.
func toolsText(tools []trajectory.Tool) string {
	definitions := make([]string, len(tools))
	for i, tool := range tools {
		text := `{"name":` + canon.Marshal(tool.Name)
		if tool.Description != "" {
			text += `,"description":` + canon.Marshal(tool.Description)
		}
		if json.Valid([]byte(tool.Schema)) {
			text += `,"parameters":` + tool.Schema
		}
		for name, value := range gjson.Parse(tool.Extra).ForEach {
			text += "," + name.Raw + ":" + value.Raw
		}
		definitions[i] = text + "}"
	}
	return "[" + strings.Join(definitions, ",") + "]"
}

// OptionsOf reads a request's options, apart from its reference and the caps on a whole replay.
func OptionsOf(given *pb.ReplayOptions) replay.Options {
	options := replay.Options{
		LaterTurns: given.GetLaterTurns(), OnMiss: missActionOf(given.GetOnMiss()),
		OnApproval:     replay.ApprovalAction(word(given.GetOnApproval().String(), "APPROVAL_ACTION_")),
		VolatileFields: given.GetVolatileFields(), VolatilePatterns: given.GetVolatilePatterns(),
		AllowRealTools: given.GetAllowRealTools(), MaxModelCalls: int(given.GetLimits().GetMaxModelCalls()),
	}
	for _, policy := range given.GetToolPolicies() {
		options.Tools = append(options.Tools, replay.ToolPolicy{Name: policy.GetName(), OnMiss: missActionOf(policy.GetOnMiss()), Result: policy.GetResult()})
	}
	return options
}

func missActionOf(action pb.MissAction) replay.MissAction {
	return replay.MissAction(word(action.String(), "MISS_ACTION_"))
}

// Mode returns a replay mode as the API gives it.
func Mode(mode replay.Mode) pb.ReplayMode {
	return enum[pb.ReplayMode](pb.ReplayMode_value, "REPLAY_MODE_", mode)
}
