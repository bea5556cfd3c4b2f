package client

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// writeMessage writes a message as the REST API does.
func writeMessage(out io.Writer, message proto.Message) error {
	data, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(message)
	var indented bytes.Buffer
	if err == nil {
		err = json.Indent(&indented, data, "", "  ")
	}
	if err != nil {
		return err
	}
	return writeJSON(out, append(indented.Bytes(), '\n'))
}

func (w *watcher) report(replay *pb.Replay, describe func(*pb.Replay) string) error {
	if w.json {
		return writeMessage(w.stdout, replay)
	}
	_, err := io.WriteString(w.stdout, describe(replay))
	return err
}

func dollars(amount float64) string {
	switch {
	case amount == 0 || amount >= 1:
		return fmt.Sprintf("$%.2f", amount)
	case amount < 0.0001:
		return "under $0.0001"
	}
	return "$" + strings.TrimSuffix(strings.TrimSuffix(fmt.Sprintf("%.4f", amount), "0"), "0")
}

func percent(share float64) string { return strconv.FormatFloat(100*share, 'f', 0, 64) + "%" }

func describeRate(rate *pb.Interval) string {
	return fmt.Sprintf("%s (%s to %s)", percent(rate.GetEstimate()), percent(rate.GetLow()), percent(rate.GetHigh()))
}

func describeEstimate(estimate *pb.Estimate) string {
	cost := "at an unknown price"
	if estimate.CostUsd != nil {
		cost = dollars(estimate.GetCostUsd())
	}
	return fmt.Sprintf("%s, %s, %s tokens in and %s out, %s", count(int(estimate.GetForks()), "fork"), count(int(estimate.GetModelCalls()), "live model call"),
		humanize.Comma(estimate.GetInputTokens()), humanize.Comma(estimate.GetOutputTokens()), cost)
}

func describeLimits(limits *pb.ReplayLimits) string {
	var caps []string
	if calls := limits.GetMaxModelCalls(); calls > 0 {
		caps = append(caps, count(int(calls), "model call")+" in each fork")
	}
	if limits.GetTimeout() != nil {
		caps = append(caps, limits.GetTimeout().AsDuration().String())
	}
	if limits.GetMaxCostUsd() > 0 {
		caps = append(caps, dollars(limits.GetMaxCostUsd()))
	}
	if limits.GetMaxTotalTokens() > 0 {
		caps = append(caps, humanize.Comma(limits.GetMaxTotalTokens())+" tokens")
	}
	return strings.Join(caps, ", ")
}

// describeCheck says what a replay would do. run is nil where there are several.
func describeCheck(request *pb.CreateReplayRequest, run *pb.Run, check *pb.ReplayCheck) string {
	var out strings.Builder
	line := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&out, "%-9s %s\n", label, value)
		}
	}
	if place := position(run, check.GetStepId()); place > 0 {
		step := run.GetSteps()[place-1]
		line("Fork", fmt.Sprintf("at step %d (%s): %s", place, stepKind(step), plainLine(step.GetSummary(), summaryWidth)))
	} else if request.GetQuery() != "" {
		line("Fork", "the runs that the search finds, each at its first step")
	} else if run == nil {
		line("Fork", count(len(request.GetParentRunIds())-len(check.GetSkipped()), "run")+", each at its first step")
	}
	mode := modeWord(request.GetMode())
	if check.GetModel() != "" && check.GetProvider() != "" {
		mode += fmt.Sprintf(", asking %s at %s", plainLine(check.GetModel(), maxLabel), plainLine(check.GetProvider(), maxLabel))
	}
	line("Mode", mode)
	if check.GetEstimate() != nil && check.GetObstacle() == "" {
		line("Estimate", describeEstimate(check.GetEstimate()))
		line("Caps", describeLimits(check.GetLimits()))
	}
	for _, warning := range check.GetWarnings() {
		line("Warning", plainLine(warning.GetMessage()+" "+asFlags(warning.GetRemedy()), 2*maxSentence))
	}
	for _, skipped := range check.GetSkipped() {
		line("Left out", printable(skipped.GetRunId())+": "+plainLine(skipped.GetReason(), maxSentence))
	}
	return out.String()
}

// describeChoices says what can be edited at the step that was checked.
func describeChoices(check *pb.ReplayCheck) string {
	if len(check.GetEditable()) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString("\nWhat can be edited here:\n" + describeEditable(check))
	for i, message := range check.GetRecorded().GetMessages() {
		if i == 0 {
			out.WriteString("\nThe prompt, by the indexes that --message takes:\n")
		}
		fmt.Fprintf(&out, "%4d  %-9s  %s\n", message.GetIndex(), plainLine(message.GetRole(), maxLabel), plainLine(message.GetText(), summaryWidth))
	}
	return out.String()
}

func forkHeading(fork *pb.ForkResult) string {
	switch status, verdict := fork.GetStatus(), fork.GetVerdict(); {
	case status == pb.ReplayStatus_REPLAY_STATUS_NEEDS_INPUT:
		return "PAUSED"
	case status == pb.ReplayStatus_REPLAY_STATUS_CANCELLED:
		return "CANCELLED"
	case status != pb.ReplayStatus_REPLAY_STATUS_SUCCEEDED:
		return "STOPPED"
	case verdict == pb.Verdict_VERDICT_PASS:
		return "PASS"
	case verdict == pb.Verdict_VERDICT_FAIL:
		return "FAIL"
	}
	return "NOT JUDGED"
}

func (w *watcher) describeFork(replay *pb.Replay, fork *pb.ForkResult) string {
	line := fmt.Sprintf("%-10s", forkHeading(fork))
	if fork.GetControl() {
		line += " control"
	} else if replay.GetRequest().GetControl() {
		line += " edited "
	}
	if fork.GetRunId() != "" {
		line += " " + w.server.link(replay.GetProject(), "runs", fork.GetRunId())
	}
	if replay.GetRunId() == "" {
		line += "  from " + printable(fork.GetParentRunId())
	}
	return strings.TrimSpace(line) + "\n"
}

func explainFork(fork *pb.ForkResult) string {
	if fork.GetError() != "" {
		return "  " + plainText(asFlags(fork.GetError()), "  ") + "\n"
	}
	if fault := fork.GetFirstFault(); fault != nil && fork.GetVerdict() == pb.Verdict_VERDICT_FAIL {
		return "  " + describeFinding(fault) + "\n"
	}
	return ""
}

// describeReplay lists together the forks that ended in the same way, and explains that once.
func (w *watcher) describeReplay(replay *pb.Replay) string {
	type ending struct{ heading, explanation string }
	var endings []ending
	lines, explained := map[ending][]string{}, false
	for _, fork := range replay.GetForks() {
		end := ending{forkHeading(fork), explainFork(fork)}
		if lines[end] == nil {
			endings = append(endings, end)
		}
		lines[end] = append(lines[end], w.describeFork(replay, fork))
		explained = explained || fork.GetError() != "" && strings.Contains(replay.GetError(), fork.GetError())
	}
	var out strings.Builder
	out.WriteString("\n")
	for _, end := range endings {
		out.WriteString(strings.Join(lines[end], "") + end.explanation)
	}
	if outcome := replay.GetOutcome(); len(replay.GetForks()) > 1 && outcome != nil {
		out.WriteString("\n" + describeOutcome(outcome))
	}
	return out.String() + describeEnd(replay, explained)
}

// describeEnd says what a replay used and, unless a fork has explained that, why it ended early.
func describeEnd(replay *pb.Replay, explained bool) string {
	end := ""
	if replay.GetStatus() == pb.ReplayStatus_REPLAY_STATUS_CANCELLED {
		end = "The replay was cancelled.\n"
	} else if replay.GetStatus() == pb.ReplayStatus_REPLAY_STATUS_FAILED && !explained {
		end = "The replay failed: " + plainText(asFlags(replay.GetError()), "  ") + "\n"
	}
	if replay.GetProgress() != nil {
		end += "Used " + describeSpending(replay.GetProgress()) + ".\n"
	}
	return end
}

func describeOutcome(outcome *pb.ReplayOutcome) string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\tPASSED\tFAILED\tUNJUDGED\tPASS RATE (95%)\tMEAN COST\tMEAN TOKENS\tMEAN TIME")
	row := func(name string, group *pb.ForkGroup) {
		rate, cost, means := "no verdicts", "unknown", "-\t-\t-"
		if group.GetPassed()+group.GetFailed() > 0 {
			rate = describeRate(group.GetPassRate())
		}
		if group.GetMeanDuration() != nil {
			if group.MeanCostUsd != nil {
				cost = dollars(group.GetMeanCostUsd())
			}
			means = fmt.Sprintf("%s\t%s\t%s", cost, humanize.Comma(group.GetMeanTokens()), group.GetMeanDuration().AsDuration().Round(time.Millisecond))
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%s\t%s\n", name, group.GetPassed(), group.GetFailed(), group.GetUnjudged(), rate, means)
	}
	if outcome.GetControl() == nil {
		row("forks", outcome.GetEdited())
	} else {
		row("edited", outcome.GetEdited())
		row("control", outcome.GetControl())
	}
	_ = table.Flush()
	if outcome.GetControl() != nil {
		fmt.Fprintf(&out, "\nEffect: %s. %s\n", enumWord(outcome.GetEffect()), plainLine(outcome.GetSummary(), maxSentence))
	}
	return out.String()
}

// replayStatus gives a replay's exit status, from its forks as they finally stand.
func replayStatus(replay *pb.Replay, forks []*pb.ForkResult) int {
	ended := map[string]int{}
	for _, fork := range forks {
		ended[forkHeading(fork)]++
	}
	planned := max(len(forks), int(replay.GetProgress().GetEstimate().GetForks()))
	switch effect := replay.GetOutcome().GetEffect(); {
	case replay.GetStatus() == pb.ReplayStatus_REPLAY_STATUS_CANCELLED || ended["CANCELLED"]+ended["STOPPED"] == len(forks):
		return exitCouldNotRun
	case effect == pb.Effect_EFFECT_HELPED:
		return exitPassed
	case effect == pb.Effect_EFFECT_HURT:
		return exitFailed
	case replay.GetRequest().GetControl():
		return exitNothingJudged
	case ended["FAIL"] > 0:
		return exitFailed
	case ended["PASS"] == planned && len(replay.GetSkipped()) == 0:
		return exitPassed
	}
	return exitNothingJudged
}
