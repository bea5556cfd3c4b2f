package web

import (
	"cmp"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/backstep-dev/backstep/internal/dataset"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	callMode    = pb.ReplayMode_REPLAY_MODE_CALL
	loopMode    = pb.ReplayMode_REPLAY_MODE_LOOP
	programMode = pb.ReplayMode_REPLAY_MODE_PROGRAM
)

// modes are in the order in which one is chosen for an edit.
var modes = []pb.ReplayMode{loopMode, programMode, callMode}

var modeMeanings = map[pb.ReplayMode]string{
	loopMode:    "The model goes on, with tools answered from the recording. None of your code runs.",
	programMode: "Your agent's own code runs, with its planning, critique and routing.",
	callMode:    "One model call. Its tool calls are not answered.",
}

// enumValue is the reverse of slug, and gives 0 for a name that the enum lacks.
func enumValue[E ~int32](values map[string]int32, prefix, name string) E {
	return E(values[prefix+strings.ToUpper(name)])
}

func (s *sheet) mode() pb.ReplayMode {
	return cmp.Or(enumValue[pb.ReplayMode](pb.ReplayMode_value, "REPLAY_MODE_", s.line("mode", "Mode").value), loopMode)
}

// optionInputs are the inputs of ReplayOptions.
type optionInputs struct {
	onMiss, missResult, onApproval, laterTurns, allowRealTools input
	toolPolicies, reference, volatileFields, volatilePatterns  input
	maxModelCalls, timeout, maxCost, maxTokens                 input
}

// options returns the inputs, with the caps that hold by default as placeholders.
func (s *sheet) options(defaults *pb.ReplayLimits) optionInputs {
	caps := limitValues(defaults)
	caps.Del("cap_minutes") // It grows with the number of forks, so the check shows it.
	limit := func(name, title string) input {
		return s.figure(name, title).ifEmpty(cmp.Or(caps.Get(name), "Default"))
	}
	return optionInputs{
		onMiss: s.input(choiceInput, "on_miss", "A tool call that the recording lacks",
			choice{"", "Follows the config, or else pauses"}, choice{"pause", "Pauses for my answer"},
			choice{"stop", "Stops the fork"}, choice{"error", "Returns an error"},
			choice{"fixed", "Returns a fixed result"}, choice{"simulate", "Is simulated by the model"},
			choice{"mcp", "Really runs, on its MCP server"}, choice{"run", "Really runs, in my program"}),
		onApproval: s.input(choiceInput, "on_approval", "An approval after the fork",
			choice{"", "Pauses for my answer"}, choice{"reuse", "Takes the recorded answer"}, choice{"run", "Is asked for by my program"}),
		missResult:       s.text("miss_result", "The fixed result, or the error's message"),
		toolPolicies:     s.text("tool_policies", "For single tools, one a line").ifEmpty("refund_order: stop\nlookup_*: fixed {\"status\": \"shipped\"}"),
		reference:        s.text("reference", "A reference to grade the forks against, as YAML or JSON").ifEmpty("The run's own, if it has one"),
		laterTurns:       s.tick("later_turns", "Go on through the user's later turns"),
		allowRealTools:   s.tick("allow_real_tools", "Let my program really run tools that Backstep cannot answer for it"),
		volatileFields:   s.text("volatile_fields", "Volatile fields, left out when requests are matched").ifEmpty("A key's name or a path, one a line"),
		volatilePatterns: s.text("volatile_patterns", "Volatile text").ifEmpty("Regular expressions, one a line"),
		maxModelCalls:    limit("cap_calls", "Calls in a fork"),
		timeout:          limit("cap_minutes", "Minutes"),
		maxCost:          limit("cap_dollars", "Dollars in all"),
		maxTokens:        limit("cap_tokens", "Tokens in all"),
	}
}

func (o optionInputs) behaviour() []input {
	return []input{o.onMiss, o.onApproval, o.missResult, o.toolPolicies, o.laterTurns, o.allowRealTools, o.reference, o.volatileFields, o.volatilePatterns}
}

func (o optionInputs) caps() []input {
	return []input{o.maxModelCalls, o.timeout, o.maxCost, o.maxTokens}
}

func (s *sheet) readOptions() *pb.ReplayOptions {
	in := s.options(nil)
	options := &pb.ReplayOptions{
		LaterTurns: in.laterTurns.changed(), AllowRealTools: in.allowRealTools.changed(),
		OnMiss:         enumValue[pb.MissAction](pb.MissAction_value, "MISS_ACTION_", in.onMiss.value),
		OnApproval:     enumValue[pb.ApprovalAction](pb.ApprovalAction_value, "APPROVAL_ACTION_", in.onApproval.value),
		VolatileFields: in.volatileFields.lines(), VolatilePatterns: in.volatilePatterns.lines(),
		Limits:    &pb.ReplayLimits{MaxModelCalls: s.upTo(in.maxModelCalls, math.MaxInt32)},
		Reference: s.reference(in.reference), ToolPolicies: s.toolPolicies(in.toolPolicies),
	}
	// Only a policy can carry text.
	if action := options.GetOnMiss(); action == pb.MissAction_MISS_ACTION_FIXED || action == pb.MissAction_MISS_ACTION_ERROR && in.missResult.changed() {
		options.OnMiss = pb.MissAction_MISS_ACTION_UNSPECIFIED
		options.ToolPolicies = append(options.ToolPolicies, &pb.ToolPolicy{Name: "*", OnMiss: action, Result: in.missResult.value})
	}
	// A cap of 0 would be taken for the default, which is the opposite of what it says.
	positive := func(in input, most float64) float64 {
		f := s.decimal(in)
		if f == nil {
			return 0
		}
		if *f <= 0 || *f > most {
			s.refuse(in, "above 0 and at most "+exactDecimal(most))
			return 0
		}
		return *f
	}
	options.Limits.MaxCostUsd = positive(in.maxCost, 1e9)
	options.Limits.MaxTotalTokens = int64(s.upTo(in.maxTokens, math.MaxInt32))
	if minutes := positive(in.timeout, 1e6); minutes > 0 {
		options.Limits.Timeout = durationpb.New(time.Duration(minutes * float64(time.Minute)))
	}
	return options
}

func isForAnyTool(policy *pb.ToolPolicy) bool { return policy.GetName() == "*" }

// toolPolicies reads lines of the form "TOOL: ACTION RESULT". A result in quotes may hold escapes.
func (s *sheet) toolPolicies(in input) (policies []*pb.ToolPolicy) {
	for _, line := range in.lines() {
		name, rest, _ := strings.Cut(line, ": ")
		action, result, _ := strings.Cut(strings.TrimSpace(rest), " ")
		policy := &pb.ToolPolicy{Name: name, OnMiss: enumValue[pb.MissAction](pb.MissAction_value, "MISS_ACTION_", action), Result: strings.TrimSpace(result)}
		if unquoted, err := strconv.Unquote(policy.GetResult()); err == nil && policy.GetResult()[0] == '"' {
			policy.Result = unquoted
		}
		if policy.GetOnMiss() == pb.MissAction_MISS_ACTION_UNSPECIFIED {
			in.value = line
			s.refuse(in, "a tool, a colon, and pause, stop, error, fixed, simulate, mcp or run")
		}
		policies = append(policies, policy)
	}
	return policies
}

// policyLines writes the policies for particular tools that come ahead of any for all.
func policyLines(policies []*pb.ToolPolicy) string {
	var lines []string
	for _, policy := range policies {
		if isForAnyTool(policy) {
			break
		}
		result := policy.GetResult()
		if strings.ContainsAny(result, "\r\n") || strings.HasPrefix(result, `"`) || strings.TrimSpace(result) != result {
			result = strconv.Quote(result)
		}
		lines = append(lines, joinTerms(policy.GetName()+":", slug(policy.GetOnMiss(), "MISS_ACTION_"), result))
	}
	return strings.Join(lines, "\n")
}

func optionValues(options *pb.ReplayOptions) url.Values {
	values := limitValues(options.GetLimits())
	onMiss := options.GetOnMiss()
	if i := slices.IndexFunc(options.GetToolPolicies(), isForAnyTool); i >= 0 {
		onMiss = options.GetToolPolicies()[i].GetOnMiss()
		values.Set("miss_result", options.GetToolPolicies()[i].GetResult())
	}
	if onMiss != pb.MissAction_MISS_ACTION_UNSPECIFIED {
		values.Set("on_miss", slug(onMiss, "MISS_ACTION_"))
	}
	if options.GetOnApproval() > pb.ApprovalAction_APPROVAL_ACTION_PAUSE {
		values.Set("on_approval", slug(options.GetOnApproval(), "APPROVAL_ACTION_"))
	}
	values.Set("tool_policies", policyLines(options.GetToolPolicies()))
	values.Set("reference", dataset.ReferenceYAML(options.GetReference()))
	values.Set("later_turns", ticked(options.GetLaterTurns()))
	values.Set("allow_real_tools", ticked(options.GetAllowRealTools()))
	values.Set("volatile_fields", strings.Join(options.GetVolatileFields(), "\n"))
	values.Set("volatile_patterns", strings.Join(options.GetVolatilePatterns(), "\n"))
	return values
}

func limitValues(limits *pb.ReplayLimits) url.Values {
	values := url.Values{}
	for name, limit := range map[string]float64{
		"cap_calls": float64(limits.GetMaxModelCalls()), "cap_minutes": limits.GetTimeout().AsDuration().Minutes(),
		"cap_dollars": limits.GetMaxCostUsd(), "cap_tokens": float64(limits.GetMaxTotalTokens()),
	} {
		if limit > 0 {
			values.Set(name, exactDecimal(limit))
		}
	}
	return values
}

func checkFacts(check *pb.ReplayCheck) []fact {
	e, caps := cmp.Or(check.GetEstimate(), &pb.Estimate{}), ""
	if limits := check.GetLimits(); limits != nil {
		spend := dollars(new(limits.GetMaxCostUsd()))
		if e.CostUsd == nil {
			spend = count(limits.GetMaxTotalTokens(), "token")
		}
		caps = spend + " or " + strings.TrimSuffix(protoDuration(limits.GetTimeout()), " 0 s")
	}
	return []fact{
		{"Forks", number(e.GetForks())},
		{"Model calls", number(e.GetModelCalls())},
		{"Tokens", number(e.GetInputTokens() + e.GetOutputTokens())},
		{"Estimated cost", orUnknown(dollars(e.CostUsd))},
		{"Stops at", caps},
		{"Provider", check.GetProvider()},
	}
}
