package dialect

import (
	"strings"
	"time"

	"github.com/backstep-dev/backstep/trajectory"
)

// kindAgent marks a span that stands for an agent or a workflow. It is no step, but names the
// steps inside it. A span with no kind at all is plumbing.
const kindAgent trajectory.Kind = "agent"

// kindPlumbing is a format's word that a span is no step, so that no later format makes it one.
const kindPlumbing trajectory.Kind = "plumbing"

// commonKind reads a kind of span in the words that the tracing products share.
func commonKind(name string) trajectory.Kind {
	switch strings.ToLower(name) {
	case "", "span", "unknown":
		return ""
	case "llm", "chat_model", "generation", "model":
		return trajectory.KindModelCall
	case "tool":
		return trajectory.KindToolCall
	case "agent", "workflow", "flow":
		return kindAgent
	case "retriever", "reranker", "memory":
		return trajectory.KindRetrieval
	case "evaluator", "guardrail":
		return trajectory.KindCritique
	}
	return kindPlumbing
}

// facts is what the formats found on one span. A format sets only what is still unknown, so one
// span may mix several of them.
type facts struct {
	kind trajectory.Kind
	// name is the tool's or the step's name, and agent the agent that the span says it belongs to.
	name, agent string
	// agentPath overrides the path that the span tree gives.
	agentPath []string
	// delegate names the agent that runs inside a tool call and has no span of its own.
	delegate string

	// Content is JSON in any message shape, or plain text. Where a span holds it more than once,
	// the fullest is used.
	system, input, output, tools []string

	provider, model, responseModel string
	promptName, promptVersion      string
	settings                       trajectory.Settings
	finishReason                   string
	timeToFirstToken               *time.Duration
	usage                          trajectory.Usage
	reportedCost                   *float64
	// answerTools are the tools by whose call the model gives its final answer.
	answerTools []string

	callID            string
	arguments, result *string
	outcome           trajectory.Outcome
	// soleArgument is the value of a tool's one argument, where the span does not name it.
	soleArgument string

	plan      trajectory.Plan
	retrieval trajectory.Retrieval
	critique  trajectory.Critique
	routing   trajectory.Routing
	approval  trajectory.Approval
	// stopReason is the agent's own word, on a stop span or on the agent's span.
	stopReason trajectory.StopReason

	failed       bool
	errorType    string
	errorMessage string
	errorClass   trajectory.ErrorClass
	retries      int
	state        string
	origin       trajectory.Origin

	resolvable bool
	attempts   []trajectory.Attempt
	// value is set on the span of a clock reading or a random value.
	value *trajectory.Value

	// truncated is the emitter's word that it cut a prompt.
	truncated bool
	// paused marks a span that ended to wait for a person, with the question that it asked.
	paused   bool
	question string
	// implied are the steps that the span tells of without being them, such as the edge to a node.
	implied     []*trajectory.Step
	ownMetadata flat

	run runFacts
}

// awaitPerson notes a pause. Frameworks raise one as an exception, but it is no failure.
func (f *facts) awaitPerson(question string) { f.paused, f.question = true, question }

// runFacts describe the whole run, whichever span or resource holds them.
type runFacts struct {
	conversationID, userID, release, environment string
	experiment, taskID, trial                    string
	fork                                         trajectory.Fork
}

// fill sets a fact that is still unknown.
func fill[T comparable](fact *T, value T) {
	var unknown T
	if *fact == unknown {
		*fact = value
	}
}

// offer adds the values that are not empty to a span's candidates for some content.
func offer(candidates *[]string, values ...string) {
	for _, value := range values {
		if value != "" {
			*candidates = append(*candidates, value)
		}
	}
}

func fillSettings(settings *trajectory.Settings, other trajectory.Settings) {
	fill(&settings.Temperature, other.Temperature)
	fill(&settings.TopP, other.TopP)
	fill(&settings.MaxTokens, other.MaxTokens)
	fill(&settings.Seed, other.Seed)
	fill(&settings.Extra, other.Extra)
	if settings.StopSequences == nil {
		settings.StopSequences = other.StopSequences
	}
}

func (r *runFacts) fill(other runFacts) {
	fill(&r.conversationID, other.conversationID)
	fill(&r.userID, other.userID)
	fill(&r.release, other.release)
	fill(&r.environment, other.environment)
	fill(&r.experiment, other.experiment)
	fill(&r.taskID, other.taskID)
	fill(&r.trial, other.trial)
	fill(&r.fork, other.fork)
}
