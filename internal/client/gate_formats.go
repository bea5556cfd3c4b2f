package client

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/experiment"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// maxMarkdownBytes keeps a report within what GitHub takes as a comment.
const maxMarkdownBytes = 60_000

// code quotes one line for Markdown, in which it can then be no link, mention, image or tag.
func code(line string) string {
	fence := "`"
	for strings.Contains(line, fence) {
		fence += "`"
	}
	if len(fence) > 1 {
		line = " " + line + " "
	}
	return fence + line + fence
}

func (r gateReport) markdown(out io.Writer) error {
	var b strings.Builder
	marks := map[pb.Verdict]string{pb.Verdict_VERDICT_PASS: "✅", pb.Verdict_VERDICT_FAIL: "❌", pb.Verdict_VERDICT_NOT_ENOUGH_DATA: "❔"}
	fmt.Fprintf(&b, "## %s Backstep: %s\n\nExperiment %s\n\n", marks[r.GetVerdict()], strings.ToLower(gateWord(r.GetVerdict())), code(plainLine(r.GetExperiment().GetName(), maxLabel)))
	for _, check := range r.GetChecks() {
		message := plainLine(check.GetMessage(), 4*maxSentence)
		if check.GetName() == "forbidden_codes" {
			message = code(message) // It names tasks.
		}
		fmt.Fprintf(&b, "- %s **%s:** %s\n", marks[check.GetVerdict()], strings.ReplaceAll(check.GetName(), "_", " "), strings.ReplaceAll(message, "$", `\$`))
	}
	b.WriteString("\n| | |\n| --- | --- |\n")
	for _, f := range r.facts() {
		fmt.Fprintf(&b, "| %s | %s |\n", f.label, strings.ReplaceAll(f.say(code), "|", `\|`))
	}
	tasks := r.troubled()
	if len(tasks) > 0 {
		b.WriteString("\n### Tasks that did not always pass\n\n")
	}
	for i, task := range tasks {
		entry := fmt.Sprintf("- %s passed %d of %d\n", code(plainLine(task.GetId(), maxLabel)), task.GetPassed(), task.GetTrialCount())
		for _, s := range r.setbacks(task) {
			if entry += "  - " + code(s.which()+": "+s.why); s.link != "" {
				entry += " [Run](<" + s.link + ">)"
			}
			entry += "\n"
		}
		if b.Len()+len(entry) > maxMarkdownBytes {
			fmt.Fprintf(&b, "\nAnd %s, which the JSON and JUnit reports list.\n", count(len(tasks)-i, "more task"))
			break
		}
		b.WriteString(entry)
	}
	_, err := io.WriteString(out, b.String())
	return err
}

// junit has a suite for the gate's checks, and one with a case for each task.
func (r gateReport) junit(out io.Writer) error {
	name := plainLine(r.GetExperiment().GetName(), maxLabel)
	checks, tasks := junitSuite{Name: name + " gate"}, junitSuite{Name: name + " tasks"}
	for _, check := range r.GetChecks() {
		c, problem := junitCase{Name: check.GetName(), ClassName: "backstep.gate"}, &junitProblem{Message: plainLine(check.GetMessage(), 4*maxSentence)}
		switch check.GetVerdict() {
		case pb.Verdict_VERDICT_PASS:
			c.Output = problem.Message
		case pb.Verdict_VERDICT_FAIL:
			c.Failure = problem
		default:
			c.Skipped = problem
		}
		checks.add(c)
	}
	for _, task := range r.GetExperiment().GetTasks() {
		c, lines := junitCase{Name: plainLine(task.GetId(), maxLabel), ClassName: "backstep.tasks"}, r.explain(task)
		problem := &junitProblem{Message: fmt.Sprintf("Passed %d of %d. %s", task.GetPassed(), task.GetTrialCount(), append(lines, "")[0]), Text: strings.Join(lines, "\n")}
		switch failed := slices.IndexFunc(task.GetTrials(), func(trial *pb.Trial) bool { return trial.GetOutcome() == experiment.Failed }); {
		case failed >= 0:
			c.Failure, problem.Type = problem, plainLine(task.GetTrials()[failed].GetFault().GetCode(), maxLabel)
		case len(lines) > 0:
			c.Error = problem
		case int(task.GetTrialCount()) < len(task.GetTrials()):
			c.Skipped = &junitProblem{Message: "Some trials have not ended."}
		}
		tasks.add(c)
	}
	return writeJUnit(out, checks, tasks)
}

// baseline writes a line for each task, so that a diff shows which changed.
func (r gateReport) baseline(out io.Writer) error {
	if s := r.GetExperiment().GetSummary(); s.GetPending() > 0 || s.GetPassed()+s.GetFailed() == 0 {
		return errors.New("no baseline was saved, since trials are pending or none was graded")
	}
	var lines []string
	for _, task := range experiment.Baseline(r.GetExperiment()).GetTasks() {
		lines = append(lines, canon.Marshal(struct {
			ID     string           `json:"id"`
			Digest string           `json:"digest,omitempty"`
			Passed int32            `json:"passed"`
			Trials int32            `json:"trial_count"`
			Codes  map[string]int32 `json:"codes,omitempty"`
		}{task.GetId(), task.GetDigest(), task.GetPassed(), task.GetTrialCount(), task.GetCodes()}))
	}
	return writeJSON(out, fmt.Appendf(nil, "{%q: %d, \"tasks\": [\n  %s\n]}\n", baselineKey, baselineVersion, strings.Join(lines, ",\n  ")))
}
