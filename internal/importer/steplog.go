package importer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// stepReaders fill a step from its content. Each returns the part of the content that the step does not hold.
var stepReaders = map[string]func(step *trajectory.Step, content any) any{
	"plan":      readPlan,
	"tool_call": readToolCall,
	"execute":   readExecution,
	"critique":  readCritique,
	"judge":     readCritique,
	"routing":   readRouting,
	"final":     readFinal,
}

func stepKind(step object) string {
	kind, _ := step["kind"].(string)
	return keyword(kind)
}

func isKnownStep(o object) bool { return stepReaders[stepKind(o)] != nil }

func (r *reader) stepLog(at place, record object) error {
	l := newLoggedRun(record)
	steps := listOf(record.take(stepsKey))
	if len(steps) == 0 {
		return errors.New("steps is empty or is not a list")
	}
	run := &trajectory.Run{Finished: true, Input: textOf(record.take("task"))}
	for i, item := range steps {
		fields := objectOf(item)
		kind := stepKind(fields)
		if kind == "" {
			return fmt.Errorf("steps[%d] has no kind", i)
		}
		step := &trajectory.Step{ID: strconv.Itoa(i), Name: kind}
		run.Steps = append(run.Steps, step)
		read := stepReaders[kind]
		if read == nil {
			// A step with no kind is written as a span that is no step.
			r.note(at, "the kind %q is not one that Backstep knows, so it shows among the spans and is not graded", text.Line(kind, 40))
			l.kept[step] = fields
			continue
		}
		delete(fields, "kind")
		content, nested := fields["content"]
		if delete(fields, "content"); !nested && len(fields) > 0 {
			content, fields = map[string]any(fields), object{}
		}
		if rest := read(step, content); objectOf(rest) == nil || len(objectOf(rest)) > 0 {
			fields["content"] = rest
		}
		l.kept[step] = fields
		if call := step.ToolCall; call != nil {
			if call.Name = cmp.Or(call.Name, fields.text("tool")); call.Name == "" && kind == "tool_call" {
				return fmt.Errorf("steps[%d] is a tool_call that names no tool", i)
			}
			call.Name = cmp.Or(call.Name, kind)
			step.Name = call.Name
		}
		if step.Stop != nil {
			run.FinalAnswer = step.Output
		}
	}
	if run.FinalAnswer == "" {
		run.FinalAnswer = record.text("final_answer")
	}
	return r.emitRun(at, l, run, "step log")
}

func readPlan(step *trajectory.Step, content any) any { //nolint:unparam // Every kind's reader returns what it left unread.
	step.Kind, step.Plan = trajectory.KindPlan, &trajectory.Plan{}
	list, fields := listOf(content), objectOf(content)
	if fields.list("steps") != nil {
		list = listOf(fields.take("steps"))
	}
	for _, item := range list {
		step.Plan.Steps = append(step.Plan.Steps, textOf(item))
	}
	if fields != nil {
		step.Plan.Text = fieldLines(fields)
	} else if list == nil {
		step.Plan.Text = textOf(content)
	}
	return nil
}

// fieldLines writes free fields for reading, one on each line.
func fieldLines(fields object) string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if fields[key] != nil {
			lines = append(lines, key+": "+textOf(fields[key]))
		}
	}
	return strings.Join(lines, "\n")
}

func readToolCall(step *trajectory.Step, content any) any {
	fields := objectOf(content)
	call := &trajectory.ToolCall{Name: strings.TrimSpace(textOf(fields.take("tool", "name")))}
	step.Kind, step.ToolCall = trajectory.KindToolCall, call
	if arguments := fields.take("arguments", "args"); arguments != nil {
		call.Arguments = new(textOf(arguments))
	}
	if failure, isText := fields["error"].(string); isText {
		step.Error = failure
	}
	switch result, logged := fields["result"]; {
	case result != nil:
		call.Result = new(textOf(result))
	case logged:
		call.Result = new("null")
	case step.Error == "":
		call.Outcome = trajectory.OutcomeUnknown
	}
	delete(fields, "result")
	return content
}

func readExecution(step *trajectory.Step, content any) any { //nolint:unparam // Every kind's reader returns what it left unread.
	step.Kind, step.ToolCall = trajectory.KindToolCall, &trajectory.ToolCall{Outcome: trajectory.OutcomeUnknown}
	if content != nil {
		step.ToolCall = &trajectory.ToolCall{Result: new(textOf(content))}
	}
	return nil
}

func readCritique(step *trajectory.Step, content any) any {
	critique, fields := &trajectory.Critique{}, objectOf(content)
	step.Kind, step.Critique = trajectory.KindCritique, critique
	if fields == nil {
		if critique.Score = floatOf(content); critique.Score == nil {
			critique.Feedback = textOf(content)
		}
		return nil
	}
	if critique.Passed = boolOf(fields.get("passed")); critique.Passed != nil {
		delete(fields, "passed")
	}
	critique.Feedback = textOf(fields.take("feedback", "reasoning", "rationale"))
	// Several scores are not averaged, since their scales are unknown.
	critique.Score = floatOf(fields.get("score", "overall", "overall_score"))
	step.Output = fieldLines(fields)
	return content
}

func readRouting(step *trajectory.Step, content any) any {
	fields := objectOf(content)
	step.Kind = trajectory.KindRouting
	if fields == nil {
		step.Routing = &trajectory.Routing{Decision: textOf(content)}
		return nil
	}
	step.Routing = &trajectory.Routing{Decision: textOf(fields.take("decision")), Reason: textOf(fields.take("reason"))}
	step.Output = fieldLines(fields)
	return content
}

func readFinal(step *trajectory.Step, content any) any {
	fields := objectOf(content)
	status := keyword(fields.get("status"))
	if fields != nil {
		step.Output = textOf(fields.take("answer", "final_answer", "output", "result"))
	} else if reason, failed := stopReason(keyword(content)); !strings.Contains(keyword(content), " ") && (failed || reason == trajectory.StopCompleted) {
		status = keyword(content)
	} else {
		step.Output = textOf(content)
	}
	reason, failed := stopReason(status)
	step.Kind, step.Stop = trajectory.KindStop, &trajectory.Stop{Reason: reason}
	if failed {
		step.Error = status
	}
	return content
}

// stopReason maps a status to the nearest reason. One that has none is kept as it is.
func stopReason(status string) (reason trajectory.StopReason, failed bool) {
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(status, word) })
	}
	switch {
	case slices.Contains([]string{"success", "succeeded", "ok", "done"}, status):
		return trajectory.StopCompleted, false
	case !strings.HasPrefix(status, "fail") && !strings.HasPrefix(status, "error"):
		return trajectory.StopReason(status), false
	case mentions("max_steps", "max_turns", "retries", "attempts", "iterations"):
		return trajectory.StopMaxSteps, true
	case mentions("timeout", "timed_out"):
		return trajectory.StopTimeout, true
	case mentions("budget"):
		return trajectory.StopBudget, true
	}
	return trajectory.StopError, true
}
