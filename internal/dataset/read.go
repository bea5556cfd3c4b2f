package dataset

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v4"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/yamlfile"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// Format is a kind of file.
type Format string

// The formats. JSON Lines also reads a JSON list.
const (
	JSONL Format = "jsonl"
	YAML  Format = "yaml"
	CSV   Format = "csv"
)

// A file may state its version beside its list of tasks, or in any task.
const versionKey, formatVersion = "backstep_dataset", 1

// FormatOf goes by a file's name, and is empty if that does not say.
func FormatOf(path string) Format {
	return map[string]Format{".jsonl": JSONL, ".ndjson": JSONL, ".json": JSONL, ".yaml": YAML, ".yml": YAML, ".csv": CSV, ".tsv": CSV}[strings.ToLower(filepath.Ext(path))]
}

// File is what a file of tasks holds.
type File struct {
	Tasks []*pb.Task
	// Ignored names the fields that are not a task's.
	Ignored []string
}

// reader gathers the tasks of one file.
type reader struct {
	path    string
	tasks   []*pb.Task
	lines   map[string]int
	ignored map[string]bool
}

// Read reads all of a file, or says at which line it cannot. With no format, it takes only JSON.
func Read(path string, source io.Reader, format Format) (File, error) {
	content, err := yamlfile.Text(path, source, MaxBytes)
	if err != nil {
		return File{}, err
	}
	r := &reader{path: path, lines: map[string]int{}, ignored: map[string]bool{}}
	switch start := strings.TrimSpace(content); {
	case start == "":
	case format == CSV:
		err = r.csv(content)
	case format == YAML:
		err = r.yaml(content)
	case format == JSONL || start[0] == '{' || start[0] == '[':
		err = r.json(content)
	default:
		err = fmt.Errorf("%s: its format is not known; end its name in .jsonl, .yaml or .csv", path)
	}
	if err == nil && len(r.tasks) == 0 {
		err = fmt.Errorf("%s holds no task", path)
	}
	return File{r.tasks, slices.Sorted(maps.Keys(r.ignored))}, err
}

func (r *reader) fault(line int, err error) error { return fmt.Errorf("%s:%d: %w", r.path, line, err) }

func (r *reader) checkVersion(line int, stated string) error {
	if err := yamlfile.CheckVersion(versionKey, stated, formatVersion); err != nil {
		return r.fault(line, err)
	}
	return nil
}

func (r *reader) add(line int, value any) error {
	record, isObject := value.(map[string]any)
	if input, isText := value.(string); isText {
		record = map[string]any{"input": input}
	} else if !isObject {
		return r.fault(line, errors.New("a task must be an object with an input"))
	}
	if stated := record[versionKey]; stated != nil && stated != "" {
		if err := r.checkVersion(line, fmt.Sprint(stated)); err != nil {
			return err
		}
	}
	delete(record, versionKey)
	task, ignored, err := FromRecord(record)
	switch earlier := r.lines[task.GetId()]; {
	case err != nil:
		return r.fault(line, err)
	case earlier > 0 && task.GetId() == IDOf(task.GetInput()):
		return r.fault(line, fmt.Errorf("line %d has the same input; remove one, or give each an id", earlier))
	case earlier > 0:
		return r.fault(line, fmt.Errorf("line %d has the id %q too", earlier, task.GetId()))
	case len(r.tasks) == MaxTasks:
		return r.fault(line, fmt.Errorf("a dataset may have at most %d tasks", MaxTasks))
	}
	for _, key := range ignored {
		r.ignored[key] = true
	}
	r.tasks, r.lines[task.GetId()] = append(r.tasks, task), line
	return nil
}

// json reads a series of values, each of which is a task, a list of them, or an object with such a list.
func (r *reader) json(content string) error {
	line, counted := 1, 0
	lineAt := func(offset int) int {
		line, counted = line+strings.Count(content[counted:offset], "\n"), offset
		return line
	}
	for decoder := json.NewDecoder(strings.NewReader(content)); ; {
		start := len(content) - len(strings.TrimLeft(content[decoder.InputOffset():], " \t\n"))
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			if syntax, located := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(content[start:]), &raw)); located && strings.HasPrefix(content[start:], "[") {
				start += int(syntax.Offset) - 1
			}
			return r.fault(lineAt(start), fmt.Errorf("it is not JSON: %w", err))
		}
		whole := gjson.ParseBytes(raw)
		if stated := whole.Get(versionKey); stated.Exists() {
			if err := r.checkVersion(lineAt(start), stated.String()); err != nil {
				return err
			}
		}
		if list := whole.Get("tasks"); whole.IsObject() && list.IsArray() && !whole.Get("input").Exists() {
			whole = list
		}
		items := []gjson.Result{whole}
		if whole.IsArray() {
			items = nil
			for _, item := range whole.ForEach {
				items = append(items, item)
			}
		}
		for _, item := range items {
			value, err := canon.Parse(item.Raw)
			if err != nil {
				return r.fault(lineAt(start+item.Index), err)
			}
			if err := r.add(lineAt(start+item.Index), value); err != nil {
				return err
			}
		}
	}
}

func (r *reader) yaml(content string) error {
	root, err := yamlfile.Tree(r.path, content)
	if root == nil {
		return err
	}
	w, items := &yamlfile.Walker{Path: r.path, MaxBytes: MaxBytes}, []*yaml.Node{root}
	for top, i := root, 0; top.Kind == yaml.MappingNode && i < len(top.Content); i += 2 {
		switch key, value := top.Content[i], top.Content[i+1]; {
		case key.Value == "tasks" && root == top:
			root = value
		case key.Value == versionKey:
			if err := r.checkVersion(key.Line, value.Value); err != nil {
				return err
			}
		}
	}
	if root.Kind == yaml.SequenceNode {
		items = root.Content
	}
	for _, item := range items {
		value, err := yamlTask(w, item)
		if err == nil {
			err = r.add(item.Line, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func yamlTask(w *yamlfile.Walker, node *yaml.Node) (any, error) {
	node, err := w.Resolve(node)
	if err != nil {
		return nil, err
	}
	if node.Kind != yaml.MappingNode {
		return yamlValue(w, node, true)
	}
	record := map[string]any{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0].Value
		if _, twice := record[key]; twice {
			return nil, w.Fault(pair[0], "%.60q comes twice; is the - before a task missing?", key)
		} else if key == "<<" {
			return nil, w.Fault(pair[0], "a task takes no <<; put the alias on each field")
		}
		field := fieldOf[squash(key)]
		if record[key], err = yamlValue(w, pair[1], field == "expected" || field == "tags"); err != nil {
			return nil, err
		}
	}
	return record, nil
}

// yamlValue keeps a scalar as it was typed, so that 007 and 1.10 stay what they are.
func yamlValue(w *yamlfile.Walker, node *yaml.Node, listOfTexts bool) (any, error) {
	node, err := w.Resolve(node)
	switch {
	case err != nil:
		return nil, err
	case node.Kind == yaml.ScalarNode && node.ShortTag() != "!!null":
		return node.Value, nil
	case node.Kind == yaml.SequenceNode && listOfTexts:
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			if items[i], err = yamlValue(w, item, false); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	written, err := w.JSON(node)
	if err != nil {
		return nil, err
	}
	return canon.Parse(written)
}
