package web

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"
	"go.yaml.in/yaml/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	// previewedRuns is how many of the newest runs a rule or a policy is tried on.
	previewedRuns = 500
	maxDrafts     = 3
)

// rule is a policy's custom rule.
type rule struct {
	Code    string   `yaml:"code"`
	Scope   string   `yaml:"scope"`
	Tools   []string `yaml:"tools,omitempty,flow"`
	When    string   `yaml:"when"`
	Message string   `yaml:"message"`
}

func (r rule) values() url.Values {
	return url.Values{"code": {r.Code}, "scope": {r.Scope}, "tools": {strings.Join(r.Tools, ", ")}, "when": {r.When}, "message": {r.Message}}
}

var notInCodes = regexp.MustCompile(`[^a-z0-9]+`)

func codeOf(words ...string) string {
	return strings.Trim(head(notInCodes.ReplaceAllString(strings.ToLower(strings.Join(words, " ")), "_"), 64), "_")
}

// literal keeps text from being read as an expression in a rule's message.
var literal = strings.NewReplacer("{{", "{ {", "}}", "} }")

// drafts are rules that a run breaks at its selected step, or as a whole. offered are the tools that its model had.
func drafts(v *runView, offered []*pb.Tool) (rules []rule) {
	if v.selected >= 0 && v.step().GetToolCall() != nil {
		rules = callDrafts(v, offered)
	}
	if reason := v.run.GetStopReason(); reason != "" && reason != "completed" {
		rules = append(rules, rule{codeOf("stopped as", reason), "run", nil, "run.stop_reason == " + strconv.Quote(reason), "The run stopped as {{run.stop_reason}}."})
	}
	calls := strconv.Itoa(int(v.run.GetModelCalls()))
	return append(rules, rule{"too_many_model_calls", "run", nil, "run.model_calls >= " + calls, "The run needed " + calls + " model calls or more."})
}

func callDrafts(v *runView, offered []*pb.Tool) (rules []rule) {
	call, earlier := v.step().GetToolCall(), map[string]int{}
	for _, step := range v.run.GetSteps()[:v.selected] {
		// Calls that were made together are not earlier than each other.
		if c := step.GetToolCall(); c != nil && (c.GetRequestedBy() == "" || c.GetRequestedBy() != call.GetRequestedBy()) {
			earlier[c.GetName()]++
		}
	}
	add := func(code, when, message string) {
		rules = append(rules, rule{code, "tool_call", []string{call.GetName()}, when, literal.Replace(label(call.GetName()) + " " + message + ".")})
	}
	if arguments, _ := readJSON(call.GetArguments(), maxValue); arguments.isObject() {
		// The argument that a finding names is the likeliest to be meant.
		excerpt{tree: arguments}.marked(v.findings[v.step().GetId()])
		if i := slices.IndexFunc(arguments.children, func(field *jsonNode) bool { return field.holdsMark }); i > 0 {
			arguments.children[0], arguments.children[i] = arguments.children[i], arguments.children[0]
		}
		for _, field := range arguments.children {
			name := strconv.Quote(field.name())
			given, value := name+" in call.args && call.args["+name+"] ", field.plain()
			if _, err := strconv.ParseFloat(field.text, 64); err == nil && len(rules) < maxDrafts {
				add(codeOf("large", field.name()), name+" in call.args && type(call.args["+name+"]) in [int, double] && call.args["+name+"] >= "+field.text, "was called with "+label(field.name())+" of "+value+" or more")
			} else if field.isString() && len(value) <= 60 && len(rules) < maxDrafts {
				add(codeOf("forbidden", field.name()), given+"== "+strconv.Quote(value), "was called with "+label(field.name())+" "+value)
			}
		}
	}
	unused := slices.DeleteFunc(slices.Clone(offered), func(t *pb.Tool) bool { return earlier[t.GetName()] > 0 || t.GetName() == call.GetName() })
	for _, tool := range first(unused, maxDrafts) {
		add(codeOf("skipped", tool.GetName()), "size(earlier["+strconv.Quote(tool.GetName())+"]) == 0", "was called with no "+label(tool.GetName())+" before it")
	}
	if n := earlier[call.GetName()]; n > 0 {
		add(codeOf("too many", call.GetName()), "size(earlier["+strconv.Quote(call.GetName())+"]) >= "+strconv.Itoa(n), "was called more than "+count(n, "time"))
	}
	add(codeOf("called", call.GetName()), "true", "was called")
	return rules
}

// ruleForm makes a rule from a run, and shows what it would do to others.
type ruleForm struct {
	*runView
	sheet
	drafts []rule
	// policy is the rule as a policy file, and trial what came of it. problem says why there was none.
	policy, problem string
	trial           *pb.Regrading
}

func (f *ruleForm) inputs() []input {
	return []input{
		f.line("code", "Code"),
		f.input(choiceInput, "scope", "Checked on", choice{"tool_call", "Each tool call"}, choice{"model_call", "Each model call"}, choice{"step", "Each step"}, choice{"run", "The whole run"}),
		f.line("tools", "Only these tools").ifEmpty("All"),
		f.text("when", "Wrong when, in CEL"), f.text("message", "Message"),
	}
}

func (f *ruleForm) rule() rule {
	in := f.inputs()
	return rule{in[0].value, in[1].value, commaList(in[2].value), strings.TrimSpace(in[3].value), strings.TrimSpace(in[4].value)}
}

func (f *ruleForm) address() address {
	a := address{f.site, "/runs/" + f.run.GetId() + "/rule", url.Values{}}
	if f.selected >= 0 {
		a.params.Set("step", f.step().GetId())
	}
	return a
}

func (f *ruleForm) draftLink(r rule) string {
	return f.address().with(address{params: r.values()}.pairs()...)
}

// flagged counts the tried runs that break the rule. newlyFailed are those of them that did not fail before.
func (f *ruleForm) flagged() (n int32, newlyFailed []*pb.VerdictChange) {
	code := f.rule().Code
	for _, change := range f.trial.GetCodes() {
		if change.GetCode() == code {
			n += change.GetGained()
		}
	}
	return n, slices.DeleteFunc(slices.Clone(f.trial.GetChanges()), func(c *pb.VerdictChange) bool {
		return c.GetError() == "" && (c.GetAfter() != pb.Verdict_VERDICT_FAIL || c.GetFinding().GetCode() != code)
	})
}

func (s *server) showRule(c echo.Context) error {
	ctx := c.Request().Context()
	v, err := s.loadRun(ctx, c.QueryParam("project"), c.Param("id"))
	if err != nil {
		return err
	}
	// Rules are mostly about tool calls, so the default is the one at the fault, or the last before it.
	if v.selected = v.indexOf(c.QueryParam("step")); v.selected < 0 {
		v.selected = len(v.run.GetSteps()) - 1
		if i := v.indexOf(v.firstFault.GetStepId()); i >= 0 {
			v.selected = i
		}
		v.selected = max(v.lastAtOrBefore(func(s *pb.Step) bool { return s.GetToolCall() != nil }), min(v.selected, 0))
	}
	var asking *pb.Step
	if v.selected >= 0 && v.step().GetToolCall().GetRequestedBy() != "" {
		if asking, err = s.runs.GetStep(ctx, &pb.GetStepRequest{Project: v.project, RunId: v.run.GetId(), Id: v.step().GetToolCall().GetRequestedBy()}); err != nil {
			return err
		}
	}
	f := &ruleForm{runView: v, drafts: drafts(v, asking.GetModelCall().GetTools())}
	f.sheet = sheet{recorded: f.drafts[0].values()}
	if c.QueryParams().Has("when") {
		f.recorded = c.QueryParams()
	}
	policy, err := yaml.Dump(map[string][]rule{"rules": {f.rule()}}, yaml.WithIndent(2), yaml.WithLineWidth(-1))
	if err == nil {
		f.policy = string(policy)
		f.trial, err = s.policies.TryPolicy(ctx, &pb.TryPolicyRequest{Policy: f.policy, Filter: &pb.ListRunsRequest{Project: v.project, PageSize: previewedRuns, Agent: v.run.GetAgent()}})
	}
	if f.problem, err = mistake(err); err != nil {
		return err
	}
	return render(c, http.StatusOK, rulePage(f, cmp.Or(label(v.run.GetAgent()), "any agent")))
}
