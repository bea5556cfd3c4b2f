package web

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// head returns at most the first n bytes of s, ending between characters.
func head(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for n > 0 && !utf8.RuneStart(s[n]) {
		n--
	}
	return s[:n]
}

// clip is head with an ellipsis where something was cut.
func clip(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return head(s, n) + "…"
}

// label bounds a name that a trace supplied.
func label(s string) string { return clip(s, 120) }

func first[T any](items []T, n int) []T { return items[:min(len(items), n)] }

func number[N int | int32 | int64](n N) string { return humanize.Comma(int64(n)) }

func count[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

func byteSize[N int | int64](n N) string { return humanize.Bytes(uint64(max(n, 0))) }

func decimal(f float64) string { return strconv.FormatFloat(f, 'g', 4, 64) }

func hundredths(f float64) string { return strconv.FormatFloat(f, 'f', 2, 64) }

// tenths is for a mean of counts.
func tenths(f float64) string { return humanize.CommafWithDigits(math.Round(10*f)/10, 1) }

func dollars(usd *float64) string {
	switch {
	case usd == nil:
		return ""
	case *usd == 0 || *usd >= 0.1:
		return fmt.Sprintf("$%.2f", *usd)
	case *usd < 0.0001:
		return "<$0.0001"
	default:
		return fmt.Sprintf("$%.4f", *usd)
	}
}

func duration(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return "<1 ms"
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < time.Hour:
		return fmt.Sprintf("%d min %d s", d/time.Minute, d%time.Minute/time.Second)
	default:
		return fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute)
	}
}

func protoDuration(d *durationpb.Duration) string {
	if d == nil {
		return ""
	}
	return duration(d.AsDuration())
}

// percent never rounds a share to none or all.
func percent(share float64) string {
	switch {
	case share > 1e-9 && share < 0.005:
		return "<1%"
	case share >= 0.995 && share < 1-1e-9:
		return ">99%"
	default:
		return fmt.Sprintf("%.0f%%", math.Round(100*max(share, 0)))
	}
}

// extent is a share as a length in a drawing.
func extent(share float64) string { return fmt.Sprintf("%.1f%%", 100*max(share, 0)) }

// points is a difference of two shares, in percentage points.
func points(difference float64) string {
	if whole := int(math.Round(100 * difference)); whole != 0 {
		return strings.Replace(fmt.Sprintf("%+d", whole), "-", "−", 1)
	}
	return "0"
}

// timed is a run, a step or a span.
type timed interface {
	GetStartTime() *timestamppb.Timestamp
	GetEndTime() *timestamppb.Timestamp
}

// length is zero when either end is unknown.
func length(t timed) time.Duration {
	if t.GetStartTime() == nil || t.GetEndTime() == nil {
		return 0
	}
	return max(t.GetEndTime().AsTime().Sub(t.GetStartTime().AsTime()), 0)
}

// elapsed is empty for an instant, and when the length is unknown.
func elapsed(t timed) string {
	if length(t) == 0 {
		return ""
	}
	return duration(length(t))
}

func age(t time.Time) string {
	switch d := time.Since(t); {
	case d < -time.Minute || d >= 30*24*time.Hour:
		return t.Format("2 Jan 2006")
	case d < time.Minute:
		return "just now"
	case d < time.Hour:
		return fmt.Sprintf("%d min ago", d/time.Minute)
	case d < 24*time.Hour:
		return fmt.Sprintf("%d h ago", d/time.Hour)
	default:
		return fmt.Sprintf("%d d ago", d/(24*time.Hour))
	}
}

// words turns an identifier such as needs_input into "Needs input".
func words(identifier string) string {
	r, size := utf8.DecodeRuneInString(identifier)
	if size == 0 {
		return ""
	}
	return string(unicode.ToUpper(r)) + strings.ReplaceAll(label(identifier)[size:], "_", " ")
}

// sentenceClass capitalises a message, unless it starts with a name or a quotation.
func sentenceClass(message string) string {
	if word, _, _ := strings.Cut(message, " "); strings.TrimFunc(word, unicode.IsLetter) != "" {
		return ""
	}
	return "sentence"
}

// slug names an enum value in classes, icons and addresses: STEP_KIND_TOOL_CALL is tool_call.
func slug(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

func kindSlug(k pb.StepKind) string     { return slug(k, "STEP_KIND_") }
func verdictSlug(v pb.Verdict) string   { return slug(v, "VERDICT_") }
func severitySlug(s pb.Severity) string { return slug(s, "SEVERITY_") }
func originSlug(o pb.Origin) string     { return slug(o, "ORIGIN_") }

func modeSlug(m pb.ReplayMode) string {
	return slug(cmp.Or(m, pb.ReplayMode_REPLAY_MODE_LOOP), "REPLAY_MODE_")
}

func verdictWords(v pb.Verdict) string {
	switch v {
	case pb.Verdict_VERDICT_UNSPECIFIED:
		return "Not graded"
	case pb.Verdict_VERDICT_ERROR:
		return "Grader error"
	default:
		return words(verdictSlug(v))
	}
}

func verdictIcon(v pb.Verdict) string {
	switch v {
	case pb.Verdict_VERDICT_PASS:
		return "check"
	case pb.Verdict_VERDICT_FAIL:
		return "cross"
	case pb.Verdict_VERDICT_ERROR:
		return "warning"
	default:
		return "dash"
	}
}

// totalTokens is empty when the trace gave no usage.
func totalTokens(run *pb.Run) string {
	if run.InputTokens == nil && run.OutputTokens == nil {
		return ""
	}
	return number(run.GetInputTokens() + run.GetOutputTokens())
}

// fact is a named figure or setting. One with no value is not shown.
type fact struct{ name, value string }

const (
	maxFact = 400
	// unknown is the value of a figure whose absence could be taken for zero.
	unknown = "unknown"
)

// countedWords lists the counts that are not empty, as in "2 added, 1 removed".
func countedWords(counts ...fact) string {
	var parts []string
	for _, f := range counts {
		if f.value != "" {
			parts = append(parts, f.value+" "+f.name)
		}
	}
	return strings.Join(parts, ", ")
}

func orUnknown(value string) string { return cmp.Or(value, unknown) }

// usageFacts lists the usage of a run or of a model call.
func usageFacts(input, cacheRead, cacheWrite, output, reasoning *int64, usd *float64) []fact {
	return []fact{
		{"Tokens in", orUnknown(optional(input, number))},
		{"Cache read", optional(cacheRead, number)},
		{"Cache write", optional(cacheWrite, number)},
		{"Tokens out", orUnknown(optional(output, number))},
		{"Reasoning", optional(reasoning, number)},
		{"Cost", orUnknown(dollars(usd))},
	}
}

// clock gives the time of day, or "" when it is unknown.
func clock(t *timestamppb.Timestamp) string {
	if t.GetSeconds() == 0 {
		return ""
	}
	return t.AsTime().Format("15:04:05.000 UTC")
}

func optional[T any](value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return format(*value)
}

func unlessZero(n int32) string {
	if n == 0 {
		return ""
	}
	return number(n)
}

func agentName(run *pb.Run) string {
	if run.GetAgent() != "" {
		return label(run.GetAgent())
	}
	return label(run.GetService())
}

// shortID skips the zeros with which a 64-bit trace id is padded.
func shortID(id string) string { return head(strings.TrimPrefix(id, "0000000000000000"), 8) }

const maxTitle = 240

func taskTitle(run *pb.Run) string {
	if task := strings.TrimSpace(run.GetInput()); task != "" {
		return clip(task, maxTitle)
	}
	return "Run " + shortID(run.GetId())
}

func stepTitle(step *pb.Step) string {
	kind := step.GetKind()
	if name := step.GetName(); name != "" && name != kindSlug(kind) {
		return label(name)
	}
	return words(kindSlug(kind))
}
