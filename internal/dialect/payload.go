package dialect

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/internal/pyrepr"
	"github.com/backstep-dev/backstep/trajectory"
)

// readPayload turns a span's general input and output into what its kind of step needs. Most
// formats have only those two, holding whatever the traced function took and returned.
func (a *assembly) readPayload(n *node) {
	switch n.kind {
	case trajectory.KindToolCall:
		if n.arguments == nil && n.input != nil {
			a.readArguments(n)
		}
		if n.result == nil && n.output != nil {
			a.readResult(n)
		}
		if n.result != nil && n.outcome == "" && strings.HasPrefix(*n.result, "[{") {
			n.result = new(message.ResultText(gjson.Parse(*n.result)))
		}
	case trajectory.KindRetrieval:
		fill(&n.retrieval.Query, mainText(first(n.input), "query", "query_str", "str_or_query_bundle", "input"))
		if n.retrieval.Documents == nil {
			documents := first(n.output)
			if listed := message.Parse(documents).Get("documents", "nodes", "results", "output"); listed.IsArray() {
				documents = listed.Raw
			}
			if n.retrieval.Documents = readDocuments(documents); n.retrieval.Documents != nil {
				n.output = nil
			}
		}
	case trajectory.KindCritique:
		if n.critique == (trajectory.Critique{}) {
			n.critique = readVerdict(first(n.output))
		}
	default:
	}
}

func first(candidates []string) string {
	if len(candidates) == 0 {
		return ""
	}
	return candidates[0]
}

func (a *assembly) readArguments(n *node) {
	if call, ok := a.solePart(n.input[0], trajectory.PartToolCall); ok && call.ToolName == n.toolName() && !call.Omitted {
		n.arguments = &call.Content
		fill(&n.callID, call.CallID)
		return
	}
	if content := soleContent(n.input[0]); content != nil {
		n.arguments = content
		return
	}
	given := parameters(n.input[0])
	if o := message.Parse(given); o.Has("input_str") {
		given = pyrepr.OrJSON(o.Text("input_str"))
	} else if inner := pyrepr.OrJSON(o.Get("input").Str); len(o) == 1 && canon.Valid(inner) && message.Parse(inner) != nil {
		given = inner
	}
	if message.Parse(given) != nil {
		n.arguments = &given
	} else {
		// A lone value does not say which parameter it was for.
		n.soleArgument = given
	}
}

func (a *assembly) readResult(n *node) {
	returned := message.Unquote(*cmp.Or(soleContent(n.output[0]), &n.output[0]))
	o, inner := message.Parse(returned), returned
	if len(o) == 1 && o.Has("output") || len(o) == 2 && o.Has("output") && o.Has("kwargs") {
		inner = o.Text("output")
	}
	if result, ok := a.solePart(inner, trajectory.PartToolResult); ok && result.CallID != "" {
		returned, n.failed = result.Content, n.failed || result.IsError
		fill(&n.callID, result.CallID)
	} else if o.Has("tool_name") && o.Has("raw_output") {
		returned, n.failed = o.Text("raw_output"), n.failed || o.Get("is_error").Bool()
	}
	// A function that threw has returned nothing, whatever stands in for that.
	if !n.failed || returned != "{}" && returned != "null" {
		n.result = &returned
	}
}

// soleContent unwraps a tool's input or output that was written as one message of the role tool.
func soleContent(content string) *string {
	if !strings.HasPrefix(content, `[{"role":"tool","content":"`) {
		return nil
	}
	if list := gjson.Parse(content).Array(); len(list) == 1 && len(message.ParseObject(list[0])) == 2 {
		return new(list[0].Get("content").Str)
	}
	return nil
}

// solePart reads content that is a message of one part.
func (a *assembly) solePart(content string, kind trajectory.PartType) (trajectory.Part, bool) {
	if messages := a.messages.Read(content, trajectory.RoleAssistant).Messages; len(messages) == 1 && len(messages[0].Parts) == 1 {
		return messages[0].Parts[0], messages[0].Parts[0].Type == kind
	}
	return trajectory.Part{}, false
}

// parameters returns what a function was called with, without the args and kwargs around it.
func parameters(input string) string {
	input = pyrepr.OrJSON(message.Unquote(input))
	o := message.Parse(input)
	named, positional := o.Get("kwargs"), o.Get("args").Array()
	switch {
	case !named.IsObject() || !o.Has("args") && len(o) > 1:
		return input
	case len(positional) == 0:
		return named.Raw
	case len(positional) == 1 && len(message.ParseObject(named)) == 0:
		return message.TextOf(positional[0])
	}
	return input
}

// mainText returns the text that matters in a function's input or output: itself if it is text, or
// else its only field or the first of the named ones. It returns nothing for other JSON.
func mainText(content string, names ...string) string {
	for range 3 {
		content = parameters(content)
		o := message.Parse(content)
		if o == nil {
			if strings.HasPrefix(content, "[") && canon.Valid(content) {
				return ""
			}
			return content
		}
		if content = o.Text(names...); len(o) == 1 && content == "" {
			for _, value := range o.All {
				content = value.Str
			}
		}
	}
	return ""
}

// readDocuments reads a JSON list of retrieved documents, each an object or plain text.
func readDocuments(list string) []trajectory.Document {
	parsed := gjson.Parse(list)
	if !parsed.IsArray() {
		return nil
	}
	var documents []trajectory.Document
	for _, item := range parsed.ForEach {
		o := message.ParseObject(item)
		score := o.Float("score")
		if inner := o.Object("kwargs", "node", "document"); inner != nil {
			o = inner
		}
		document := trajectory.Document{ID: o.Text("id", "id_"), Content: message.ResultText(o.Get("content", "text", "page_content", "pageContent")), Score: score}
		if document.ID == "" && document.Content == "" {
			document.Content = item.String()
		}
		documents = append(documents, document)
	}
	return documents
}
