package dialect

import (
	"cmp"

	"go.opentelemetry.io/collector/pdata/ptrace"
)

// openTelemetryFormat reads what any span may hold: its status, its exception, and who it served.
var openTelemetryFormat = format{
	structure: `(?:service|telemetry\.(?:sdk|distro)|deployment|process\.runtime|os|cloud|otel\.scope)\.[\w.]+|host\.(?:name|arch)|k8s\.\w+\.(?:name|uid)` +
		`|(?:user|enduser|session|conversation)\.id|(?:error|exception)\.type|event\.name|server\.(?:address|port)|http\.(?:request\.)?method|(?:rpc|db)\.system(?:\.name)?`,
	read: readOpenTelemetry,
}

func readOpenTelemetry(n *node) {
	fill(&n.errorType, n.attrs.text("error.type"))
	n.failed = n.failed || n.Status().Code() == ptrace.StatusCodeError || n.errorType != ""
	fill(&n.errorMessage, cmp.Or(n.Status().Message(), n.attrs.text("error.message")))
	for _, e := range n.events {
		if e.name == "exception" {
			fill(&n.errorType, e.attrs.text("exception.type"))
			fill(&n.errorMessage, e.attrs.text("exception.message"))
		}
	}
	n.run.fill(openTelemetryRunFacts(n.attrs))
}

func openTelemetryRunFacts(a attributes) runFacts {
	return runFacts{
		conversationID: a.text("gen_ai.conversation.id", "session.id", "conversation.id"),
		userID:         a.text("user.id", "enduser.id"),
		release:        a.text("service.version"),
		environment:    a.text("deployment.environment.name", "deployment.environment"),
	}
}

// failure returns the message of a span that failed, and nothing for one that did not.
func (f *facts) failure() string {
	if !f.failed || f.paused {
		return ""
	}
	return cmp.Or(f.errorMessage, f.errorType, unexplained)
}

const unexplained = "failed, with no message"
