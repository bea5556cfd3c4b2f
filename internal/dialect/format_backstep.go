package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

// backstepFormat reads our own attributes, which name what the GenAI conventions do not.
var backstepFormat = format{
	namespaces: []string{"backstep"},
	structure: `backstep\.(?:step\.(?:kind|name|origin)|critique\.(?:passed|score)|routing\.(?:type|from|decision|candidates)|approval\.(?:granted|by)|stop\.reason|error\.class` +
		`|retry\.count|agent\.path|tool\.outcome|experiment|task\.id|trial|attempt|fork\.\w+|value\.(?:kind|name)|label\.(?:source|author|category|grader|wrong_finding))`,
	read: readBackstep,
}

func readBackstep(n *node) {
	a := n.attrs
	switch kind := trajectory.Kind(strings.ToLower(a.text("backstep.step.kind"))); kind {
	case trajectory.KindPlan:
		n.kind = kind
	case trajectory.KindCritique:
		n.kind = kind
		n.critique = trajectory.Critique{
			Passed:   a.boolean("backstep.critique.passed"),
			Feedback: a.text("backstep.critique.feedback"),
			Score:    a.float("backstep.critique.score"),
		}
	case trajectory.KindRouting:
		n.kind = kind
		n.routing = trajectory.Routing{
			Type:       trajectory.RoutingType(a.text("backstep.routing.type")),
			From:       a.text("backstep.routing.from"),
			Decision:   a.text("backstep.routing.decision"),
			Candidates: a.list("backstep.routing.candidates"),
			Reason:     a.text("backstep.routing.reason"),
		}
	case trajectory.KindApproval:
		n.kind = kind
		n.approval = trajectory.Approval{
			Granted:   a.boolean("backstep.approval.granted"),
			By:        a.text("backstep.approval.by"),
			Tool:      a.text("gen_ai.tool.name"),
			Arguments: a.text("gen_ai.tool.call.arguments"),
		}
	case trajectory.KindInput, trajectory.KindModelCall, trajectory.KindToolCall, trajectory.KindRetrieval, trajectory.KindStop:
		n.kind = kind
	}
	n.plan = trajectory.Plan{Text: a.text("backstep.plan.text"), Steps: a.list("backstep.plan.steps")}
	n.stopReason = trajectory.StopReason(a.text("backstep.stop.reason"))
	n.state = a.text("backstep.state")
	n.errorClass = trajectory.ErrorClass(a.text("backstep.error.class"))
	if retries := a.integer("backstep.retry.count"); retries != nil && *retries > 0 && *retries <= maxRetries {
		n.retries = int(*retries)
	}
	n.settings.Extra = a.text("backstep.request.extra")
	n.agentPath = a.list("backstep.agent.path")
	n.origin = trajectory.Origin(a.text("backstep.step.origin"))
	switch outcome := trajectory.Outcome(a.text("backstep.tool.outcome")); outcome {
	case trajectory.OutcomeOK, trajectory.OutcomeError, trajectory.OutcomeNotExecuted, trajectory.OutcomeUnknown:
		n.outcome = outcome
	}
	n.reportedCost = a.float("backstep.cost.usd")
	n.truncated = a.text("backstep.truncated") == "true" && a.has("gen_ai.request.model")
	n.run = backstepRunFacts(a)
	readResolvable(n)
	offerRequested(n)
}

// maxRetries is beyond any real count, and keeps sums of counts from overflowing.
const maxRetries = 1_000_000

func backstepRunFacts(a attributes) runFacts {
	return runFacts{
		experiment: a.text("backstep.experiment"),
		taskID:     a.text("backstep.task.id"),
		trial:      a.text("backstep.trial"),
		fork: trajectory.Fork{
			ParentRunID:  a.text("backstep.fork.run_id"),
			ParentStepID: a.text("backstep.fork.step_id"),
			ReplayID:     a.text("backstep.fork.replay_id"),
			Mode:         a.text("backstep.fork.mode"),
		},
	}
}
