// Package yamlfile reads the YAML files that people write by hand.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxBytes = 16 << 20

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read decodes a file into target. An unknown key is an error, and errors name the file and line.
func Read(path string, target any) error {
	file, err := os.Open(path) //nolint:gosec // The user named the file.
	if err != nil {
		return err
	}
	defer file.Close()
	return Decode(path, file, target)
}

// Decode is Read for text from elsewhere, which errors call by the given path.
func Decode(path string, source io.Reader, target any) error {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), maxBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxBytes {
		return fmt.Errorf("%s is over the limit of %d MiB", path, maxBytes>>20)
	}
	text := newlines.Replace(string(data))
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return fmt.Errorf("%s:%d: the text is not UTF-8; save the file as UTF-8", path, i+1)
		}
	}
	err = decode(text, target)
	hint := ""
	if before, _, found := strings.Cut(text, "\u00a0"); found {
		hint = fmt.Sprintf("; line %d has a no-break space, which YAML does not take for a space", strings.Count(before, "\n")+1)
	}
	// The library's own text quotes the file, which may hold a secret.
	if located, ok := errors.AsType[yaml.Error](err); ok && located.GetToken() != nil {
		return fmt.Errorf("%s:%d: %s%s", path, located.GetToken().Position.Line, located.GetMessage(), hint)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// decode refuses a second document, which the library would drop without a word.
func decode(text string, target any) error {
	file, err := parser.ParseBytes([]byte(text), 0)
	if err != nil {
		return err
	}
	decoded := false
	for _, document := range file.Docs {
		if document.Body == nil || document.Body.Type() == ast.DirectiveType {
			continue
		}
		if decoded {
			return &yaml.SyntaxError{Token: document.Body.GetToken(), Message: "a second document starts here; remove the --- before it"}
		}
		if err := yaml.NodeToValue(document.Body, target, yaml.Strict()); err != nil {
			return err
		}
		decoded = true
	}
	return nil
}
