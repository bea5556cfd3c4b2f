package dialect

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
)

// flat is a nested value that an emitter wrote as one attribute for each leaf.
type flat map[string]string

// under returns the attributes whose keys have a prefix, without it.
func (a attributes) under(prefix string) flat {
	var leaves flat
	for key, value := range a.All() {
		if rest, found := strings.CutPrefix(key, prefix); found && !isHidden(value) {
			if leaves == nil {
				leaves = flat{}
			}
			leaves[rest] = value.AsString()
		}
	}
	return leaves
}

// items returns the list whose keys are "{prefix}N.{leaf}". Indexes may start anywhere and skip.
func (f flat) items(prefix string) []flat {
	byIndex := map[int]flat{}
	for key, value := range f {
		rest, found := strings.CutPrefix(key, prefix)
		digits, leaf, _ := strings.Cut(rest, ".")
		if !found || digits == "" || digits[0] < '0' || digits[0] > '9' || digits[0] == '0' && digits != "0" {
			continue
		}
		if index, err := strconv.Atoi(digits); err == nil {
			if byIndex[index] == nil {
				byIndex[index] = flat{}
			}
			byIndex[index][leaf] = value
		}
	}
	var items []flat
	for _, index := range slices.Sorted(maps.Keys(byIndex)) {
		items = append(items, byIndex[index])
	}
	return items
}

// optional returns the first of the leaves that is present, or nil.
func (f flat) optional(keys ...string) *string {
	for _, key := range keys {
		if value, present := f[key]; present {
			return &value
		}
	}
	return nil
}

// chatMessage is what flattened messages are rebuilt as, for the message package to read.
type chatMessage struct {
	Role         string     `json:"role,omitempty"`
	Name         string     `json:"name,omitempty"`
	Content      any        `json:"content,omitempty"`
	Reasoning    string     `json:"reasoning,omitempty"`
	Refusal      string     `json:"refusal,omitempty"`
	ToolCalls    []chatCall `json:"tool_calls,omitempty"`
	ToolCallID   string     `json:"tool_call_id,omitempty"`
	FinishReason string     `json:"finish_reason,omitempty"`
}

type chatCall struct {
	ID        string  `json:"id,omitempty"`
	Name      string  `json:"name"`
	Arguments *string `json:"arguments,omitempty"`
}

// rebuild returns the JSON list of what build makes of each item, and nothing for no items.
func rebuild[T any](items []flat, build func(flat) T) string {
	if len(items) == 0 {
		return ""
	}
	list := make([]T, len(items))
	for i, item := range items {
		list[i] = build(item)
	}
	return canon.Marshal(list)
}

// wholeJSON returns text to embed as JSON, and nil where it is absent or was cut off.
func wholeJSON(text string) any {
	if !json.Valid([]byte(text)) {
		return nil
	}
	return json.RawMessage(text)
}
