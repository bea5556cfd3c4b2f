package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/backstep-dev/backstep/internal/canon"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// volatileFlags say what may differ between a request and its recording.
type volatileFlags struct {
	Volatile        []string `placeholder:"FIELD" help:"Keys, or paths as a diff prints them, to leave out when requests are matched."`
	VolatilePattern []string `sep:"none" placeholder:"REGEXP" help:"Text to leave out when requests are matched, such as a date. Repeatable."`
}

func (f volatileFlags) check() error {
	for _, pattern := range f.VolatilePattern {
		if _, err := regexp.Compile(pattern); err != nil {
			return fmt.Errorf("--volatile-pattern: %w", err)
		}
	}
	return nil
}

// forkFlags say how a fork runs, on a server or in a test.
type forkFlags struct {
	OnMiss         string        `placeholder:"ACTION" help:"What happens to a tool call that the recording lacks: pause, stop, error, simulate, mcp or run."`
	OnTool         []string      `sep:"none" placeholder:"NAME=ACTION" help:"The same for the tools that NAME matches, with * for any text. ACTION may also be fixed:TEXT or error:TEXT. Repeatable."`
	OnApproval     string        `enum:",pause,reuse,run" default:"" placeholder:"ACTION" help:"What happens at an approval: pause, reuse (the recorded answer) or run (the agent's own code)."`
	Volatile       volatileFlags `embed:""`
	AllowRealTools bool          `help:"Start a program although its tools do not ask first, and so really run."`
	MaxModelCalls  int32         `placeholder:"N" help:"The most live model calls in each fork."`
	Timeout        time.Duration `placeholder:"DURATION" help:"The most time, such as 90s or 10m."`
	MaxCost        float64       `placeholder:"USD" help:"The most to spend on all forks together."`
	MaxTotalTokens int64         `placeholder:"N" help:"The most tokens for all forks together."`
	Reference      string        `placeholder:"FILE" help:"JSON file with the reference to grade against."`
}

func missAction(word string) (pb.MissAction, error) {
	action := pb.MissAction_value["MISS_ACTION_"+strings.ToUpper(strings.TrimSpace(word))]
	if action == 0 {
		return 0, fmt.Errorf("%.60q is not an action; use pause, stop, error, fixed, simulate, mcp or run", word)
	}
	return pb.MissAction(action), nil
}

// options leaves out the reference, which travels as its own JSON.
func (f forkFlags) options() (*pb.ReplayOptions, error) {
	if f.MaxModelCalls < 0 || f.Timeout < 0 || f.MaxTotalTokens < 0 || !(f.MaxCost >= 0) || math.IsInf(f.MaxCost, 0) {
		return nil, errors.New("--max-model-calls, --timeout, --max-cost and --max-total-tokens take a number above 0")
	}
	limits := &pb.ReplayLimits{MaxModelCalls: f.MaxModelCalls, MaxCostUsd: f.MaxCost, MaxTotalTokens: f.MaxTotalTokens}
	if f.Timeout > 0 {
		limits.Timeout = durationpb.New(f.Timeout)
	}
	options := &pb.ReplayOptions{
		OnApproval:     pb.ApprovalAction(pb.ApprovalAction_value["APPROVAL_ACTION_"+strings.ToUpper(f.OnApproval)]),
		VolatileFields: f.Volatile.Volatile, VolatilePatterns: f.Volatile.VolatilePattern, AllowRealTools: f.AllowRealTools, Limits: unlessEmpty(limits),
	}
	r := flagReader{f.Volatile.check()}
	if f.OnMiss != "" {
		var err error
		if options.OnMiss, err = missAction(f.OnMiss); options.GetOnMiss() == pb.MissAction_MISS_ACTION_FIXED {
			err = errors.New("fixed needs a result; write --on-tool '*=fixed:TEXT'")
		}
		r.fail("on-miss", err)
	}
	for _, given := range f.OnTool {
		name, rest := r.pair("tool", given, "'get_*=simulate' or refund=fixed:TEXT")
		word, result, hasResult := strings.Cut(rest, ":")
		action, err := missAction(word)
		switch fixed := action == pb.MissAction_MISS_ACTION_FIXED; {
		case fixed && !hasResult:
			err = fmt.Errorf("fixed needs a result, as in %s=fixed:TEXT", name)
		case err == nil && hasResult && !fixed && action != pb.MissAction_MISS_ACTION_ERROR:
			err = fmt.Errorf("only fixed and error take a text, and %s does not", word)
		}
		r.fail("tool", err)
		options.ToolPolicies = append(options.ToolPolicies, &pb.ToolPolicy{Name: name, OnMiss: action, Result: r.text("tool", result)})
	}
	return options, r.err
}

// referenceJSON checks a reference's file and returns its JSON. Without a file it returns nothing.
func referenceJSON(path string) (json.RawMessage, error) {
	if path == "" {
		return nil, nil
	}
	fields, _, err := readReference(path)
	return json.RawMessage(canon.Marshal(fields)), err
}

// withReference returns a request's body, with a reference in its options.
func withReference(request proto.Message, reference json.RawMessage) ([]byte, error) {
	body, err := protojson.Marshal(request)
	if err != nil || reference == nil {
		return body, err
	}
	value, err := canon.Parse(string(body))
	fields, _ := value.(map[string]any)
	if options, ok := fields["options"].(map[string]any); ok {
		options["reference"] = reference
	}
	return []byte(canon.Marshal(fields)), err
}

// optionName matches the API's names for options and edits, as a replay's messages use them.
var optionName = regexp.MustCompile(`\b(allow_real_tools|volatile_(fields|patterns)|later_turns|on_miss|on_approval|limits\.\w+|edit\.[a-z_]+(\.extra)?)\b`)

var optionFlagOf = map[string]string{
	"volatile_fields": "--volatile", "volatile_patterns": "--volatile-pattern", "max_cost_usd": "--max-cost",
	"settings.extra": "--extra-settings",
}

// asFlags puts the flags in place of those names. It leaves later lines alone, since they quote a run.
func asFlags(message string) string {
	first, _, _ := strings.Cut(message, "\n")
	return optionName.ReplaceAllStringFunc(first, func(name string) string {
		name = name[strings.IndexByte(name, '.')+1:]
		return cmp.Or(optionFlagOf[name], editFlag(name))
	}) + message[len(first):]
}

func replayMode(word string) pb.ReplayMode {
	return pb.ReplayMode(pb.ReplayMode_value["REPLAY_MODE_"+strings.ToUpper(word)])
}
