// Package value turns an agent's values into attribute text that is valid UTF-8 and bounded.
package value

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	// Limit is the most bytes recorded of one value. A span's values together stay below the
	// 64 MiB that an OTLP request may hold.
	Limit = 8 << 20
	// leafLimit is what remains of each string in a JSON value that is over Limit.
	leafLimit  = 16 << 10
	markerRoom = 64
)

// Clip makes text valid UTF-8, since one invalid string makes protobuf refuse a whole batch,
// and shortens it to limit bytes with a marker that says so.
func Clip(text string, limit int) (clipped string, cut bool) {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= limit {
		return text, false
	}
	end := limit - markerRoom
	for !utf8.RuneStart(text[end]) {
		end--
	}
	return fmt.Sprintf("%s…[truncated %d bytes]", text[:end], len(text)-end), true
}

// Text records strings and bytes as they are, and anything else as JSON.
func Text(v any) (text string, cut bool) {
	switch v := v.(type) {
	case string:
		return Clip(v, Limit)
	case []byte:
		return Clip(string(v), Limit)
	case json.RawMessage:
		return Clip(string(v), Limit)
	}
	return JSON(v)
}

// JSON always returns valid JSON. A value over Limit keeps its shape and loses the ends of its
// long strings. One that is still too large, or cannot be marshalled, becomes a string saying why.
func JSON(v any) (text string, cut bool) {
	text, err := marshal(v)
	if err == nil && len(text) > Limit {
		cut = true
		text, err = shrink(text)
	}
	if err != nil {
		cause, _ := Clip(fmt.Sprint(err), leafLimit)
		text, _ = marshal(fmt.Sprintf("[%T not recorded: %s]", v, cause))
		return text, true
	}
	return text, cut
}

func marshal(v any) (text string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("marshalling panicked: %v", cause)
		}
	}()
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return "", err
	}
	return strings.ToValidUTF8(strings.TrimSuffix(out.String(), "\n"), "\uFFFD"), nil
}

func shrink(text string) (string, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var tree any
	if err := decoder.Decode(&tree); err != nil {
		return "", err
	}
	shrunk, err := marshal(clipLeaves(tree))
	if len(shrunk) > Limit {
		return "", fmt.Errorf("%d bytes is over the limit of %d", len(text), Limit)
	}
	return shrunk, err
}

func clipLeaves(tree any) any {
	switch node := tree.(type) {
	case string:
		tree, _ = Clip(node, leafLimit)
	case []any:
		for i, child := range node {
			node[i] = clipLeaves(child)
		}
	case map[string]any:
		for key, child := range node {
			node[key] = clipLeaves(child)
		}
	}
	return tree
}
