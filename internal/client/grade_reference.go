package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
)

const maxReferenceBytes = 64 << 20

type referenceFlags struct {
	Reference         string `xor:"reference" placeholder:"FILE" help:"JSON file with one reference for every run, in place of the records' own."`
	ReferenceDefaults string `xor:"reference" placeholder:"FILE" help:"JSON file with fields, such as only_tools, to add to each record's own reference."`
	NoReference       bool   `xor:"reference" help:"Ignore the records' own references."`
}

// references decides what each run is compared with.
type references struct {
	// shared stands for every run if ignoreOwn is set.
	shared    *grading.Reference
	ignoreOwn bool
	defaults  map[string]any
}

func (f referenceFlags) load() (r references, err error) {
	r.ignoreOwn = f.NoReference || f.Reference != ""
	if f.Reference != "" {
		_, r.shared, err = readReference(f.Reference)
	} else if f.ReferenceDefaults != "" {
		r.defaults, _, err = readReference(f.ReferenceDefaults)
	}
	return r, err
}

// of returns a run's reference, or nil, given the JSON of its record's own.
func (r references) of(own string) (*grading.Reference, error) {
	if r.ignoreOwn || own == "" {
		return r.shared, nil
	}
	value, _ := canon.Parse(own) // The importer wrote it.
	reference, err := parseReference(value)
	if fields, _ := value.(map[string]any); err == nil && r.defaults != nil {
		merged := maps.Clone(r.defaults)
		for key, field := range fields {
			if field != nil {
				maps.DeleteFunc(merged, func(name string, _ any) bool { return sameField(name, key) })
				merged[key] = field
			}
		}
		reference, err = parseReference(merged)
	}
	if err != nil {
		return nil, fmt.Errorf("%w (--no-reference ignores it)", err)
	}
	return reference, nil
}

// sameField takes only_tools and onlyTools for one field, as references do.
func sameField(a, b string) bool {
	return strings.EqualFold(strings.ReplaceAll(a, "_", ""), strings.ReplaceAll(b, "_", ""))
}

// parseReference refuses an object of other programs' fields alone, which would forbid every call.
func parseReference(value any) (*grading.Reference, error) {
	fields, isObject := value.(map[string]any)
	if !isObject {
		return nil, errors.New(`a reference must be an object, such as {"tool_calls": […], "outputs": […]}`)
	}
	reference, err := grading.ParseReference([]byte(canon.Marshal(fields)))
	if err == nil && len(fields) > 0 && reflect.ValueOf(*reference).IsZero() {
		return nil, errors.New(`the reference sets nothing that Backstep reads; to expect no calls, write "tool_calls": []`)
	}
	return reference, err
}

// readReference reads a file that holds a reference, alone or under "reference".
func readReference(path string) (map[string]any, *grading.Reference, error) {
	value, err := readJSON(path)
	if err != nil {
		return nil, nil, errors.New(printable(err.Error()))
	}
	if fields, _ := value.(map[string]any); fields["reference"] != nil {
		value = fields["reference"]
	}
	reference, err := parseReference(value)
	if err != nil {
		return nil, nil, errors.New(printable(path + ": " + err.Error()))
	}
	fields, _ := value.(map[string]any)
	return fields, reference, nil
}

func readJSON(path string) (any, error) {
	file, err := os.Open(path) //nolint:gosec // The user named it.
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, withoutPath(err))
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxReferenceBytes+1))
	content := string(data)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, withoutPath(err))
	case len(content) > maxReferenceBytes:
		return nil, fmt.Errorf("%s is over the limit of %d MiB", path, maxReferenceBytes>>20)
	case !utf8.ValidString(content) || strings.Contains(content, "\x00"):
		return nil, fmt.Errorf("%s: it is not UTF-8; save the file as UTF-8", path)
	}
	value, err := canon.Parse(content)
	if err == nil {
		return value, nil
	}
	at := origin{file: path}
	if syntax, located := errors.AsType[*json.SyntaxError](err); located {
		at.line = 1 + strings.Count(content[:min(int(syntax.Offset), len(content))], "\n")
	}
	return nil, fmt.Errorf("%s: it is not JSON: %w", at, err)
}
