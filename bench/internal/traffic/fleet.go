package traffic

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

// Fleet is some agents that share an exporter. Each plays one script after another, and they take turns span by span.
type Fleet struct {
	scripts []*Script
	random  *rand.Rand
	agents  []agent
	turn    int
	// left is how many runs may still begin.
	left int
}

type agent struct {
	script *Script
	text   []byte
	trace  [16]byte
	root   [8]byte
	began  uint64
	clock  uint64
	next   int
}

// Request is the body of an OTLP/HTTP export, with what it holds.
type Request struct {
	Body  []byte
	Spans int
	// Ended are the ids of the runs whose last span is in it.
	Ended []string
}

// NewFleet returns a fleet whose text depends on the seed alone. It plays so many runs, or any number for 0.
func NewFleet(scripts []*Script, agents, runs int, seed uint64) *Fleet {
	if runs == 0 {
		runs = math.MaxInt
	}
	return &Fleet{scripts: scripts, random: rand.New(rand.NewPCG(seed, 0)), agents: make([]agent, agents), left: runs} //nolint:gosec // It must be repeatable.
}

// Retire lets the runs that are under way end, and begins no more.
func (f *Fleet) Retire() { f.left = 0 }

// Fill makes r the next request, of up to so many spans and about so many bytes. It has no spans once all runs have ended.
func (f *Fleet) Fill(r *Request, spans, bytes int) {
	e := encoder(r.Body[:0])
	r.Spans, r.Ended = 0, r.Ended[:0]
	resourceSpans := e.open(1)
	resource := e.open(1)
	for _, pair := range [][2]string{{"service.name", "support"}, {"service.version", "1.4.0"}, {"deployment.environment.name", "production"}, {"telemetry.sdk.language", "python"}} {
		e.attribute(resourceAttributes, pair[0], func() { e.bytes(1, []byte(pair[1])) })
	}
	e.close(resource)
	scopeSpans := e.open(2)
	for idle := 0; r.Spans < spans && len(e) < bytes && idle < len(f.agents); f.turn = (f.turn + 1) % len(f.agents) {
		a := &f.agents[f.turn]
		if a.script == nil && !f.begin(a) {
			idle++
			continue
		}
		idle = 0
		a.write(&e, f.random)
		if r.Spans++; a.next == a.script.Spans() {
			r.Ended, a.script = append(r.Ended, hex.EncodeToString(a.trace[:])), nil
		}
	}
	e.close(scopeSpans)
	e.close(resourceSpans)
	r.Body = e
}

func (f *Fleet) begin(a *agent) bool {
	if f.left == 0 {
		return false
	}
	f.left--
	a.script, a.next = f.scripts[f.random.IntN(len(f.scripts))], 0
	a.text = append(a.text[:0], a.script.text...)
	a.script.places.vary(a.text, f.random)
	binary.BigEndian.PutUint64(a.trace[:], f.random.Uint64())
	binary.BigEndian.PutUint64(a.trace[8:], f.random.Uint64())
	binary.BigEndian.PutUint64(a.root[:], f.random.Uint64())
	// The run is set in the past, so that it ends about now.
	a.began = uint64(time.Now().Add(-time.Duration(a.script.Spans()) * time.Second).UnixNano())
	a.clock = a.began
	return true
}

// value returns a stretch without the comma or the space that follows it.
func (a *agent) value(s stretch) []byte { return a.text[s.start:max(s.start, s.end-1)] }

// write adds the agent's next span. The root comes last, as it does from an SDK.
func (a *agent) write(e *encoder, random *rand.Rand) {
	defer e.close(e.open(2))
	script, start, id := a.script, a.clock, a.root
	e.bytes(1, a.trace[:])
	if a.next++; a.next < script.Spans() {
		binary.BigEndian.PutUint64(id[:], random.Uint64())
		e.bytes(4, a.root[:])
	}
	e.bytes(2, id[:])
	a.clock += uint64(50*time.Millisecond) + random.Uint64N(uint64(1900*time.Millisecond))
	switch {
	case a.next > len(script.spans):
		start = a.began
		e.bytes(5, []byte("invoke_agent "+script.agent))
		e.text("gen_ai.operation.name", "invoke_agent")
		e.text("gen_ai.agent.name", script.agent)
		e.text("gen_ai.conversation.id", hex.EncodeToString(a.root[:]))
		e.text("user.id", "user-"+hex.EncodeToString(a.root[:2]))
	case script.spans[a.next-1].tool != "":
		span := &script.spans[a.next-1]
		e.bytes(5, []byte("execute_tool "+span.tool))
		e.text("gen_ai.operation.name", "execute_tool")
		e.text("gen_ai.tool.name", span.tool)
		e.joined("gen_ai.tool.call.id", "", a.value(span.callID), "")
		e.joined("gen_ai.tool.call.arguments", "", a.value(span.arguments), "")
		e.joined("gen_ai.tool.call.result", "", a.value(span.result), "")
	default:
		a.writeModelCall(e, &script.spans[a.next-1], id)
	}
	e.fixed(7, start)
	e.fixed(8, a.clock)
}

func (a *agent) writeModelCall(e *encoder, span *scriptedSpan, id [8]byte) {
	const bytesPerToken = 4
	script, prompt, reply := a.script, a.value(span.prompt), a.value(span.reply)
	e.bytes(5, []byte("chat "+script.model))
	e.text("gen_ai.operation.name", "chat")
	e.text("gen_ai.provider.name", "openai")
	e.text("gen_ai.request.model", script.model)
	e.text("gen_ai.response.model", script.model)
	e.text("gen_ai.response.id", "chatcmpl-"+hex.EncodeToString(id[:]))
	e.attribute(spanAttributes, "gen_ai.response.finish_reasons", func() {
		list := e.open(5)
		item := e.open(1)
		e.bytes(1, []byte(span.finish))
		e.close(item)
		e.close(list)
	})
	e.number("gen_ai.usage.input_tokens", (len(script.system)+len(script.tools)+len(prompt))/bytesPerToken)
	e.number("gen_ai.usage.output_tokens", len(reply)/bytesPerToken)
	e.attribute(spanAttributes, "gen_ai.input.messages", func() {
		system := script.system
		if len(prompt) == 0 {
			system = strings.TrimSuffix(system, ",")
		}
		text := e.open(1)
		*e = append(append(append(append(*e, '['), system...), prompt...), ']')
		e.close(text)
	})
	e.joined("gen_ai.output.messages", "[", reply[:len(reply)-1], `,"finish_reason":"`+span.finish+`"}]`)
	if script.tools != "" {
		e.text("gen_ai.tool.definitions", script.tools)
	}
}
