package expr

import (
	"cmp"
	"strings"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/backstep-dev/backstep/trajectory"
)

const objectTraits = traits.IndexerType | traits.FieldTesterType

var (
	runType   = types.NewObjectType("Run", objectTraits)
	stepType  = types.NewObjectType("Step", objectTraits)
	callType  = types.NewObjectType("Call", objectTraits)
	modelType = types.NewObjectType("Model", objectTraits)
)

type field struct {
	kind *cel.Type
	// read returns nil for what the trace does not hold.
	read func(*node) ref.Val
}

// fields is all that a rule can read, by the name of the type. docs/policy.md describes it.
var fields = map[string]map[string]field{
	"Call": {
		"name":        textField(func(n *node) string { return n.step.ToolCall.Name }),
		"outcome":     textField(func(n *node) string { return string(n.step.ToolCall.Outcome) }),
		"args_text":   optionalText(func(n *node) *string { return n.step.ToolCall.Arguments }),
		"result_text": optionalText(func(n *node) *string { return n.step.ToolCall.Result }),
		"args":        {cel.DynType, (*node).arguments},
		"result": {cel.DynType, func(n *node) ref.Val {
			return n.once("result", func() ref.Val {
				if result := n.step.ToolCall.Result; result != nil {
					return cmp.Or(parse(*result), ref.Val(types.String(*result)))
				}
				return nil
			})
		}},
		"step": {stepType, func(n *node) ref.Val { return &object{stepType, n} }},
	},
	"Model": {
		"name":          knownText(func(n *node) string { return cmp.Or(n.step.ModelCall.Model, n.step.ModelCall.ResponseModel) }),
		"provider":      knownText(func(n *node) string { return n.step.ModelCall.Provider }),
		"finish_reason": knownText(func(n *node) string { return string(n.step.ModelCall.FinishReason) }),
		"text":          {cel.StringType, (*node).reply},
		"input_tokens":  count(func(n *node) *int64 { return n.step.ModelCall.Usage.Input }),
		"output_tokens": count(func(n *node) *int64 { return n.step.ModelCall.Usage.Output }),
		"cost_usd":      amount(func(n *node) *float64 { return n.step.ModelCall.CostUSD }),
		"temperature":   amount(func(n *node) *float64 { return n.step.ModelCall.Settings.Temperature }),
	},
	"Step": {
		"id":          textField(func(n *node) string { return n.step.ID }),
		"kind":        textField(func(n *node) string { return string(n.step.Kind) }),
		"name":        textField(func(n *node) string { return n.step.Name }),
		"agent":       textField(func(n *node) string { return AgentOf(n.run.run, n.step) }),
		"error":       textField(func(n *node) string { return n.step.Error }),
		"error_class": textField(func(n *node) string { return string(n.step.ErrorClass) }),
		"retry_count": count(func(n *node) *int64 { return new(int64(n.step.RetryCount)) }),
		"duration":    span(func(n *node) (start, end time.Time) { return n.step.Start, n.step.End }),
		"state":       {cel.DynType, func(n *node) ref.Val { return n.once("state", func() ref.Val { return parse(n.step.State) }) }},
		"input":       optionalText(stepInput),
		"output":      {cel.StringType, stepOutput},
	},
	"Run": {
		"id":              textField(func(n *node) string { return n.run.run.ID }),
		"agent":           textField(func(n *node) string { return n.run.run.Agent }),
		"service":         textField(func(n *node) string { return n.run.run.Service }),
		"release":         textField(func(n *node) string { return n.run.run.Release }),
		"environment":     textField(func(n *node) string { return n.run.run.Environment }),
		"user_id":         textField(func(n *node) string { return n.run.run.UserID }),
		"conversation_id": textField(func(n *node) string { return n.run.run.ConversationID }),
		"experiment":      textField(func(n *node) string { return n.run.run.Experiment }),
		"task_id":         textField(func(n *node) string { return n.run.run.TaskID }),
		"input":           knownText(func(n *node) string { return n.run.run.Input }),
		"answer":          optionalText(func(n *node) *string { return n.run.answer }),
		"answer_json": {cel.DynType, func(n *node) ref.Val {
			return n.once("answer", func() ref.Val { return parse(n.run.run.FinalAnswer) })
		}},
		"stop_reason":   knownText(func(n *node) string { return string(cmp.Or(n.run.run.Stop(), &trajectory.Stop{}).Reason) }),
		"model_calls":   count(func(n *node) *int64 { return new(int64(n.run.totals.ModelCalls)) }),
		"tool_calls":    count(func(n *node) *int64 { return new(int64(n.run.totals.ToolCalls)) }),
		"input_tokens":  count(func(n *node) *int64 { return n.run.totals.Usage.Input }),
		"output_tokens": count(func(n *node) *int64 { return n.run.totals.Usage.Output }),
		"cost_usd":      amount(func(n *node) *float64 { return n.run.totals.CostUSD }),
		"duration":      span(func(n *node) (start, end time.Time) { return n.run.run.Start, n.run.run.End }),
		"steps":         {cel.ListType(stepType), func(n *node) ref.Val { return n.run.steps }},
		"calls":         {cel.ListType(callType), func(n *node) ref.Val { return n.run.calls }},
	},
}

func stepInput(n *node) *string {
	switch s := n.step; {
	case s.ToolCall != nil:
		return s.ToolCall.Arguments
	case s.Retrieval != nil:
		return &s.Retrieval.Query
	default:
		return &s.Input
	}
}

func stepOutput(n *node) ref.Val {
	switch s := n.step; {
	case s.ModelCall != nil:
		return n.reply()
	case s.ToolCall != nil && s.ToolCall.Result == nil:
		return nil
	case s.ToolCall != nil:
		return types.String(*s.ToolCall.Result)
	case s.Plan != nil:
		return n.once("plan", func() ref.Val { return types.String(cmp.Or(s.Plan.Text, strings.Join(s.Plan.Steps, "\n"))) })
	case s.Critique != nil:
		return types.String(s.Critique.Feedback)
	case s.Routing != nil:
		return types.String(s.Routing.Decision)
	default:
		return types.String(s.Output)
	}
}

func optional[T any](kind *cel.Type, read func(*node) *T) field {
	return field{kind, func(n *node) ref.Val {
		if value := read(n); value != nil {
			return types.DefaultTypeAdapter.NativeToValue(*value)
		}
		return nil
	}}
}

func optionalText(read func(*node) *string) field { return optional(cel.StringType, read) }
func count(read func(*node) *int64) field         { return optional(cel.IntType, read) }
func amount(read func(*node) *float64) field      { return optional(cel.DoubleType, read) }

func textField(read func(*node) string) field {
	return field{cel.StringType, func(n *node) ref.Val { return types.String(read(n)) }}
}

// knownText is text that is empty only where the trace does not say.
func knownText(read func(*node) string) field {
	return optionalText(func(n *node) *string {
		if value := read(n); value != "" {
			return &value
		}
		return nil
	})
}

func span(read func(*node) (start, end time.Time)) field {
	return optional(cel.DurationType, func(n *node) *time.Duration {
		if start, end := read(n); !start.IsZero() && !end.IsZero() {
			return new(end.Sub(start))
		}
		return nil
	})
}
