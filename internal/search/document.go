package search

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

// How much of one run can be searched.
const (
	maxTextBytes      = 32 << 20
	maxAttributes     = 20_000
	maxValuesOfKey    = 2000
	maxAttributeBytes = 512
)

// Document is what a search reads of a run, beyond its summary.
type Document struct {
	// Text has a line for each distinct text, with a space on both sides of each word.
	Text string
	// Keys and Values are the distinct attributes, in pairs.
	Keys, Values []string
}

// Size is about the bytes that a document takes. A nil one takes none.
func (d *Document) Size() int {
	const perAttribute = 100
	if d == nil {
		return 0
	}
	return len(d.Text) + perAttribute*len(d.Keys)
}

// Index returns the document of a run that was assembled from t. It shares no memory with either.
func Index(t *dialect.Trace, run *trajectory.Run) *Document {
	x := indexer{texts: map[string]bool{"": true}, pairs: map[[2]string]bool{}, valuesOf: map[string]int{}}
	x.say(run.ID, run.Input, run.FinalAnswer)
	latest := map[string]*trajectory.ModelCall{}
	for _, step := range run.Steps {
		x.step(step)
		if call := step.ModelCall; call != nil {
			thread := step.Thread()
			for _, m := range call.Input[call.Repeated(latest[thread]):] {
				x.message(m)
			}
			x.message(call.Output)
			latest[thread] = call
		}
	}
	resources := map[pcommon.Resource]bool{}
	for _, span := range t.Spans {
		if !resources[span.Resource] {
			resources[span.Resource] = true
			x.attributes("", span.Resource.Attributes())
		}
	}
	// Roots come first, so that the limits never cost a run its own attributes.
	for _, roots := range []bool{true, false} {
		for _, span := range t.Spans {
			if span.ParentSpanID().IsEmpty() == roots {
				x.attributes("", span.Attributes())
			}
		}
	}
	x.Text = string(x.words)
	return &x.Document
}

type indexer struct {
	Document
	words    []byte
	texts    map[string]bool
	pairs    map[[2]string]bool
	valuesOf map[string]int
}

func (x *indexer) say(texts ...string) {
	for _, text := range texts {
		if room := maxTextBytes - len(x.words); room > 0 && !x.texts[text] {
			x.texts[text] = true
			x.words = append(appendWords(append(x.words, ' '), unescaped(text[:min(len(text), room)])), '\n')
		}
	}
}

// message leaves out system prompts, whose words would match every run of an agent.
func (x *indexer) message(m *trajectory.Message) {
	if m == nil || m.Role == trajectory.RoleSystem {
		return
	}
	for _, part := range m.Parts {
		if part.Type != trajectory.PartMedia && part.Type != trajectory.PartOther {
			x.say(part.Content)
		}
	}
}

func (x *indexer) step(s *trajectory.Step) {
	x.say(s.Input, s.Output, s.Error)
	switch {
	case s.ToolCall != nil:
		x.say(s.ToolCall.Name)
		for _, text := range []*string{s.ToolCall.Arguments, s.ToolCall.Result} {
			if text != nil {
				x.say(*text)
			}
		}
	case s.Plan != nil:
		x.say(s.Plan.Text)
		x.say(s.Plan.Steps...)
	case s.Retrieval != nil:
		x.say(s.Retrieval.Query)
		for _, document := range s.Retrieval.Documents {
			x.say(document.ID, document.Content)
		}
	case s.Critique != nil:
		x.say(s.Critique.Feedback)
	case s.Routing != nil:
		x.say(s.Routing.Decision, s.Routing.Reason)
	case s.Approval != nil:
		x.say(s.Approval.Arguments)
	}
}

// flattenedContent matches the keys under which emitters spell out a prompt, which is searched as text.
var flattenedContent = regexp.MustCompile(`^(?:llm|gen_ai|retrieval|embedding|reranker)\.[a-z_.]+\.\d+\.`)

// wholeContent is searched as text too.
var wholeContent = []string{"gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"}

func (x *indexer) attributes(prefix string, attributes pcommon.Map) {
	for key, value := range attributes.All() {
		if !slices.Contains(wholeContent, key) && (!strings.ContainsAny(key, "0123456789") || !flattenedContent.MatchString(key)) {
			x.attribute(prefix+key, value)
		}
	}
}

func (x *indexer) attribute(key string, value pcommon.Value) {
	switch kind := value.Type(); {
	case len(key) > maxAttributeBytes, kind == pcommon.ValueTypeBytes, kind == pcommon.ValueTypeEmpty:
	case kind == pcommon.ValueTypeMap:
		x.attributes(key+".", value.Map())
	case kind == pcommon.ValueTypeSlice:
		for _, item := range value.Slice().All() {
			if item.Type() != pcommon.ValueTypeMap {
				x.attribute(key, item)
			}
		}
	// Several frameworks put all of a user's own attributes into one JSON object.
	case strings.HasSuffix(key, "metadata") && strings.HasPrefix(value.Str(), "{"):
		for name, field := range gjson.Parse(value.Str()).ForEach {
			if field.Type != gjson.JSON {
				x.pair(key+"."+name.Str, field.String())
			}
		}
	default:
		x.pair(key, value.AsString())
	}
}

func (x *indexer) pair(key, value string) {
	if max(len(key), len(value)) > maxAttributeBytes || x.pairs[[2]string{key, value}] || len(x.Keys) == maxAttributes || x.valuesOf[key] == maxValuesOfKey {
		return
	}
	x.pairs[[2]string{key, value}] = true
	x.valuesOf[key]++
	x.Keys, x.Values = append(x.Keys, strings.Clone(key)), append(x.Values, strings.Clone(value))
}
