package align

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/fielddiff"
	"github.com/backstep-dev/backstep/trajectory"
)

// differ compares pairs in the order of their rows, and remembers what it has reported.
type differ struct {
	prompts *prompts
	// lasting holds what differed in a field at the last pair of a role.
	lasting map[lastingField]map[fielddiff.Difference]bool
	// offered holds the tools at the last pair of a role.
	offered map[key][2][]trajectory.Tool
	found   []Difference
}

type lastingField struct {
	role  key
	field string
}

func newDiffer(a, b *side) *differ {
	return &differ{prompts: newPrompts(a, b), lasting: map[lastingField]map[fielddiff.Difference]bool{}, offered: map[key][2][]trajectory.Tool{}}
}

// steps lists causes before effects: what a step was given, what it did, and what came of it.
func (d *differ) steps(a, b *node) []Difference {
	d.found = nil
	d.add("input", texts(a.Input, b.Input))
	switch {
	case a.ModelCall != nil && b.ModelCall != nil:
		d.request(a, b)
		d.reply(a, b)
	case a.ToolCall != nil && b.ToolCall != nil:
		d.add("arguments", optionalTexts(arguments(a.ToolCall), arguments(b.ToolCall)))
		d.add("outcome", texts(string(a.ToolCall.Outcome), string(b.ToolCall.Outcome)))
		d.add("result", optionalTexts(a.ToolCall.Result, b.ToolCall.Result))
	default:
		field, before := detailOf(a.Step)
		_, after := detailOf(b.Step)
		d.add(field, values(before, after))
	}
	// A tool's own output differs from its result only as emitters write it, and a fork may keep just one.
	if a.ToolCall == nil {
		d.add("output", texts(a.Output, b.Output))
	}
	if a.Error != b.Error || a.ErrorClass != b.ErrorClass || a.RetryCount != b.RetryCount {
		d.add("error", values(failure(a.Step), failure(b.Step)))
	}
	// A step without a snapshot says nothing of the state.
	if a.State != "" && b.State != "" {
		d.addLasting(a.agent, "state", fielddiff.Texts(a.State, b.State))
	}
	return d.found
}

func (d *differ) add(field string, differences []fielddiff.Difference) {
	for _, difference := range differences {
		d.found = append(d.found, Difference{field, difference})
	}
}

// addLasting adds the differences that the last pair did not have.
func (d *differ) addLasting(role key, field string, differences []fielddiff.Difference) {
	at := lastingField{role, field}
	earlier := d.lasting[at]
	if delete(d.lasting, at); len(differences) > 0 {
		d.lasting[at] = make(map[fielddiff.Difference]bool, len(differences))
	}
	for _, difference := range differences {
		if d.lasting[at][difference] = true; !earlier[difference] {
			d.found = append(d.found, Difference{field, difference})
		}
	}
}

func (d *differ) request(a, b *node) {
	x, y := a.ModelCall, b.ModelCall
	model := texts(cmp.Or(x.Model, x.ResponseModel), cmp.Or(y.Model, y.ResponseModel))
	if model == nil && x.ResponseModel != "" && y.ResponseModel != "" {
		model = texts(x.ResponseModel, y.ResponseModel)
	}
	d.addLasting(a.role, "model", model)

	var changed []fielddiff.Difference
	if !reflect.DeepEqual(&x.Settings, &y.Settings) {
		changed = fielddiff.Values(settings(x.Settings), settings(y.Settings))
	}
	d.addLasting(a.role, "settings", changed)
	d.add("prompt", d.prompts.compare(a, b))
	if last := d.offered[a.role]; !sameTools(last[0], x.Tools) || !sameTools(last[1], y.Tools) {
		d.offered[a.role] = [2][]trajectory.Tool{x.Tools, y.Tools}
		if changed = nil; !sameTools(x.Tools, y.Tools) {
			changed = fielddiff.Values(tools(x.Tools), tools(y.Tools))
		}
		d.addLasting(a.role, "tools", changed)
	}
}

// reply leaves the arguments of calls to the calls' own rows.
func (d *differ) reply(a, b *node) {
	x, y := a.ModelCall, b.ModelCall
	d.add("reasoning", texts(reasoning(x.Output), reasoning(y.Output)))
	d.add("output", texts(x.Output.Text(), y.Output.Text()))
	d.add("attachments", values(attachments(x.Output), attachments(y.Output)))
	d.add("calls", values(calledTools(a), calledTools(b)))
	// Whether a model stopped to call tools shows in its calls.
	unusual := func(reason trajectory.FinishReason) string {
		if reason == trajectory.FinishStop || reason == trajectory.FinishToolCalls {
			return ""
		}
		return string(reason)
	}
	if unusual(x.FinishReason) != unusual(y.FinishReason) {
		d.add("finish_reason", texts(string(x.FinishReason), string(y.FinishReason)))
	}
}

func values(before, after any) []fielddiff.Difference {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	return fielddiff.Values(before, after)
}

// texts takes an empty text for an absent one.
func texts(before, after string) []fielddiff.Difference {
	if before == after {
		return nil
	}
	present := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	return optionalTexts(present(before), present(after))
}

func optionalTexts(before, after *string) []fielddiff.Difference {
	switch {
	case before == nil && after == nil:
		return nil
	case before == nil:
		return []fielddiff.Difference{{After: canon.Marshal(parsed(*after))}}
	case after == nil:
		return []fielddiff.Difference{{Before: canon.Marshal(parsed(*before))}}
	}
	return fielddiff.Texts(*before, *after)
}

// parsed returns a text's JSON value if it has one, and otherwise the text.
func parsed(text string) any {
	if value, err := canon.Parse(text); err == nil {
		return value
	}
	return text
}

func arguments(call *trajectory.ToolCall) *string {
	if call.Arguments != nil && strings.TrimSpace(*call.Arguments) == "" {
		return new("{}")
	}
	return call.Arguments
}

// object makes a value like those of canon.Parse from names and values in turn. It leaves out what is empty or unknown.
func object(fields ...any) map[string]any {
	made := map[string]any{}
	for field := range slices.Chunk(fields, 2) {
		var value any
		switch given := field[1].(type) {
		case string:
			if given != "" {
				value = given
			}
		case []string:
			if len(given) > 0 {
				value = list(given, func(text string) any { return text })
			}
		case *bool:
			if given != nil {
				value = *given
			}
		case *int64:
			if given != nil {
				value = json.Number(strconv.FormatInt(*given, 10))
			}
		case *float64:
			if given != nil && (math.IsNaN(*given) || math.IsInf(*given, 0)) {
				value = fmt.Sprint(*given)
			} else if given != nil {
				value = json.Number(canon.Marshal(*given))
			}
		default:
			value = given
		}
		if value != nil {
			made[fmt.Sprint(field[0])] = value
		}
	}
	return made
}

func list[T any](items []T, convert func(T) any) []any {
	made := make([]any, len(items))
	for i, item := range items {
		made[i] = convert(item)
	}
	return made
}

// detailOf returns what a step decided or found, and the name of that field.
func detailOf(s *trajectory.Step) (field string, detail map[string]any) {
	switch {
	case s.Plan != nil:
		detail = object("text", s.Plan.Text, "steps", s.Plan.Steps)
	case s.Retrieval != nil:
		detail = object("query", s.Retrieval.Query, "documents", list(s.Retrieval.Documents, func(d trajectory.Document) any {
			return object("id", d.ID, "content", d.Content, "score", d.Score)
		}))
	case s.Critique != nil:
		detail = object("passed", s.Critique.Passed, "feedback", s.Critique.Feedback, "score", s.Critique.Score)
	case s.Routing != nil:
		detail = object("decision", s.Routing.Decision, "from", s.Routing.From, "candidates", s.Routing.Candidates, "reason", s.Routing.Reason)
	case s.Approval != nil:
		detail = object("granted", s.Approval.Granted, "by", s.Approval.By, "tool", s.Approval.Tool, "arguments", parsed(s.Approval.Arguments))
	case s.Stop != nil:
		detail = object("reason", string(s.Stop.Reason))
	}
	return string(s.Kind), detail
}

func failure(s *trajectory.Step) any {
	return object("message", s.Error, "class", string(s.ErrorClass), "retries", new(int64(s.RetryCount)))
}

func settings(s trajectory.Settings) any {
	return withExtra(object("temperature", s.Temperature, "top_p", s.TopP, "max_tokens", s.MaxTokens, "seed", s.Seed, "stop_sequences", s.StopSequences), s.Extra)
}

// withExtra adds a provider's own fields, but not the notes on how they were spelled.
func withExtra(fields map[string]any, extra string) any {
	further, _ := parsed(extra).(map[string]any)
	for name, value := range further {
		if fields[name] == nil && !strings.HasPrefix(name, "$") {
			fields[name] = value
		}
	}
	return fields
}

func sameTools(a, b []trajectory.Tool) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}

func tools(offered []trajectory.Tool) any {
	byName := map[string]any{}
	for _, tool := range offered {
		byName[tool.Name] = withExtra(object("description", tool.Description, "schema", parsed(tool.Schema)), tool.Extra)
	}
	return byName
}

func calledTools(turn *node) any {
	names := make([]string, len(turn.calls))
	for i, call := range turn.calls {
		names[i] = call.ToolCall.Name
	}
	slices.Sort(names)
	return list(names, func(name string) any { return name })
}

func reasoning(m *trajectory.Message) string {
	var all []string
	for _, part := range m.PartsOf(trajectory.PartReasoning) {
		all = append(all, part.Content)
	}
	return strings.Join(all, "\n")
}

func attachments(m *trajectory.Message) any {
	return list(slices.Concat(m.PartsOf(trajectory.PartMedia), m.PartsOf(trajectory.PartOther)), partValue)
}
