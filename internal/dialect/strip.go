package dialect

import (
	"cmp"
	"reflect"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// This file takes the content out of records. Only what is known to be structure stays, so an
// attribute of an unknown format is dropped.

const (
	// withheldKey marks a span whose content was taken out.
	withheldKey = "backstep.content.withheld"
	// requestedKey holds the names and ids of the calls in a reply that was taken out.
	requestedKey = "backstep.content.requested"
)

// StripTraces removes prompts, replies, arguments, results and all other free text. Kinds, names,
// ids, usage and times stay, as do the attributes for which keep is true.
func StripTraces(traces ptrace.Traces, keep func(key string) bool) {
	s := newStripper(keep)
	for _, resource := range traces.ResourceSpans().All() {
		s.attributes(resource.Resource().Attributes())
		for _, scope := range resource.ScopeSpans().All() {
			s.attributes(scope.Scope().Attributes())
			for _, span := range scope.Spans().All() {
				s.span(Span{Span: span, Resource: resource.Resource(), Scope: scope.Scope()})
			}
		}
	}
}

// StripLogs is [StripTraces] for log records, which lose their bodies.
func StripLogs(logs plog.Logs, keep func(key string) bool) {
	s := newStripper(keep)
	for _, resource := range logs.ResourceLogs().All() {
		s.attributes(resource.Resource().Attributes())
		for _, scope := range resource.ScopeLogs().All() {
			s.attributes(scope.Scope().Attributes())
			for _, record := range scope.LogRecords().All() {
				n := &node{Span: Span{Span: ptrace.NewSpan()}, attrs: attributes{pcommon.NewMap()}, events: []event{logEvent(Log{LogRecord: record})}}
				genAIEventsFormat.read(n)
				offerRequested(n)
				requested := callsOnly(s.read(n.output, trajectory.RoleAssistant))
				record.SetEventName(withoutProse(record.EventName()))
				s.attributes(record.Attributes())
				pcommon.NewValueEmpty().MoveTo(record.Body())
				writer{record.Attributes()}.text(requestedKey, requested)
			}
		}
	}
}

type stripper struct {
	*assembly
	keep func(key string) bool
	// structural remembers what isStructure said.
	structural map[string]bool
}

func newStripper(keep func(string) bool) *stripper {
	return &stripper{assembly: newAssembly(nil), keep: keep, structural: map[string]bool{}}
}

func (s *stripper) facts(span Span) *node {
	nodes := buildTree(&Trace{Spans: []Span{span}})
	readFacts(nodes)
	s.readPayload(nodes[0])
	return nodes[0]
}

func (s *stripper) span(span Span) {
	was := s.facts(span)
	metadata := was.metadata()
	var call *trajectory.ModelCall
	if was.kind == trajectory.KindModelCall {
		call = s.modelCall(was, scope{})
	}
	requested := callsOnly(s.read(was.output, trajectory.RoleAssistant))

	s.attributes(span.Attributes())
	span.Status().SetMessage(gistOf(span.Status().Message()))
	for _, e := range span.Events().All() {
		e.SetName(withoutProse(e.Name()))
		s.attributes(e.Attributes())
	}
	for _, link := range span.Links().All() {
		s.attributes(link.Attributes())
	}

	// Many formats keep facts inside their content. Those that were lost are written again.
	w := writer{span.Attributes()}
	for _, name := range structuralMetadata {
		if _, kept := w.Get("metadata." + name); !kept && len(metadata[name]) <= maxStructureBytes {
			w.text("metadata."+name, metadata[name])
		}
	}
	w.restoreKind(was, s.facts(span))
	w.restore(was, s.facts(span))
	if call != nil {
		w.restoreCall(call, s.modelCall(s.facts(span), scope{}), requested != "")
	}
	if call != nil || was.kind == "" {
		w.text(requestedKey, requested)
	}
	w.PutBool(withheldKey, true)
}

func (w writer) restoreKind(was, is *node) {
	switch was.kind {
	case is.kind:
	case "":
		w.Remove("gen_ai.operation.name")
	case kindAgent:
		w.text("gen_ai.operation.name", "invoke_agent")
	default:
		w.text("backstep.step.kind", string(was.kind))
	}
}

func (w writer) restore(was, is *node) {
	lost := func(key, was, is string) {
		if was != is && len(was) <= maxStructureBytes {
			w.text(key, was)
		}
	}
	lost("backstep.step.name", was.name, is.name)
	lost("gen_ai.agent.name", was.agent, is.agent)
	lost("gen_ai.tool.call.id", was.callID, is.callID)
	lost("gen_ai.prompt.name", was.promptName, is.promptName)
	lost("gen_ai.prompt.version", was.promptVersion, is.promptVersion)
	if is.reportedCost == nil {
		put(w.PutDouble, "backstep.cost.usd", was.reportedCost)
	}
	if was.kind == trajectory.KindCritique && is.critique.Passed == nil && was.critique.Passed != nil {
		w.text("backstep.step.kind", string(was.kind))
		w.PutBool("backstep.critique.passed", *was.critique.Passed)
		put(w.PutDouble, "backstep.critique.score", was.critique.Score)
	}
	if was.failed && !is.failed && !is.paused {
		w.text("error.type", "_OTHER")
	}
	if was.kind == trajectory.KindToolCall && was.outcome == "" && !was.failed && was.result != nil && looksLikeFailure(*was.result) {
		w.text("backstep.tool.outcome", string(trajectory.OutcomeError))
	}
}

func (w writer) restoreCall(was, is *trajectory.ModelCall, asksForTools bool) {
	for _, name := range [][3]string{
		{"gen_ai.provider.name", was.Provider, is.Provider}, {"gen_ai.request.model", was.Model, is.Model}, {"gen_ai.response.model", was.ResponseModel, is.ResponseModel},
	} {
		if name[1] != name[2] && len(name[1]) <= maxStructureBytes {
			w.text(name[0], name[1])
		}
	}
	// With its calls, a reply that stopped reads as one that asks for tools.
	if finish := string(was.FinishReason); was.FinishReason != is.FinishReason && finish != "" && len(finish) <= maxStructureBytes && (!asksForTools || is.FinishReason == "") {
		w.list("gen_ai.response.finish_reasons", []string{finish})
	}
	if !reflect.DeepEqual(was.Usage, is.Usage) {
		w.usage(was.Usage)
	}
}

// callsOnly returns a reply's tool calls without their arguments, or nothing.
func callsOnly(response message.Document) string {
	var calls []trajectory.Part
	if n := len(response.Messages); n > 0 && response.Messages[0].Role == trajectory.RoleAssistant {
		for _, call := range reply(response.Messages).PartsOf(trajectory.PartToolCall) {
			if max(len(call.CallID), len(call.ToolName)) <= maxStructureBytes {
				calls = append(calls, trajectory.Part{Type: call.Type, CallID: call.CallID, ToolName: call.ToolName, Omitted: true})
			}
		}
	}
	if calls == nil {
		return ""
	}
	return "[" + message.WriteMessage(&trajectory.Message{Role: trajectory.RoleAssistant, Parts: calls}) + "]"
}

// offerRequested reads what callsOnly wrote.
func offerRequested(n *node) {
	offer(&n.output, n.attrs.text(requestedKey))
	for _, e := range n.events {
		offer(&n.output, e.attrs.text(requestedKey))
	}
}

// withoutProse is for the name of an event, in which some loggers put their message.
func withoutProse(name string) string {
	if len(name) > maxStructureBytes || strings.ContainsAny(name, " \n") && name != "First Token Stream Event" {
		return "event"
	}
	return name
}

// gistOf keeps of a failure's message only the fixed words that say why a run ended or paused.
func gistOf(failure string) string {
	_, afterList, _ := strings.Cut(failure, "]\n\n")
	if signal := cmp.Or(graphSignal.FindString(failure), graphSignal.FindString(afterList)); strings.Contains(signal, "Interrupt") {
		return "GraphInterrupt"
	} else if signal != "" {
		return "ParentCommand"
	}
	return map[trajectory.StopReason]string{
		trajectory.StopMaxSteps: "max steps", trajectory.StopRefused: "GuardrailTripwire", trajectory.StopTimeout: "deadline exceeded", trajectory.StopCancelled: "context canceled",
	}[reasonForFailure(failure)]
}

func (s *stripper) attributes(attributes pcommon.Map) {
	attributes.RemoveIf(func(key string, value pcommon.Value) bool {
		if s.keep(key) {
			return false
		}
		if key == "exception.message" || key == "error.message" {
			value.SetStr(gistOf(value.AsString()))
			return value.Str() == ""
		}
		structural, known := s.structural[key]
		if !known {
			structural = isStructure(key)
			s.structural[key] = structural
		}
		if !structural && measure.MatchString(key) {
			return message.ParseFloat(value.AsString()) == nil
		}
		return !structural || value.Type() == pcommon.ValueTypeMap || len(value.AsString()) > maxStructureBytes
	})
}
