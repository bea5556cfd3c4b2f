// Docgen writes the page of finding codes from the graders' own documentation.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/backstep-dev/backstep/grading"
)

func main() {
	var page strings.Builder
	page.WriteString("<!-- Generated from the graders by `go generate ./grading`. Edit them, not this page. -->\n\n# Findings\n\n")
	page.WriteString("Only an error fails a run, and a [policy](policy.md) can change any code's severity.\n[Grading](grading.md) says how verdicts are made, and how often they are right.\n\n")
	page.WriteString("| Grader | Codes |\n| --- | --- |\n")
	for _, grader := range grading.Graders() {
		var links []string
		for _, code := range grader.Codes {
			links = append(links, fmt.Sprintf("[`%s`](#%[1]s)", code.Name))
		}
		fmt.Fprintf(&page, "| `%s` | %s |\n", grader.Name, strings.Join(links, ", "))
	}
	for _, grader := range grading.Graders() {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n", grader.Name, grader.Asks)
		for _, code := range grader.Codes {
			fmt.Fprintf(&page, "\n### %s\n\n%s\n\n- **Severity.** %s\n- **Example.** %s\n- **Remedy.** %s\n- **When it is wrong.** %s\n",
				code.Name, code.Meaning, code.Severity, code.Example, code.Remedy, code.Caveat)
		}
	}
	if err := os.WriteFile("../docs/findings.md", []byte(page.String()), 0o600); err != nil {
		log.Fatal(err)
	}
}
