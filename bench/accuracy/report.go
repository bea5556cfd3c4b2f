package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/grading"
)

type view func(gradedRun) grading.Report

func alone(r gradedRun) grading.Report     { return r.alone }
func exact(r gradedRun) grading.Report     { return r.exact }
func unordered(r gradedRun) grading.Report { return r.unordered }

func (v view) fails(r gradedRun) bool { return v(r).Verdict == grading.VerdictFail }

func where(runs []gradedRun, keep func(gradedRun) bool) []gradedRun {
	return slices.DeleteFunc(slices.Clone(runs), func(r gradedRun) bool { return !keep(r) })
}

func report(runs []gradedRun) string {
	var out strings.Builder
	referenced := where(runs, gradedRun.hasWholeReference)
	out.WriteString("Brackets hold 95% intervals: Wilson's for shares, and a bootstrap over tasks for F1.\n")
	verdictTable(&out, "No reference and no policy", runs, alone)
	verdictTable(&out, "With the reference", referenced, exact)
	verdictTable(&out, "With the reference, and lists in any order", referenced, unordered)
	codeTable(&out, "Each code, with no reference", runs, alone, nil)
	codeTable(&out, "Each code that the reference adds, with lists in any order", referenced, unordered, alone)

	marked := where(runs, func(r gradedRun) bool { return r.Label.FailureStep != nil })
	atMark := func(v view) string {
		return share(len(where(marked, func(r gradedRun) bool {
			fault := v(r).FirstFault
			return fault != nil && fault.MessageIndex != nil && *fault.MessageIndex == *r.Label.FailureStep
		})), len(marked))
	}
	fmt.Fprintf(&out, "\n## The first fault is the labelled step\n\n| Grading | Runs |\n| --- | --- |\n| No reference | %s |\n| With the reference | %s |\n", atMark(alone), atMark(unordered))
	return out.String()
}

func verdictTable(out *strings.Builder, title string, runs []gradedRun, v view) {
	fmt.Fprintf(out, "\n## %s\n\n| Source | Failed runs that fail | Successful runs that fail | F1 on failed runs |\n| --- | --- | --- | --- |\n", title)
	row := func(name string, runs []gradedRun) {
		t := tallyOf(runs, v.fails)
		low, high := f1Interval(runs, v.fails)
		fmt.Fprintf(out, "| %s | %s | %s | %.3f (%.2f to %.2f) |\n", name, share(t.caught, t.caught+t.missed), share(t.falseAlarms, t.falseAlarms+t.cleared), t.f1(), low, high)
	}
	for i, r := range runs {
		if i == 0 || runs[i-1].Set != r.Set {
			row(r.Set, where(runs, func(other gradedRun) bool { return other.Set == r.Set }))
		}
	}
	row("All", runs)
}

// codeTable has a row for each code and severity that fires in a view, and not in the one to leave out.
func codeTable(out *strings.Builder, title string, runs []gradedRun, v, leftOut view) {
	fmt.Fprintf(out, "\n## %s\n\n| Code | Severity | Failed runs with it | Successful runs with it |\n| --- | --- | --- | --- |\n", title)
	for _, grader := range grading.Graders() {
		for _, code := range grader.Codes {
			for _, severity := range []grading.Severity{grading.SeverityError, grading.SeverityWarning} {
				fires := func(v view) func(gradedRun) bool {
					return func(r gradedRun) bool {
						return v != nil && slices.ContainsFunc(findingsOf(v(r)), func(f grading.Finding) bool { return f.Code == code.Name && f.Severity == severity })
					}
				}
				if t := tallyOf(runs, fires(v)); t.caught+t.falseAlarms > 0 && !slices.ContainsFunc(runs, fires(leftOut)) {
					fmt.Fprintf(out, "| `%s` | %s | %s | %s |\n", code.Name, severity, share(t.caught, t.caught+t.missed), share(t.falseAlarms, t.falseAlarms+t.cleared))
				}
			}
		}
	}
}

// firings lists a code's findings on successful runs, which is where noise shows.
func firings(runs []gradedRun, code string) string {
	var out strings.Builder
	for _, r := range runs {
		graded := r.alone
		if r.hasWholeReference() {
			graded = r.unordered
		}
		for _, f := range findingsOf(graded) {
			if r.Label.Success && f.Code == code {
				fmt.Fprintf(&out, "%s %s: %s: %s\n", r.ID, f.StepID, f.Severity, f.Message)
			}
		}
	}
	return out.String()
}
