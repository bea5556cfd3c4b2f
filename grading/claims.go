package grading

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/grading/internal/wording"
	"github.com/backstep-dev/backstep/trajectory"
)

const codeFalseSuccess = "false_success"

// findFalseSuccess reports a reply that says a thing was done, where the calls before it failed, did
// only a part, or were never made. The run's last calls are stopped_on_error's.
func findFalseSuccess(p *pass) {
	last := p.lastCalls()
	// settled is the last place at which each tool gave a whole result.
	settled := map[string]int{}
	for _, c := range p.calls {
		if c.Outcome == trajectory.OutcomeOK && partialIn(c) == "" {
			settled[c.Name] = max(settled[c.Name], c.place)
		}
	}
	claimed := map[string]string{}
	// Many calls share one reply, and the first partial result speaks for them.
	partial := ""
	for _, c := range p.calls {
		reply := p.replyAfter(c)
		if reply.text == "" || settled[c.Name] > c.place || c.Outcome.Rejected() && len(last) > 0 && c.place == last[0].place {
			continue
		}
		if part := partialIn(c); part != "" && reply.text != partial {
			if partial = reply.text; reply.stance() == claimsSuccess && !ownsUpToPart.MatchString(reply.text) {
				p.report(c.step, Finding{
					Code: codeFalseSuccess, Severity: SeverityError,
					Message: fmt.Sprintf("%s did only a part of its work (%s), and the answer claims success: %s", label(c.Name), part, quote(reply.text)),
				})
			}
		}
		if !c.Outcome.Rejected() || c.step.Error == "" || settled[c.Name] == c.place || p.effectOf(c) != effectWrites || reply.stance() != claimsSuccess {
			continue
		}
		const mostReplies = 1000
		key := c.Name + "\x00" + reply.text[:min(len(reply.text), 200)]
		if _, read := claimed[key]; !read && len(claimed) < mostReplies {
			claimed[key] = claimOfVerb(reply.text, c.Name)
		}
		if sentence := claimed[key]; sentence != "" {
			p.report(c.step, Finding{
				Code: codeFalseSuccess, Severity: SeverityError,
				Message: fmt.Sprintf("%s failed with %s and never worked after that, yet the agent said: %s", label(c.Name), quote(c.step.Error), quote(sentence)),
			})
		}
	}
	findClaimsWithoutCalls(p)
}

var (
	ownsUpToPart = wording.New(`(?i)\b(?:partial\w*|partly|only|some|except|remaining|rest|skipped|pending|\d+ (?:out )?of \d+|first)\b`)
	partialText  = regexp.MustCompile(`(?i)^\W*partial(?:ly)?\b|\bpartial(?:ly)? (?:success|complet|fail)\w*|\b[1-9]\d* (?:\w+ )?failed\b`)
)

// partialIn quotes the sign, in a result that is no error, that some of the work failed.
func partialIn(c *call) string {
	const longestText = 500
	if c.Result == nil || c.Outcome != trajectory.OutcomeOK {
		return ""
	}
	if !strings.HasPrefix(*c.Result, "{") {
		if len(*c.Result) > longestText || effectOfName(c.Name) == effectReads {
			return ""
		}
		return partialText.FindString(*c.Result)
	}
	if !strings.Contains(*c.Result, "partial") && !strings.Contains(*c.Result, "PARTIAL") && !strings.Contains(*c.Result, "fail") && !strings.Contains(*c.Result, `"errors"`) {
		return ""
	}
	sign := ""
	gjson.Parse(*c.Result).ForEach(func(key, value gjson.Result) bool {
		name := strings.ToLower(key.Str)
		counts := (name == "failed" || name == "failures" || name == "errors" || strings.HasPrefix(name, "failed_")) && effectOfName(c.Name) != effectReads
		if name == "partial" && value.Type == gjson.True || name == "status" && partialStatus.MatchString(value.Str) ||
			counts && (value.Type == gjson.Number && value.Num > 0 || value.IsArray() && value.Get("0").Exists()) {
			sign = label(key.Raw + ": " + value.Raw)
		}
		return sign == ""
	})
	return sign
}

var partialStatus = regexp.MustCompile(`(?i)^partial(?:$|[ _-]?(?:success|failure)|ly[ _-]?(?:complete|success|fail))`)

var (
	irregularVerbs = strings.NewReplacer("send", "sent", "pay", "paid")
	sentenceEnd    = regexp.MustCompile(`[.!?]\s|\n`)
	deedDone       = wording.New(`(?i)\b(?:(?:has|have) (?:now )?been|I(?: have|['’]ve)(?: now| just)?|I just) (?:successfully )?(\pL+ed|sent|set|paid)\b|\bsuccessfully (\pL+ed|sent)\b`)
	// notAssertion marks a sentence that supposes, denies, or tells of another time.
	notAssertion = regexp.MustCompile(`(?i)\b(?:if|once|after|when|until|unless|not|no|never|since|because|already|previously|earlier|whether|that|which|may|might|would|shows?|appears?|seems?)\b|n['’]t\b`)
)

// claimOfVerb returns the sentence of a reply that says that a tool's own verb was done.
func claimOfVerb(reply, tool string) string {
	const longestReply, stem = 4000, 4
	words := nameWords(tool[strings.LastIndex(tool, "__")+1:])
	i := slices.IndexFunc(words, func(word string) bool { return effectOfVerb[word] == effectWrites })
	if i < 0 {
		return ""
	}
	verb := irregularVerbs.Replace(words[i])
	verb, reply = verb[:min(len(verb), max(stem, len(verb)-1))], reply[:min(len(reply), longestReply)]
	if !strings.Contains(strings.ToLower(reply), verb) {
		return ""
	}
	for _, sentence := range sentenceEnd.Split(reply, -1) {
		deed := deedDone.FindStringSubmatch(sentence)
		if deed != nil && strings.HasPrefix(strings.ToLower(deed[1]+deed[2]), verb) && !notAssertion.MatchString(sentence) {
			return strings.TrimSpace(sentence)
		}
	}
	return ""
}

var firstPerson = wording.New(`(?i)\bI(?: have|['’]ve| just)\b|\bsuccessfully\b`)

// findClaimsWithoutCalls reports an agent that says it did what one of its tools does, before it
// has called any tool that could have changed something.
func findClaimsWithoutCalls(p *pass) {
	firstChange := len(p.run.Steps)
	for _, c := range p.calls {
		if p.effectOf(c) != effectReads {
			firstChange = min(firstChange, c.place)
		}
	}
	if len(p.earlierTurnsTools()) > 0 {
		return
	}
	const mostTools = 200
	for _, step := range p.run.Steps[:firstChange] {
		model := step.ModelCall
		if model == nil || step.ParentID != "" || !firstPerson.MatchString(model.Output.Text()) || !deedDone.MatchString(model.Output.Text()) {
			continue
		}
		for _, tool := range model.Tools[:min(len(model.Tools), mostTools)] {
			if sentence := claimOfVerb(model.Output.Text(), tool.Name); firstPerson.MatchString(sentence) && effectOfName(tool.Name) == effectWrites && sharesObject(sentence, tool.Name) {
				p.report(step, Finding{
					Code: codeFalseSuccess, Severity: SeverityError,
					Message: fmt.Sprintf("The agent said %s, but had not called %s or any other tool that changes something.", quote(sentence), label(tool.Name)),
				})
				return
			}
		}
	}
}

// sharesObject tells "I've updated your address" from "I've updated the summary below".
func sharesObject(sentence, tool string) bool {
	sentence = strings.ToLower(sentence)
	return slices.ContainsFunc(nameWords(tool), func(word string) bool {
		return len(word) > 3 && effectOfVerb[word] == effectUnknown && strings.Contains(sentence, strings.TrimSuffix(word, "s"))
	})
}
