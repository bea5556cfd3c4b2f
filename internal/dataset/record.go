package dataset

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/pyrepr"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// spellings lists what each field of a task may be called, its own name first.
var spellings = [][]string{
	{"id", "task_id", "case_id", "test_id"},
	{"input", "inputs", "question", "prompt", "query"},
	{"reference"},
	{"expected", "expected_output", "expected_outputs", "expected_answer", "outputs", "answer", "ground_truth", "ideal"},
	{"tool_calls", "expected_tool_calls", "expected_tools"},
	{"tags", "tag"},
	{"source_run_id"},
}

var wordBreaks = strings.NewReplacer(" ", "", "\u00a0", "", "_", "", "-", "")

func squash(name string) string { return wordBreaks.Replace(strings.ToLower(strings.TrimSpace(name))) }

var fieldOf = func() map[string]string {
	fields := map[string]string{}
	for _, names := range spellings {
		for _, name := range names {
			fields[squash(name)] = names[0]
		}
	}
	return fields
}()

// fieldsOf sorts a record's values into a task's fields, and names the keys that it has no use for.
func fieldsOf(record map[string]any) (fields map[string]any, ignored []string, _ error) {
	fields, keyOf := map[string]any{}, map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(record)) {
		field := fieldOf[squash(key)]
		switch earlier := keyOf[field]; {
		case record[key] == nil:
		case slices.Contains([]string{"onlytools", "allowrejected", "argumentrules", "ignoretoolcalls", "wholeoutputs"}, squash(key)):
			return nil, nil, fmt.Errorf("%q belongs inside the task's reference", key)
		case field == "":
			// Short names are too near to other words.
			if meant := text.TypoOf(strings.ToLower(key), []string{"reference", "expected", "expected_output", "tool_calls"}); meant != "" {
				return nil, nil, fmt.Errorf("%.60q is not a field of a task; did you mean %s?", key, meant)
			}
			ignored = append(ignored, key)
		case earlier != "" && (field == "expected" || squash(key) == squash(field) == (squash(earlier) == squash(field))):
			return nil, nil, fmt.Errorf("both %q and %q could be the task's %s; keep one, or rename the other", earlier, key, field)
		case earlier != "" && squash(earlier) == squash(field):
			ignored = append(ignored, key)
		default:
			if fields[field], keyOf[field] = record[key], key; earlier != "" {
				ignored = append(ignored, earlier)
			}
		}
	}
	return fields, ignored, nil
}

// FromRecord reads a task from parsed JSON, and names the keys that it has no use for.
func FromRecord(record map[string]any) (_ *pb.Task, ignored []string, _ error) {
	fields, ignored, err := fieldsOf(record)
	if err != nil {
		return nil, nil, err
	}
	if fields["input"] == nil {
		return nil, nil, errors.New(`the task has no input; give it a field or a column named "input"`)
	}
	if i := slices.IndexFunc(ignored, func(key string) bool { return squash(key) == "output" }); i >= 0 && fields["expected"] == nil && fields["reference"] == nil {
		return nil, nil, fmt.Errorf(`%q may be what an agent once said, or what it must say; rename it to "expected", or to anything else to leave it out`, ignored[i])
	}
	task := &pb.Task{Id: asText(fields["id"]), Input: asText(fields["input"]), SourceRunId: asText(fields["source_run_id"])}
	tags, err := texts("tags", fields["tags"])
	if err != nil {
		return nil, nil, err
	}
	if list, isText := fields["tags"].(string); isText && len(tags) == 1 && tags[0] == list {
		tags = strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' || r == '\n' })
	}
	task.Tags = tags
	if task.Reference, err = referenceOf(fields); err != nil {
		return nil, nil, err
	}
	return task, ignored, Complete(task)
}

func asText(value any) string {
	if written, isText := value.(string); isText || value == nil {
		return written
	}
	return canon.Marshal(value)
}

// texts reads one text or a list of them, which in a cell is JSON or as pandas writes it.
func texts(field string, value any) (list []string, _ error) {
	if written, isText := value.(string); isText && strings.HasPrefix(written, "[") && json.Unmarshal([]byte(pyrepr.OrJSON(written)), &list) == nil {
		return list, nil
	}
	items, isList := value.([]any)
	if object, isObject := value.(map[string]any); isObject && len(object) == 1 {
		items = slices.Collect(maps.Values(object))
	} else if !isList && value != nil {
		items = []any{value}
	}
	list = nil
	for _, item := range items {
		switch item.(type) {
		case map[string]any, []any, nil:
			return nil, fmt.Errorf("%s must be a text, or a list of texts", field)
		}
		list = append(list, asText(item))
	}
	return list, nil
}

// structured reads JSON that a cell holds as text.
func structured(field string, value any) (any, error) {
	written, isText := value.(string)
	if !isText {
		return value, nil
	}
	value, err := canon.Parse(written)
	if err != nil {
		return nil, fmt.Errorf(`%s is not JSON (%w); for words that the answer must hold, use "expected"`, field, err)
	}
	return value, nil
}

// referenceOf joins a reference with the shorthands for its outputs and its calls.
func referenceOf(fields map[string]any) (*pb.Reference, error) {
	given, err := structured("reference", fields["reference"])
	if err != nil {
		return nil, err
	}
	calls, err := structured("tool_calls", fields["tool_calls"])
	if err != nil {
		return nil, err
	}
	list, _ := calls.([]any)
	for i, call := range list {
		if name, isName := call.(string); isName {
			list[i] = map[string]any{"name": name}
		}
	}
	outputs, err := texts("expected", fields["expected"])
	if err != nil {
		return nil, err
	}
	outputs = slices.DeleteFunc(outputs, func(output string) bool { return strings.TrimSpace(output) == "" })
	if object, isObject := given.(map[string]any); (isObject || given == nil) && (calls != nil || len(outputs) > 0) {
		if object == nil {
			object = map[string]any{"ignore_tool_calls": calls == nil}
		}
		for key, value := range map[string]any{"tool_calls": calls, "outputs": outputs} {
			if key == "tool_calls" && calls == nil || key == "outputs" && len(outputs) == 0 {
				continue
			}
			if object[key] != nil {
				return nil, fmt.Errorf("%s is given both in the reference and beside it", key)
			}
			object[key] = value
		}
		if given = object; len(outputs) > 0 {
			object["whole_outputs"] = true
		}
	}
	reference, err := grading.ParseReference([]byte(canon.Marshal(given)))
	return wire.Reference(reference), err
}
