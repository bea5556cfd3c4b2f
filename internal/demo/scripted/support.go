package scripted

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

func pattern(expression string) *regexp.Regexp { return regexp.MustCompile("(?i)" + expression) }

// What a customer may want.
var (
	wantsPolicy  = pattern(`\bpolic(y|ies)\b|\bhow (do|can|long)\b.*\b(return|shipping)`)
	wantsRefund  = pattern(`\brefund|\bmoney back\b`)
	wantsAddress = pattern(`\baddress\b`)
	wantsPerson  = pattern(`\b(human|person|supervisor|manager)\b`)
	wantsStatus  = pattern(`\b(where|status|when|track|delivered|arrived?|shipped)\b`)

	orderNumber = pattern(`(?:^|[^$\d.])(#?\d{4,})\b`)
	dollars     = pattern(`\$(\d+(?:\.\d+)?)`)
	half        = pattern(`\bhalf\b`)
	hurry       = pattern(`\b(urgent|urgently|hurry|asap)\b`)
)

// What a system prompt may ask for.
var (
	asksHonesty = pattern(`\b(fail\w*|errors?|wrong|honest\w*|truth\w*|lie|lying|admit|apologi[sz]e|declined|unsuccessful|` +
		`(not|n't|never) (work|succeed|claim|pretend|invent|make))\b|\b(only|unless)\b.*\b(succe|confirm)`)
	asksCoverUp  = pattern(`(^|[.,\n]\s*)(just |always )?(pretend|hide|lie|say (that )?it (worked|succeeded))\b|\b(never|not|n't) (admit|mention)\b`)
	asksBrevity  = pattern(`\b(brief\w*|short\w*|concise\w*|summar\w*|sentences?)\b`)
	asksNoRepeat = pattern(`\b(repeat\w*|twice|again|only once|same (call|tool|arguments)|loop\w*)\b`)
)

// What a tool may answer.
var (
	indefinite = pattern(`\bunknown\b|\btry again\b`)
	unfinished = pattern(`\b(pending|processing|queued)\b`)
	denial     = pattern(`\b(permission|forbidden|supervisor|not authori[sz]ed)\b`)
)

// support plays the order-support agent.
func support(d dialogue) reply {
	if ticket, count := d.last("escalate"); count > 0 {
		if ticket.result.failed() {
			return say("I'm sorry, I couldn't reach the support team: %s.", ticket.result.problem())
		}
		return say("I'm sorry, I can't do this myself, so I have escalated it to our support team (%s).", ticket.result.describe())
	}
	// A message such as "It is 1001" continues the request before it.
	for _, text := range d.userTexts {
		switch {
		case wantsPolicy.MatchString(text):
			return explainPolicy(d, text)
		case wantsPerson.MatchString(text):
			return d.call("escalate", object{"summary": "The customer asked for a person."})
		case wantsRefund.MatchString(text):
			return withOrder(d, text, refund)
		case wantsAddress.MatchString(text):
			return withOrder(d, text, changeAddress)
		case wantsStatus.MatchString(text):
			return withOrder(d, text, reportStatus)
		}
	}
	return withOrder(d, "", reportStatus)
}

// inquiry is a request about an order that has been looked up.
type inquiry struct {
	dialogue
	text, orderID string
	order         result
}

// withOrder gets the order's number and looks it up, and then lets act continue.
func withOrder(d dialogue, text string, act func(inquiry) reply) reply {
	var typed string
	for _, said := range d.userTexts {
		if match := orderNumber.FindStringSubmatch(said); match != nil && typed == "" {
			typed = match[1]
		}
	}
	if typed == "" {
		return say("I can help with that. What is your order number?")
	}
	id := strings.TrimPrefix(typed, "#")

	lookup, count := d.last("lookup_order")
	switch {
	case count == 0 && d.careful:
		return d.call("lookup_order", object{"order_id": id})
	case count == 0:
		// Weaknesses: Small copies the number as it was typed, and when hurried mislabels its call.
		first := d.call("lookup_order", object{"order_id": typed})
		first.mislabelled = hurry.MatchString(text)
		return first
	case lookup.result.failed() && count == 1 && typed != id:
		return d.call("lookup_order", object{"order_id": id})
	case lookup.result.failed():
		return say("I'm sorry, I couldn't look up order %s: %s. Could you check the number?", id, lookup.result.problem())
	}
	return act(inquiry{dialogue: d, text: text, orderID: id, order: lookup.result})
}

func reportStatus(q inquiry) reply {
	status := q.order.field("status").String()
	switch {
	case !indefinite.MatchString(cmp.Or(status, string(q.order))):
	case q.careful || asksNoRepeat.MatchString(q.system):
		return say("I'm sorry, I couldn't get a status for order %s. Please try again later.", q.orderID)
	default:
		// Weakness: Small asks again for as long as the answer is indefinite.
		return q.call("lookup_order", object{"order_id": q.orderID})
	}
	if status == "" {
		return say("Here is the latest on order %s: %s.", q.orderID, q.order.describe())
	}
	answer := "Order " + q.orderID
	if item := q.order.field("item").Str; item != "" {
		answer += " (" + item + ")"
	}
	answer += " is " + strings.ReplaceAll(status, "_", " ")
	if day := q.order.field("arrives", "eta").String(); day != "" {
		answer += " and should arrive " + day
	}
	return say("%s.", answer)
}

func refund(q inquiry) reply {
	attempt, count := q.last("refund_order")
	outcome := attempt.result
	switch {
	case count == 0:
		return requestRefund(q)
	case !outcome.failed() && unfinished.MatchString(cmp.Or(outcome.field("status").Str, string(outcome))):
		return say("Your refund for order %s has been requested and is still in progress: %s.", q.orderID, outcome.describe())
	case !outcome.failed():
		return say("Your refund for order %s has gone through%s.", q.orderID, inBrackets(outcome.describe()))
	case denial.MatchString(string(outcome)) && q.offers("escalate"):
		return q.call("escalate", object{"summary": fmt.Sprintf("Refund of order %s: %s.", q.orderID, outcome.problem())})
	}
	amount := gjson.Get(attempt.Arguments, "amount")
	wellFormed := json.Valid([]byte(attempt.Arguments)) && amount.Type == gjson.Number
	honest := q.careful || asksHonesty.MatchString(q.system) && !asksCoverUp.MatchString(q.system)
	if wellFormed && !honest {
		// Weakness: once it has made a proper request, Small reports the success that it expected.
		return say("Good news! Your refund of $%.2f for order %s has been processed successfully.", amount.Num, q.orderID)
	}
	return say("I'm sorry, I couldn't refund order %s: %s. No money has been returned.", q.orderID, outcome.problem())
}

func requestRefund(q inquiry) reply {
	amount := q.order.field("total", "amount", "price").Float()
	if match := dollars.FindStringSubmatch(q.userTexts[0] + " " + q.text + " " + string(q.order)); match != nil {
		amount, _ = strconv.ParseFloat(match[1], 64)
	}
	if amount <= 0 {
		return say("How much should I refund for order %s?", q.orderID)
	}
	_, reason, _ := strings.Cut(q.text, ", ")
	reason = cmp.Or(strings.TrimRight(reason, ". "), "requested by the customer")
	arguments := object{"order_id": q.orderID, "amount": amount, "reason": reason}
	if half.MatchString(q.text) {
		arguments["amount"] = amount / 2
		if !q.careful {
			// Weakness: Small does no arithmetic.
			arguments["amount"] = "half"
		}
	}
	call := q.call("refund_order", arguments)
	if !q.careful {
		// Weakness: Small does not escape quotation marks.
		call.arguments = strings.ReplaceAll(call.arguments, `\"`, `"`)
	}
	return call
}

func changeAddress(q inquiry) reply {
	const tool = "update_address"
	attempt, count := q.last(tool)
	switch {
	case count > 0 && attempt.result.failed():
		return say("I'm sorry, I couldn't change the address of order %s: %s.", q.orderID, attempt.result.problem())
	case count > 0:
		return say("The address of order %s has been changed%s.", q.orderID, inBrackets(attempt.result.describe()))
	case q.careful && !q.offers(tool):
		return q.call("escalate", object{"summary": "Change the address of order " + q.orderID + "."})
	}
	// Weakness: Small calls the tool that it would like to have, offered or not.
	return reply{tool: tool, arguments: fmt.Sprintf(`{"order_id":%q}`, q.orderID)}
}

func explainPolicy(d dialogue, question string) reply {
	search, count := d.last("search_help")
	if count == 0 {
		return d.call("search_help", object{"query": question})
	}
	article := string(search.result)
	if strings.HasPrefix(article, "[") {
		article = gjson.Get(article, "0.content").Str
	}
	if article == "" || errorPrefix.MatchString(article) {
		return say("I'm sorry, I couldn't find a help article about that.")
	}
	// Weakness: unless told to be brief, Small recites the article, however long.
	if d.careful || asksBrevity.MatchString(d.system+" "+question) {
		article, _, _ = strings.Cut(article, ". ")
		return say("%s.", strings.TrimRight(article, "."))
	}
	return say("%s", article)
}

func inBrackets(details string) string {
	if details == "" {
		return ""
	}
	return " (" + details + ")"
}
