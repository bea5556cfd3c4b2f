// Package yamlfile reads the YAML files that people write by hand.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/goccy/go-yaml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxBytes = 16 << 20

// Read decodes a file into target. An unknown key is an error, and errors name the file and line.
func Read(path string, target any) error {
	file, err := os.Open(path) //nolint:gosec // The user named the file.
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxBytes {
		return fmt.Errorf("%s is over the limit of %d MiB", path, maxBytes>>20)
	}
	err = yaml.UnmarshalWithOptions([]byte(strings.ReplaceAll(string(data), "\r\n", "\n")), target, yaml.Strict())
	// The library's own text quotes the file, which may hold a secret.
	if located, ok := errors.AsType[yaml.Error](err); ok && located.GetToken() != nil {
		return fmt.Errorf("%s:%d: %s", path, located.GetToken().Position.Line, located.GetMessage())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
