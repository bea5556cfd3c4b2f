package yamlfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

type provider struct {
	Name   string   `yaml:"name"`
	Models []string `yaml:"models"`
}

type config struct {
	Providers []provider `yaml:"providers"`
	Limit     int        `yaml:"limit"`
}

const clean = "# Models\nproviders:\n  - name: café\n    models: [\"*\", small]\n"

func read(t *testing.T, content string) (config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	var c config
	err := Read(path, &c)
	return c, err
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness) string {
		encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		return encoded
	}
	want := config{Providers: []provider{{"café", []string{"*", "small"}}}}
	for name, content := range map[string]string{
		"clean":            clean,
		"byte order mark":  "\ufeff" + clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":         utf16(unicode.LittleEndian),
		"UTF-16BE":         utf16(unicode.BigEndian),
		"no last newline":  strings.TrimSpace(clean),
		"blank lines":      "\n\n" + clean + "\n  \n\n",
		"trailing spaces":  strings.ReplaceAll(clean, "\n", "  \n"),
		"trailing tabs":    strings.ReplaceAll(clean, "\n", "\t\n"),
		"document markers": "---\n" + clean + "...\n",
		"empty documents":  "# Heading\n---\n" + clean + "---\n# The end\n",
		"directive":        "%YAML 1.2\n---\n" + clean,
		"JSON":             `{"providers": [{"name": "café", "models": ["*", "small"]}]}`,
	} {
		if got, err := read(t, content); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestAnEmptyFileSetsNothing(t *testing.T) {
	for _, content := range []string{"", "\n", "# Nothing yet\n", "providers:\n"} {
		if got, err := read(t, content); err != nil || got.Providers != nil {
			t.Errorf("%q: got %+v, %v", content, got, err)
		}
	}
}

func TestANumberMayBeInQuotes(t *testing.T) {
	if got, err := read(t, `limit: "10"`); err != nil || got.Limit != 10 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAnchorsAreFollowed(t *testing.T) {
	got, err := read(t, "providers:\n  - name: a\n    models: &small [b]\n  - name: c\n    models: *small\n  - {<<: {name: d}}\n")
	if want := (config{Providers: []provider{{"a", []string{"b"}}, {"c", []string{"b"}}, {"d", nil}}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	check := func(content, want string) {
		t.Helper()
		if _, err := read(t, content); err == nil || !strings.Contains(err.Error(), "config.yaml"+want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	check(clean+"    api_key: secret\n", `:5: unknown field "api_key"`)
	check(strings.ReplaceAll(clean+"    api_key: secret\n", "\n", "\r\n"), `:5: unknown field`)
	check(clean+"    name: secret\n", `:5: mapping key "name" already defined`)
	check("providers:\n  name: secret\n", ":2: providers must be a list")
	check("providers:\n\t- name: secret\n", ":2: found character that cannot start any token; indent with spaces")
	check("providers:\n  - name: \"secret\n", ":2: found unexpected end of stream")
	check("providers:\n  - name: a\n    models: [*]\n", ":3: ")
	check("providers:\n  - name: caf\xe9\n", ":2: the text is not UTF-8")
	check("providers:\n  - name:\u00a0a\n", ":2: providers must be a section of keys; line 2 has a no-break space")
	check("p\x00r\x00o\x00", ":1: the text is not UTF-8")
	check("limit: 010", ":1: limit starts with 0")
	check("limit: 1.5", ":1: limit must be a whole number")
	check("&a {<<: *a}", ":1: with its aliases")
	check(clean+"---\nproviders: []\n", ":6: a second document")
	check(strings.Repeat("#", maxBytes+1), " is over the limit")
	if err := Read(filepath.Join(t.TempDir(), "absent.yaml"), &config{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an absent file gives %v", err)
	}
}
