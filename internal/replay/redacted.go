package replay

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/redact/token"
	"github.com/backstep-dev/backstep/trajectory"
)

// A recording holds tokens where a live request holds values. Both are redacted when they are
// compared, and only then: a provider or a tool is sent the request as it was made.

func (v volatile) redacted(text string) string {
	if v.redact == nil {
		return text
	}
	return v.redact(text)
}

func (v volatile) redactedValue(value object) any {
	if v.redact == nil {
		return value
	}
	text := canon.Marshal(value)
	if redacted := v.redact(text); redacted != text {
		return structured(redacted)
	}
	return value
}

// eachText visits what a run's steps hold. served is false for the texts that only its program can supply.
func eachText(run *trajectory.Run, visit func(text string, served bool)) {
	visit(run.Input, true)
	seen, offered := map[*trajectory.Message]bool{nil: true}, map[*trajectory.Tool]bool{}
	latest := map[string]*trajectory.ModelCall{}
	for _, step := range run.Steps {
		switch {
		case step.ModelCall != nil:
			call := step.ModelCall
			for _, m := range append(slices.Clip(call.Input[call.Repeated(latest[step.Thread()]):]), call.Output) {
				for i := 0; !seen[m] && i < len(m.Parts); i++ {
					visit(m.Parts[i].Content, m == call.Output)
				}
				seen[m] = true
			}
			latest[step.Thread()] = call
			for i := 0; i < len(call.Tools) && !offered[&call.Tools[i]]; i++ {
				offered[&call.Tools[i]] = true
				visit(call.Tools[i].Description+call.Tools[i].Schema, false)
			}
		case step.ToolCall != nil:
			visit(*cmp.Or(step.ToolCall.Arguments, new("")), false)
			visit(*cmp.Or(resultOf(step), new("")), step.Resolvable)
		case step.Retrieval != nil:
			visit(step.Retrieval.Query, false)
			for _, document := range step.Retrieval.Documents {
				visit(document.Content, step.Resolvable)
			}
		}
	}
	visit(run.FinalAnswer, false)
}

// redactedIn returns a run's tokens, each with whether it first came from the recording's side.
func redactedIn(run *trajectory.Run) map[token.Token]bool {
	tokens := map[token.Token]bool{}
	eachText(run, func(text string, served bool) {
		for t := range token.All(text) {
			t.Start = 0
			if _, known := tokens[t]; !known {
				tokens[t] = served
			}
		}
	})
	return tokens
}

func (p *Plan) warnOfRedaction(w *warnings) {
	counts := map[string]int{}
	for t := range redactedIn(p.run.Run) {
		counts[t.Kind]++
	}
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		kinds = append(kinds, fmt.Sprintf("%s (%d)", kind, counts[kind]))
	}
	told := "The model is sent the tokens"
	if p.request.Mode == ModeProgram {
		told = "The program is given the tokens, as strings, in its input and in recorded answers"
	}
	w.add(kinds != nil, "redacted_content", "Values in the recording were redacted: "+strings.Join(kinds, ", ")+". "+told+", and a live request is redacted before it is matched.",
		"If the fork needs a real value, give it in an edit. It is not stored.")
}

// blurFor stands in for the server's redaction, whose key a test lacks. A value that the program
// supplies itself matches any token of its kind. The tokens that it is served must come back as they are.
func blurFor(recorded *trajectory.Run) func(string) string {
	own := map[string]bool{}
	var kinds []string
	for t, served := range redactedIn(recorded) {
		if !served {
			own[t.Text], kinds = true, append(kinds, t.Kind)
		}
	}
	if kinds == nil {
		return nil
	}
	blur := redact.Blur(kinds)
	return func(text string) string {
		return token.Replace(blur(text), func(t token.Token) string {
			if own[t.Text] {
				return redact.Blurred(t.Kind)
			}
			return t.Text
		})
	}
}
