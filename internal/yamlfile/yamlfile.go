// Package yamlfile reads the YAML files that people write by hand.
package yamlfile

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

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
