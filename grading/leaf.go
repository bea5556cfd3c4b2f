package grading

import (
	"maps"
	"slices"
	"strconv"

	"github.com/backstep-dev/backstep/internal/canon"
)

// argumentLeaf is one scalar, or one empty list, in a call's arguments.
type argumentLeaf struct {
	// name is the nearest key, which the items of a list share.
	name  string
	path  []string
	value any
}

func (l argumentLeaf) pointer() string { return canon.Pointer(l.path...) }

// argumentLeaves returns the first leaves of a call's arguments, in a fixed order.
func argumentLeaves(c *call) []argumentLeaf {
	const mostLeaves, mostDepth = 200, 8
	var leaves []argumentLeaf
	var walk func(name string, path []string, value any)
	walk = func(name string, path []string, value any) {
		if len(leaves) >= mostLeaves || len(path) > mostDepth {
			return
		}
		if object, isObject := value.(map[string]any); isObject {
			for _, key := range slices.Sorted(maps.Keys(object)) {
				walk(key, append(path, key), object[key])
			}
		} else if list, _ := value.([]any); len(list) > 0 {
			for i, item := range list {
				walk(name, append(path, strconv.Itoa(i)), item)
			}
		} else {
			leaves = append(leaves, argumentLeaf{name, slices.Clone(path), value})
		}
	}
	if _, isObject := c.value.(map[string]any); isObject {
		walk("", nil, c.value)
	}
	return leaves
}
