package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/app"
	"github.com/backstep-dev/backstep/internal/yamlfile"
)

// inSource finds the names that no value lists. A pattern's group is the name.
var inSource = []struct{ kind, files, pattern string }{
	{"route", "internal/api/routes.go", `routes\.Handle(?:Func)?\("((?:\w+ )?/api/v1/[^"]+)"`},
	{"route", "internal/app/*.go", `routes\.Handle(?:Func)?\("(/\w+|/api/v1/[^"]+)"`},
	{"route", "internal/ingest/http.go", `(?m)^\t"(/[^"]+)":`},
	{"metric", "internal/*/*.go", `Name: "(backstep_\w+)"`},
	{"python", "sdk/python/src/backstep/__init__.py", `(?m)^    "(\w+)",$`},
	{"helm", "deploy/helm/values.yaml", `(?m)^(\w+):`},
}

// names returns a line for each, with its kind first. Go names and proto fields have checkers of their own.
func names() (all []string, _ error) {
	for _, command := range commands() {
		all = append(all, "command "+command.FullPath())
		for _, flag := range flagsOf(command) {
			all = append(all, "flag "+command.FullPath()+" --"+flag.Name)
			if flag.Short != 0 {
				all = append(all, fmt.Sprintf("flag %s -%c", command.FullPath(), flag.Short))
			}
		}
	}
	for _, key := range app.ConfigKeys() {
		all = append(all, "config "+strings.Join(key.Path, ".")+": "+yamlfile.Holds(key.Type))
	}
	for _, grader := range grading.Graders() {
		for _, code := range grader.Codes {
			all = append(all, "code "+grader.Name+" "+code.Name)
		}
	}
	api, err := readOpenAPI()
	if err != nil {
		return nil, err
	}
	for route, methods := range api.Paths {
		for method := range methods {
			all = append(all, "route "+strings.ToUpper(method)+" "+route)
		}
	}
	for _, source := range inSource {
		files, _ := filepath.Glob(filepath.Join(root, source.files)) // The patterns are valid.
		for _, file := range slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, "_test.go") }) {
			text, err := os.ReadFile(file) //nolint:gosec // It is a file of the project.
			if err != nil {
				return nil, err
			}
			for _, found := range regexp.MustCompile(source.pattern).FindAllSubmatch(text, -1) {
				all = append(all, source.kind+" "+string(found[1]))
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}
