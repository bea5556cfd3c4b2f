package grading

import (
	"github.com/backstep-dev/backstep/internal/policy"
	"github.com/backstep-dev/backstep/trajectory"
)

// Policy says what traces cannot: tools' schemas and traits, budgets, severities and custom rules.
// A nil Policy is an empty one. It is safe for concurrent use.
type Policy struct{ parsed *policy.Policy }

// ParsePolicy reads a policy from YAML or JSON. Its error has a line for each mistake, with the
// name, the line number, the cause and a suggestion.
func ParsePolicy(name string, data []byte) (*Policy, error) {
	codes := []string{codeBrokenRule}
	for _, g := range graders {
		for _, code := range g.Codes {
			codes = append(codes, code.Name)
		}
	}
	parsed, err := policy.Parse(name, data, codes)
	if err != nil {
		return nil, err
	}
	return &Policy{parsed}, nil
}

func (p *Policy) inner() *policy.Policy {
	if p == nil {
		return nil
	}
	return p.parsed
}

// Version is the same for policies that say the same, and empty for a nil one.
func (p *Policy) Version() string { return p.inner().Version() }

// Tools returns the tool definitions that the policy gives an agent. The caller must not change them.
func (p *Policy) Tools(agent string) []trajectory.Tool { return p.inner().Tools(agent) }
