// Package yamlfile reads the YAML files that people write by hand.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxBytes       = 16 << 20
	secondDocument = "a second document starts here; remove the --- before it"
)

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// address matches a URL in a message, as when one was written in place of a key. A webhook's is a secret.
var address = regexp.MustCompile(`(\w+://)[^\s"]+`)

// Read decodes a file into target. An unknown key is an error, and errors name the file and line.
func Read(path string, target any) error {
	file, err := os.Open(path) //nolint:gosec // The user named the file.
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := Text(path, file, maxBytes)
	if err != nil {
		return err
	}
	err = decode(text, target)
	// The library's own text quotes the file, which may hold a secret.
	if located, ok := errors.AsType[yaml.Error](err); ok && located.GetToken() != nil {
		return fmt.Errorf("%s:%d: %s%s", path, located.GetToken().Position.Line, address.ReplaceAllString(located.GetMessage(), "$1…"), SpaceHint(text))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Text returns up to limit bytes of a file as UTF-8 with plain newlines, however it was saved.
func Text(path string, source io.Reader, limit int) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(data) > limit {
		return "", fmt.Errorf("%s is over the limit of %d MiB", path, limit>>20)
	}
	text, number := newlines.Replace(string(data)), 0
	for line := range strings.Lines(text) {
		if number++; !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", fmt.Errorf("%s:%d: the text is not UTF-8; save the file as UTF-8", path, number)
		}
	}
	return text, nil
}

// SpaceHint ends an error about a text that has a no-break space, and is empty for any other.
func SpaceHint(text string) string {
	before, _, found := strings.Cut(text, "\u00a0")
	if !found {
		return ""
	}
	return fmt.Sprintf("; line %d has a no-break space, which YAML does not take for a space", strings.Count(before, "\n")+1)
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
			return &yaml.SyntaxError{Token: document.Body.GetToken(), Message: secondDocument}
		}
		if err := yaml.NodeToValue(document.Body, target, yaml.Strict()); err != nil {
			if unknown, is := errors.AsType[*yaml.UnknownFieldError](err); is {
				unknown.Message += suggestion(document.Body, unknown.Token, target)
			}
			return err
		}
		decoded = true
	}
	return nil
}
