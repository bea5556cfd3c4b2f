// Package canon compares JSON by value: key order, spacing and the spelling of numbers do not
// count, and no number is rounded.
package canon

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// Parse decodes exactly one JSON value, with numbers as json.Number.
func Parse(text string) (any, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, errors.New("it ends too early")
		}
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more text follows the first value")
	}
	return value, nil
}

// Valid is [json.Valid]. gjson is several times as fast, but recurses without limit, so it gets only
// texts that are too short to pass the other's limit of 10,000 levels.
func Valid(text string) bool {
	if len(text) <= 20_000 {
		return gjson.Valid(text)
	}
	return json.Valid([]byte(text))
}

// ParseArguments is Parse for a tool call's arguments, where models write nothing to mean {}.
func ParseArguments(text string) (any, error) {
	if strings.TrimSpace(text) == "" {
		return map[string]any{}, nil
	}
	return Parse(text)
}

// Text returns a key that is equal for equal JSON values. Text that is not JSON is its own key.
func Text(text string) string {
	value, err := Parse(text)
	if err != nil {
		return text
	}
	return Value(value)
}

// Call returns a key that is equal for calls of one tool with equal arguments.
func Call(name string, arguments *string) string {
	switch {
	case arguments == nil:
		return name
	case strings.TrimSpace(*arguments) == "":
		return name + "\x00{}"
	}
	return name + "\x00" + Text(*arguments)
}

// Value returns the key of a value that Parse returned.
func Value(value any) string {
	return string(appendValue(nil, value))
}

func appendValue(key []byte, value any) []byte {
	switch value := value.(type) {
	case map[string]any:
		key = append(key, '{')
		for _, name := range slices.Sorted(maps.Keys(value)) {
			key = append(appendValue(key, name), ':')
			key = append(appendValue(key, value[name]), ',')
		}
		return append(key, '}')
	case []any:
		key = append(key, '[')
		for _, item := range value {
			key = append(appendValue(key, item), ',')
		}
		return append(key, ']')
	case string:
		key = append(strconv.AppendInt(append(key, '"'), int64(len(value)), 10), '"')
		return append(key, value...)
	case json.Number:
		return append(key, number(string(value))...)
	case bool:
		return strconv.AppendBool(key, value)
	}
	return append(key, "null"...)
}

// number writes a JSON number as its significant digits and a power of ten.
func number(literal string) string {
	unsigned, negative := strings.CutPrefix(strings.ToLower(literal), "-")
	mantissa, exponentText, scaled := strings.Cut(unsigned, "e")
	var exponent int64
	if scaled {
		var err error
		if exponent, err = strconv.ParseInt(exponentText, 10, 32); err != nil {
			return literal
		}
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	significant := strings.TrimRight(digits, "0")
	if significant == "" {
		return "0"
	}
	if negative {
		significant, digits = "-"+significant, "-"+digits
	}
	exponent += int64(len(digits) - len(significant) - len(fraction))
	return significant + "e" + strconv.FormatInt(exponent, 10)
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// Pointer returns the JSON Pointer made of the given keys and indexes.
func Pointer(tokens ...string) string {
	var pointer strings.Builder
	for _, token := range tokens {
		pointer.WriteString("/" + pointerEscaper.Replace(token))
	}
	return pointer.String()
}

// Marshal writes compact JSON, leaving <, > and & as they are. It is for values that cannot fail,
// such as those from Parse, and returns nothing for one that does.
func Marshal(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n")
}
