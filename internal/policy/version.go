package policy

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/backstep-dev/backstep/internal/canon"
)

// hash sums up what a policy says, in a form that has no order, comment or spelling of its own.
func (p *Policy) hash() string {
	// Agents share the common texts, so each is hashed once.
	schemas, texts := map[string]string{}, map[string]string{}
	once := func(known map[string]string, text string, normal func(string) string) string {
		if known[text] == "" {
			known[text] = digest(normal(text))
		}
		return known[text]
	}
	schema := func(text string) string { return once(schemas, text, canon.Text) }
	plain := func(text string) string { return once(texts, text, func(s string) string { return s }) }
	of := func(s *scope) string {
		tools, custom := map[string][]string{}, map[string][]any{}
		for _, t := range s.offered {
			tools[t.Name] = []string{plain(t.Description), schema(t.Schema)}
		}
		rules := s.rules
		for _, rule := range rules.Custom {
			custom[rule.Code] = []any{rule.Severity, rule.Scope, rule.Tools, plain(rule.When.String()), plain(rule.Message.String()), plain(rule.Remedy)}
		}
		traits := map[string]string{}
		for name, t := range rules.Traits {
			if said := canon.Marshal(t); said != noTraits {
				traits[name] = said
			}
		}
		rules.Traits, rules.Custom, rules.AnswerSchema, rules.HandoffSchema = nil, nil, schema(rules.AnswerSchema), schema(rules.HandoffSchema)
		return digest(canon.Marshal([]any{rules, tools, traits, custom}))
	}
	common, agents := of(p.all), map[string]string{}
	for name, s := range p.agents {
		if own := of(s); own != common {
			agents[name] = own
		}
	}
	const length = 12
	return digest(common + canon.Marshal(agents))[:length]
}

var noTraits = canon.Marshal(Traits{})

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}
