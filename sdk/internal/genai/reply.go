package genai

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/otel/attribute"
)

// Reply is what a model answered, as far as it has arrived.
type Reply struct {
	ID, Model string
	// Messages holds one message for each choice.
	Messages []Message
	Usage    []attribute.KeyValue
	// Error is the provider's account of a failure.
	Error string
	// Complete is set once the provider has said all that it meant to.
	Complete bool
	// Truncated is set when the response was too large to decode.
	Truncated bool
}

// stream accumulates a provider's server-sent events.
type stream interface {
	// add reports whether the event is the last one.
	add(event gjson.Result) (last bool)
	reply() Reply
}

// Decoder reads a response body in whatever pieces it arrives.
type Decoder struct {
	// Events counts the streamed events so far.
	Events int

	api    *API
	stream stream
	// pending is the body so far, or of a stream, the unfinished line.
	pending   []byte
	data      []byte
	failure   string
	over      bool
	truncated bool
}

// NewDecoder returns a decoder of server-sent events if streamed, and otherwise of one JSON object.
func (a *API) NewDecoder(streamed bool) *Decoder {
	d := &Decoder{api: a}
	if streamed {
		d.stream = a.newStream()
	}
	return d
}

// Feed takes the next piece of the body, and reports whether a stream has sent its last event.
func (d *Decoder) Feed(piece []byte) (over bool) {
	if d.truncated || len(d.pending)+len(d.data)+len(piece) > MaxBody {
		d.truncated, d.pending, d.data = true, nil, nil
		return false
	}
	for d.stream != nil && !d.over {
		line, rest, found := bytes.Cut(piece, []byte("\n"))
		if !found {
			break
		}
		d.pending, piece = append(d.pending, line...), rest
		d.endLine()
	}
	d.pending = append(d.pending, piece...)
	return d.over
}

func (d *Decoder) endLine() {
	line := bytes.TrimSuffix(d.pending, []byte("\r"))
	d.pending = d.pending[:0]
	if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
		d.data = append(append(d.data, data...), '\n')
	} else if len(line) == 0 {
		d.endEvent()
	}
}

func (d *Decoder) endEvent() {
	data := bytes.TrimSpace(d.data)
	d.data = d.data[:0]
	if string(data) == "[DONE]" {
		d.over = true
	} else if event, ok := parse(data); ok {
		d.Events++
		d.failure = errorText(event)
		d.over = d.failure != "" || d.stream.add(event)
	}
}

// Reply returns what has been decoded. Call it once, after the last Feed.
func (d *Decoder) Reply() Reply {
	var reply Reply
	if d.stream != nil {
		if !d.over {
			d.endLine()
			d.endEvent()
		}
		reply = d.stream.reply()
		reply.Complete = reply.Complete || d.over
	} else if body, ok := parse(d.pending); ok {
		reply = d.api.readReply(body)
		reply.Complete = true
		d.failure = errorText(body)
	}
	reply.Error = cmp.Or(d.failure, reply.Error)
	reply.Truncated = d.truncated
	d.pending, d.data = nil, nil
	return reply
}

func errorText(body gjson.Result) string {
	if failure := body.Get("error"); failure.Type != gjson.Null {
		return cmp.Or(failure.Get("message").Str, failure.String())
	}
	if body.Get("type").Str == "error" {
		return cmp.Or(body.Get("message").Str, body.Raw)
	}
	return ""
}

// usageFields maps the conventions' names, after "gen_ai.usage.", to paths in a provider's usage.
type usageFields map[string]string

// read leaves out the counts that the provider did not report.
func (f usageFields) read(usage gjson.Result) []attribute.KeyValue {
	var counts []attribute.KeyValue
	for name, path := range f {
		if count := usage.Get(path); count.Type == gjson.Number {
			counts = append(counts, attribute.Int64("gen_ai.usage."+name, count.Int()))
		}
	}
	return counts
}

// indexed holds the things that a stream builds up side by side, under the provider's numbers.
type indexed[T any] map[int64]*T

func (m *indexed[T]) at(index int64) *T {
	if *m == nil {
		*m = indexed[T]{}
	}
	if (*m)[index] == nil {
		(*m)[index] = new(T)
	}
	return (*m)[index]
}

func (m *indexed[T]) inOrder() []*T {
	var items []*T
	for _, index := range slices.Sorted(maps.Keys(*m)) {
		items = append(items, (*m)[index])
	}
	return items
}
