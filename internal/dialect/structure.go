package dialect

import (
	"regexp"
	"slices"
	"strings"
)

// This file lists the attributes that hold no content. A new format adds its own.

// maxStructureBytes is the longest name or id that stays.
const maxStructureBytes = 256

var structuralMetadata = []string{
	"conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "threadId", "user_id", "userId", "release", "revision_id", "environment",
	"langgraph_node", "langgraph_step", "langgraph_checkpoint_ns", "ls_provider", "ls_model_name",
}

var (
	// measure matches the keys that stay if their value is a number.
	measure = regexp.MustCompile(`(?i)usage|tokens\b|token_count|\bcost|duration|latency|time_to_first|msTo|_ms$|status_code$|^gen_ai\.request\.`)

	structure = regexp.MustCompile(`^(?:` + strings.Join([]string{
		`(?:service|telemetry\.(?:sdk|distro)|deployment|process\.runtime|os|cloud|otel\.scope)\.[\w.]+|host\.(?:name|arch)|k8s\.\w+\.(?:name|uid)`,
		`(?:user|enduser|session)\.id|(?:error|exception)\.type|event\.name|server\.(?:address|port)|http\.(?:request\.)?method|(?:rpc|db)\.system(?:\.name)?`,
		`backstep\.(?:step\.(?:kind|name|origin)|critique\.(?:passed|score)|routing\.(?:type|from|decision|candidates)|approval\.(?:granted|by)|stop\.reason|error\.class` +
			`|retry\.count|agent\.path|tool\.outcome|experiment|task\.id|trial|attempt|fork\.\w+|value\.(?:kind|name)|label\.(?:source|author|category|grader|wrong_finding))`,
		`gen_ai\.(?:system|(?:operation|provider|agent|workflow|tool|prompt|evaluation)\.name|(?:agent|conversation|response|data_source|tool\.call)\.id|(?:request|response)\.model` +
			`|response\.finish_reasons?|prompt\.version|tool\.(?:type|status)|output\.type|handoff\.(?:from|to)_agent|evaluation\.score\.(?:value|label)|guardrail\.triggered)`,
		`openinference\.span\.kind|agent\.name|graph\.node\.(?:id|name)|tool\.(?:name|id)|tool_call\.id|prompt\.id|guardrail\.triggered|openai\.api\.type`,
		`llm\.(?:provider|system|user|finish_reason|(?:request\.|response\.)?model_name|request\.type|response\.(?:finish|stop)_reason|prompt_template\.version)`,
		`traceloop\.(?:span\.kind|(?:entity|workflow)\.name|prompt\.(?:key|version|version_name))|langsmith\.span\.kind`,
		`langfuse\.(?:observation\.(?:type|level|model\.name|prompt\.(?:name|version)|completion_start_time)|(?:session|user)\.id|release|version|environment)`,
		`ai\.(?:operationId|telemetry\.functionId|toolCall\.(?:name|id)|model\.(?:id|provider)|response\.(?:id|model|finishReason))`,
		`mlflow\.(?:spanType|llm\.(?:model|provider)|trace\.(?:session|user))|genkit:(?:name|sessionId|metadata:subtype)`,
		`mastra\.(?:span\.type|completion_start_time|metadata\.resourceId)|haystack\.(?:component\.(?:type|name)|tool\.name)|mcp\.(?:method|tool)\.name`,
		`gcp\.vertex\.agent\.session_id|pydantic_ai\.tool\.deferral\.name`,
		`agent_name|model|stop_reason|success|tool_name|tool_use_id|tool_call_id|request_id|subagent_type|decision`,
	}, "|") + `)$`)
)

func isStructure(key string) bool {
	return structure.MatchString(key) || slices.ContainsFunc(metadataPrefixes, func(prefix string) bool {
		name, found := strings.CutPrefix(key, prefix)
		return found && slices.Contains(structuralMetadata, name)
	})
}
