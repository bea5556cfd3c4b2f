package dialect

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/internal/pyrepr"
	"github.com/backstep-dev/backstep/trajectory"
)

// readVerdict reads what an evaluator, a guardrail or a person answered. A score alone does not say
// whether that is a pass, so it leaves Passed unknown.
func readVerdict(answer string) trajectory.Critique {
	answer = pyrepr.OrJSON(message.Unquote(answer))
	if decisions := message.Parse(answer).Get("decisions"); decisions.IsArray() {
		answer = decisions.Raw
	}
	if strings.HasPrefix(answer, "[") {
		if items := gjson.Parse(answer).Array(); len(items) == 1 {
			answer = items[0].Raw
		}
	}
	o := message.Parse(answer)
	if o == nil {
		return trajectory.Critique{Passed: passes(answer), Score: message.ParseFloat(answer)}
	}
	verdict := trajectory.Critique{
		Passed:   passes(o.Text("passed", "pass", "passing", "approved", "valid", "validation_passed", "label", "verdict", "decision", "action", "result", "type")),
		Score:    o.Float("score", "value"),
		Feedback: o.Text("feedback", "explanation", "reason", "reasoning", "comment"),
	}
	if raised := o.Get("triggered", "tripwire_triggered", "tripwireTriggered", "flagged", "blocked"); raised.IsBool() {
		verdict.Passed = new(!raised.Bool())
	}
	return verdict
}

func passes(label string) *bool {
	const longestLabel = 16
	if len(label) > longestLabel {
		return nil
	}
	switch strings.ToLower(strings.TrimSpace(label)) {
	case "true", "yes", "pass", "passed", "correct", "relevant", "valid", "safe", "accept", "accepted", "approve", "approved":
		return new(true)
	case "false", "no", "fail", "failed", "incorrect", "not_relevant", "invalid", "unsafe", "reject", "rejected", "deny", "denied", "blocked":
		return new(false)
	}
	return nil
}
