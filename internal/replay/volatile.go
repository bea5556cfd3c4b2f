package replay

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/internal/text"
)

const (
	maxVolatile     = 100
	maxPatternBytes = 1000
)

// volatile hides the parts of a request that may differ from run to run.
type volatile struct {
	names    []string
	paths    [][]string
	patterns []*regexp.Regexp
	// redact may be nil.
	redact func(string) string
}

var pointerUnescaper = strings.NewReplacer("~1", "/", "~0", "~")

func newVolatile(fields, patterns []string) (volatile, error) {
	var v volatile
	if n := len(fields) + len(patterns); n > maxVolatile {
		return v, fmt.Errorf("there are %d volatile fields and patterns, and the limit is %d", n, maxVolatile)
	}
	for _, field := range fields {
		path, isPath := strings.CutPrefix(strings.TrimSpace(field), "/")
		switch {
		case path == "":
			return v, errors.New("a volatile field is empty; give a key's name, or a path such as /messages/0/content")
		case isPath:
			tokens := strings.Split(path, "/")
			for i, token := range tokens {
				tokens[i] = pointerUnescaper.Replace(token)
			}
			v.paths = append(v.paths, tokens)
		default:
			v.names = append(v.names, path)
		}
	}
	for _, pattern := range patterns {
		if len(pattern) > maxPatternBytes {
			return v, fmt.Errorf("the volatile pattern %q is over the limit of %d bytes", text.Line(pattern, 40), maxPatternBytes)
		}
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			return v, fmt.Errorf("volatile pattern: %w", err)
		}
		v.patterns = append(v.patterns, compiled)
	}
	return v, nil
}

// hide returns a JSON value without its volatile parts. It leaves the given one as it is.
func (v volatile) hide(value any) any {
	if len(v.names)+len(v.paths)+len(v.patterns) == 0 {
		return value
	}
	return v.hideBelow(value, v.paths)
}

// hideBelow is given what remains of the paths that lead to the value.
func (v volatile) hideBelow(value any, paths [][]string) any {
	switch value := value.(type) {
	case map[string]any:
		kept := make(map[string]any, len(value))
		for key, field := range value {
			if deeper, hidden := follow(paths, key); !hidden && !slices.Contains(v.names, key) {
				kept[key] = v.hideBelow(field, deeper)
			}
		}
		return kept
	case []any:
		kept := make([]any, len(value))
		for i, item := range value {
			if deeper, hidden := follow(paths, strconv.Itoa(i)); !hidden {
				kept[i] = v.hideBelow(item, deeper)
			}
		}
		return kept
	case string:
		for _, pattern := range v.patterns {
			value = pattern.ReplaceAllLiteralString(value, "<volatile>")
		}
		return value
	}
	return value
}

func follow(paths [][]string, token string) (deeper [][]string, ends bool) {
	for _, path := range paths {
		switch {
		case path[0] != token && path[0] != "*":
		case len(path) == 1:
			return nil, true
		default:
			deeper = append(deeper, path[1:])
		}
	}
	return deeper, false
}
