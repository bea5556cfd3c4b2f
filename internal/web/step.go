package web

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// messagesAtOnce is how many messages of a prompt are shown, or unfolded, at a time.
const messagesAtOnce = 20

// foldedMessages is the number of leading messages that a model call's pane folds away.
func foldedMessages(call *pb.ModelCall) int {
	n := len(call.GetInput())
	return min(max(int(call.GetRepeatedMessages()), n-messagesAtOnce, 0), n)
}

// earlierMessages opens the fold in a prompt.
func (s *server) earlierMessages(c echo.Context) error {
	req := &pb.GetStepRequest{RunId: c.Param("id"), Id: c.QueryParam("step"), Project: c.QueryParam("project")}
	step, err := s.runs.GetStep(c.Request().Context(), req)
	if err != nil {
		return err
	}
	call := step.GetModelCall()
	to, err := numberParam(c, "before", 0, len(call.GetInput()))
	if err != nil {
		return err
	}
	src := s.site(req.GetProject()).source(req.GetRunId(), "step", req.GetId())
	return render(c, http.StatusOK, promptMessages(src, call, max(to-messagesAtOnce, 0), to))
}

func stepFacts(step *pb.Step) []fact {
	facts := []fact{
		{"Agent", strings.Join(step.GetAgentPath(), " › ")},
		{"Started", clock(step.GetStartTime())},
		{"Duration", elapsed(step)},
	}
	if call := step.GetToolCall(); call != nil {
		facts = append(facts, fact{"Outcome", outcomeWords(call.GetOutcome())}, fact{"Call id", call.GetCallId()})
	}
	if call := step.GetModelCall(); call != nil {
		facts = append(facts, modelFacts(call)...)
	}
	if routing := step.GetRouting(); routing != nil {
		facts = append(facts, fact{"Type", words(routing.GetType())}, fact{"From", routing.GetFrom()})
	}
	return append(facts, fact{"Error class", words(step.GetErrorClass())}, fact{"Retries", unlessZero(step.GetRetryCount())})
}

func modelFacts(call *pb.ModelCall) []fact {
	var facts []fact
	if wait := call.GetTimeToFirstToken(); wait != nil {
		facts = append(facts, fact{"First token", duration(wait.AsDuration())})
	}
	facts = append(facts, fact{"Provider", call.GetProvider()}, fact{"Model", call.GetModel()})
	if call.GetResponseModel() != call.GetModel() {
		facts = append(facts, fact{"Answered by", call.GetResponseModel()})
	}
	facts = append(facts, usageFacts(call.InputTokens, call.CacheReadTokens, call.CacheWriteTokens, call.OutputTokens, call.ReasoningTokens, call.CostUsd)...)
	return append(facts,
		fact{"Finish", call.GetFinishReason()},
		fact{"Temperature", optional(call.Temperature, decimal)},
		fact{"Top p", optional(call.TopP, decimal)},
		fact{"Max tokens", optional(call.MaxTokens, number)},
		fact{"Seed", optional(call.Seed, func(seed int64) string { return strconv.FormatInt(seed, 10) })},
		fact{"Stop sequences", quotedList(call.GetStopSequences())},
		fact{"Prompt", call.GetPromptName()},
		fact{"Prompt version", call.GetPromptVersion()},
	)
}

// quotedList makes white space visible, which is often all that a stop sequence is.
func quotedList(texts []string) string {
	var quoted []string
	for _, text := range first(texts, maxItems) {
		quoted = append(quoted, strconv.Quote(head(text, maxFact)))
	}
	return strings.Join(quoted, ", ")
}

func outcomeWords(outcome pb.Outcome) string {
	switch outcome {
	case pb.Outcome_OUTCOME_UNSPECIFIED:
		return ""
	case pb.Outcome_OUTCOME_OK:
		return "OK"
	default:
		return words(slug(outcome, "OUTCOME_"))
	}
}

// decision words a yes or a no that the trace may not hold.
func decision(value *bool, yes, no string) string {
	switch {
	case value == nil:
		return "Not recorded"
	case *value:
		return yes
	default:
		return no
	}
}

func roleClass(role string) string {
	switch role {
	case "system", "user", "assistant", "tool":
		return "role-" + role
	default:
		return "role-other"
	}
}
