// Package policy reads the file in which users say what their agents' traces do not.
package policy

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/backstep-dev/backstep/internal/yamlfile"
	"github.com/backstep-dev/backstep/trajectory"
)

// Limits on a policy, which may come in a request.
const (
	MaxBytes  = 4 << 20
	maxAgents = 1000
)

const versionKey, formatVersion = "backstep_policy", 1

// Policy is a checked policy file. A nil Policy is an empty one. It is safe for concurrent use.
type Policy struct {
	all     *scope
	agents  map[string]*scope
	version string
}

// scope is what the policy says of every agent, or all that it says of one.
type scope struct {
	rules  Rules
	listed []*tool
	// offers is whether listed stands for the tools that the model is offered, and does not just give traits.
	offers   bool
	offered  []trajectory.Tool
	required []*yaml.Node
}

var sectionKeys = []string{"tools", "budgets", "required", "answer_schema", "handoff_schema", "tables", "severities", "rules", "fail_on_judge"}

// Parse reads and checks a policy, whose severities may name the given codes. Its error has a line
// for each mistake, with the path, the line number, the cause and a suggestion.
func Parse(path string, data []byte, codes []string) (*Policy, error) {
	text, err := yamlfile.Text(path, bytes.NewReader(data), MaxBytes)
	if err != nil {
		return nil, err
	}
	root, err := yamlfile.Tree(path, text)
	if err != nil {
		return nil, err
	}
	r := &reader{lines: strings.Split(text, "\n"), codes: codes, schemas: map[string]error{}}
	p := r.policy(root)
	if err := r.err(path); err != nil {
		return nil, fmt.Errorf("%w%s", err, yamlfile.SpaceHint(text))
	}
	p.version = p.hash()
	return p, nil
}

func (r *reader) policy(root *yaml.Node) *Policy {
	// The version comes first, since a newer file need not fit the rest.
	for i := 0; root != nil && root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		if root.Content[i].Value == versionKey {
			if err := yamlfile.CheckVersion(versionKey, root.Content[i+1].Value, formatVersion); err != nil {
				r.stop(root.Content[i], "%v", err)
			}
		}
	}
	fields := r.fields(root, "a policy", append(slices.Clone(sectionKeys), "agents", versionKey)...)
	p := &Policy{all: r.scope(&scope{}, fields), agents: map[string]*scope{}}
	r.check(p.all)
	// A mistake in the common part would be found again for every agent.
	commonIsSound := len(r.mistakes) == 0
	agents := r.members(fields["agents"], "agents")
	if len(agents) > maxAgents {
		r.stop(fields["agents"], "agents has %d entries, and the limit is %d", len(agents), maxAgents)
	}
	inherited := p.all.size()
	for _, agent := range agents {
		if r.spend(agent.key, inherited); r.stopped {
			break
		}
		leave := r.enter("agent", r.name(agent.key, "an agent's name"))
		own := r.scope(p.all, r.fields(agent.value, "an agent", sectionKeys...))
		if commonIsSound {
			r.check(own)
		}
		p.agents[agent.key.Value] = own
		leave()
	}
	return p
}

// size is about what it costs to lay a section over a scope.
func (s *scope) size() int {
	size := 0
	add := func(names ...string) {
		for _, name := range names {
			size += 2*bytesPerValue + len(name)
		}
	}
	for _, t := range s.listed {
		add(t.Name)
		add(t.traits.Requires...)
		size += bytesPerValue*len(t.requires) + (len(t.Schema)+len(t.Description))>>8
	}
	for _, rule := range s.rules.Custom {
		add(rule.Code)
		add(rule.Tools...)
		size += bytesPerValue * len(rule.tools)
	}
	add(s.rules.Required...)
	add(s.rules.Tables...)
	add(s.rules.FailOnJudge...)
	return size + bytesPerValue*len(s.required)
}

// scope lays a section over the common scope.
func (r *reader) scope(common *scope, fields map[string]*yaml.Node) *scope {
	s := &scope{rules: common.rules, listed: common.listed, offers: common.offers}
	r.tools(s, fields["tools"])
	s.rules.Traits = make(map[string]Traits, len(s.listed))
	for _, t := range s.listed {
		s.rules.Traits[t.Name] = t.traits
		if s.offers && (t.defined() || !t.traits.Forbidden) {
			s.offered = append(s.offered, t.Tool)
		}
	}
	r.budgets(&s.rules.Budgets, fields["budgets"])
	s.required = slices.Concat(common.required, r.names(fields["required"], "required"))
	s.rules.Required = values(s.required)
	s.rules.Tables = slices.Concat(common.rules.Tables, values(r.names(fields["tables"], "tables")))
	slices.Sort(s.rules.Tables)
	s.rules.Tables = slices.Compact(s.rules.Tables)
	s.rules.FailOnJudge = slices.Compact(slices.Sorted(slices.Values(slices.Concat(common.rules.FailOnJudge, values(r.names(fields["fail_on_judge"], "fail_on_judge"))))))
	s.rules.AnswerSchema = cmp.Or(r.schema(fields["answer_schema"], "answer_schema: "), s.rules.AnswerSchema)
	s.rules.HandoffSchema = cmp.Or(r.schema(fields["handoff_schema"], "handoff_schema: "), s.rules.HandoffSchema)
	s.rules.Custom = r.customRules(common.rules.Custom, fields["rules"])
	s.rules.Severities = r.severities(s.rules, fields["severities"])
	return s
}

func (r *reader) budgets(b *Budgets, node *yaml.Node) {
	fields := r.fields(node, "budgets", "steps", "model_calls", "tool_calls", "tokens", "cost_usd", "time", "tool_result_bytes")
	setBudget(r, &b.Steps, fields["steps"], "steps")
	setBudget(r, &b.ModelCalls, fields["model_calls"], "model_calls")
	setBudget(r, &b.ToolCalls, fields["tool_calls"], "tool_calls")
	setBudget(r, &b.Tokens, fields["tokens"], "tokens")
	setBudget(r, &b.CostUSD, fields["cost_usd"], "cost_usd")
	setBudget(r, &b.ToolResultBytes, fields["tool_result_bytes"], "tool_result_bytes")
	r.setTime(&b.Time, fields["time"])
}

func (r *reader) severities(rules Rules, node *yaml.Node) map[string]string {
	severities := map[string]string{}
	maps.Copy(severities, rules.Severities)
	codes := slices.Clone(r.codes)
	for _, rule := range rules.Custom {
		codes = append(codes, rule.Code)
	}
	for _, m := range r.members(node, "severities") {
		code := m.key.Value
		if r.stopped {
			break
		}
		if !slices.Contains(codes, code) {
			r.fault(m.key, "unknown code %s; %s", quote(code), suggest(code, codes))
		} else if r.resolve(m.value) == nil {
			r.fault(m.key, "%s has no severity; write error, warning, info or off", code)
		}
		severities[code] = r.choice(m.value, "severity", "error", "warning", "info", "off")
	}
	return severities
}

// Version is the same for policies that say the same, and empty for a nil one.
func (p *Policy) Version() string {
	if p == nil {
		return ""
	}
	return p.version
}

var emptyScope scope

func (p *Policy) scope(agent string) *scope {
	if p == nil {
		return &emptyScope
	}
	return cmp.Or(p.agents[agent], p.all)
}

// Rules returns what the policy says of an agent.
func (p *Policy) Rules(agent string) *Rules { return &p.scope(agent).rules }

// Rubrics returns the rubrics that fail_on_judge names for any agent.
func (p *Policy) Rubrics() []string {
	return p.gather(func(rules *Rules) []string { return rules.FailOnJudge })
}

// CustomCodes returns the codes of every agent's custom rules.
func (p *Policy) CustomCodes() []string {
	return p.gather(func(rules *Rules) (codes []string) {
		for _, rule := range rules.Custom {
			codes = append(codes, rule.Code)
		}
		return codes
	})
}

func (p *Policy) gather(namesIn func(*Rules) []string) []string {
	if p == nil {
		return nil
	}
	names := slices.Clone(namesIn(&p.all.rules))
	for _, own := range p.agents {
		names = append(names, namesIn(&own.rules)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Tools returns the tools that an agent is offered: its own, and then the common ones. It is empty
// where the policy gives only traits. The caller must not change it.
func (p *Policy) Tools(agent string) []trajectory.Tool { return slices.Clip(p.scope(agent).offered) }
