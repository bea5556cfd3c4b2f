package grading

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/schema"
	"github.com/backstep-dev/backstep/trajectory"
)

const codeInvalidAnswer = "invalid_answer"

// findInvalidAnswer checks the answer against the policy's schema, or else the model's last reply
// against the schema that its request asked for.
func findInvalidAnswer(p *pass) {
	step, answer, definition := p.lastStep(), p.run.FinalAnswer, p.rules(nil).AnswerSchema
	if last := p.run.LastTurn(); definition == "" && last != nil && last.ModelCall.FinishReason != trajectory.FinishToolCalls {
		extra := gjson.Parse(last.ModelCall.Settings.Extra)
		step, answer = last, last.ModelCall.Output.Text()
		definition = cmp.Or(extra.Get("response_format.json_schema.schema").Raw, extra.Get("text.format.schema").Raw)
	}
	if definition == "" || answer == "" || p.handedOver() {
		return
	}
	// A fence is how a chat model marks JSON, and every reader strips it.
	bare := strings.TrimSpace(answer)
	if fenced, found := strings.CutPrefix(bare, "```"); found {
		bare = strings.TrimSuffix(strings.TrimPrefix(fenced, "json"), "```")
	}
	value, malformed := canon.Parse(bare)
	if malformed != nil {
		value = answer
	}
	violations, err := schema.NewChecker().Check(definition, value)
	if err != nil {
		return
	}
	p.checked++
	for _, violation := range violations {
		finding := Finding{
			Code: codeInvalidAnswer, Severity: SeverityError, Path: violation.Path,
			Message: fmt.Sprintf("The answer breaks its schema%s: %s.", at(violation.Path), violation.Problem),
		}
		if malformed != nil {
			finding.Message = fmt.Sprintf("The answer should be JSON, and is not (%v): %s", malformed, quote(answer))
		}
		p.report(step, finding)
	}
}
