package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"

	"go.yaml.in/yaml/v4"
)

// Tree parses what [Text] returned, and is nil for an empty file. Scalars keep their text and aliases are
// not expanded. It takes linear time, so the text may come from a request.
func Tree(path, text string) (*yaml.Node, error) {
	// The parser refuses this line, although it reads that version.
	text = strings.TrimPrefix(text, "%YAML 1.2")
	root, err := onlyDocument(text)
	if err != nil && surrogatePair.MatchString(text) {
		root, err = onlyDocument(surrogatePair.ReplaceAllStringFunc(text, joinSurrogates))
	}
	if at, ok := errors.AsType[*yaml.LoadError](err); ok {
		line, lines := max(at.Mark.Line, 1), strings.Split(text, "\n")
		// An open quote or bracket is noticed only later, at worst at the end of the file.
		if at.ContextMark.Line > 0 && unclosed.MatchString(at.ContextMsg) {
			line = at.ContextMark.Line
		}
		return nil, fmt.Errorf("%s:%d: %s%s%s", path, line, at.Message, syntaxHint(lines[min(line, len(lines))-1]), SpaceHint(text))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return root, nil
}

var unclosed = regexp.MustCompile(`quoted scalar|flow|simple key`)

func onlyDocument(text string) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null" {
			continue
		}
		if root != nil {
			return nil, &yaml.LoadError{Mark: yaml.Mark{Line: document.Content[0].Line}, Message: "a second document starts here; remove the --- before it"}
		}
		root = document.Content[0]
	}
}

// surrogatePair is how JSON escapes a character that YAML escapes as one \U.
var surrogatePair = regexp.MustCompile(`\\+u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`)

func joinSurrogates(escaped string) string {
	slashes := strings.IndexByte(escaped, 'u')
	if slashes%2 == 0 {
		return escaped
	}
	high, _ := strconv.ParseInt(escaped[slashes+1:slashes+5], 16, 32)
	low, _ := strconv.ParseInt(escaped[slashes+7:], 16, 32)
	return fmt.Sprintf("%sU%08X", escaped[:slashes], utf16.DecodeRune(rune(high), rune(low)))
}

var needsQuotes = regexp.MustCompile("^[ -]*\\w+: +(?:[!&*%@`\"']|\\{\\{|[^{[].*: )")

func syntaxHint(line string) string {
	switch {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return "; indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		return "; remove the Markdown fence around the YAML"
	case needsQuotes.MatchString(line):
		return "; if the value is text, put all of it in quotes, or on the next line after >-"
	}
	return ""
}
