// Accuracy measures the graders against runs whose outcomes are known, and prints Markdown tables.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/backstep-dev/backstep/internal/labelled"
)

func main() {
	dir := flag.String("data", "../../shared/labelled", "folder of labelled runs, as *.jsonl.gz")
	code := flag.String("show", "", "list this code's findings on successful runs, instead of the tables")
	flag.Parse()
	runs, err := labelled.Read(*dir)
	var graded []gradedRun
	if err == nil {
		graded, err = gradeAll(runs)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "accuracy:", err)
		os.Exit(2)
	}
	if *code != "" {
		fmt.Print(firings(graded, *code))
		return
	}
	fmt.Print(report(graded))
}
