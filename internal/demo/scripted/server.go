// Package scripted is a stand-in for a language model, behind OpenAI's Chat Completions API.
//
// It is a set of rules that can play both example agents. It keeps no state: a reply depends
// only on the request, so editing a message changes what follows. Small has deliberate weaknesses
// for Backstep's graders to find, and Large has none of them.
package scripted

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// The models that are served.
const (
	Small = "scripted-small"
	Large = "scripted-large"
)

const (
	maxRequestBytes = 16 << 20
	bytesPerToken   = 4
)

// Model is a running server.
type Model struct {
	server  *http.Server
	address string
	stopped chan struct{}
}

// Start serves the models on a free loopback port.
func Start() (*Model, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the scripted model: %w", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", complete)
	m := &Model{
		server:  &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second},
		address: listener.Addr().String(),
		stopped: make(chan struct{}),
	}
	go func() {
		defer close(m.stopped)
		_ = m.server.Serve(listener)
	}()
	return m, nil
}

// BaseURL is the address to give an OpenAI client. It ends in /v1.
func (m *Model) BaseURL() string { return "http://" + m.address + "/v1" }

// Close stops the server.
func (m *Model) Close() error {
	err := m.server.Close()
	<-m.stopped
	return err
}

type object = map[string]any

func complete(w http.ResponseWriter, r *http.Request) {
	var req request
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err == nil {
		err = json.Unmarshal(body, &req)
	}
	if err == nil {
		err = req.validate()
	}
	if err != nil {
		status := http.StatusBadRequest
		if errors.Is(err, errNoSuchModel) {
			status = http.StatusNotFound
		}
		respond(w, status, object{"error": object{"type": "invalid_request_error", "message": err.Error()}})
		return
	}

	said, finishReason := req.limit(decide(req.dialogue()))
	message := object{"role": "assistant", "content": nil}
	if said.text != "" || said.tool == "" {
		message["content"] = said.text
	}
	if said.tool != "" {
		// The position keeps ids apart within a conversation, and the checksum between them.
		id := fmt.Sprintf("call_%d_%08x", len(req.Messages), crc32.ChecksumIEEE([]byte(said.tool+said.arguments)))
		message["tool_calls"] = []object{{"id": id, "type": "function", "function": function{said.tool, said.arguments}}}
	}
	input, output := tokens(len(body)), tokens(len(said.text)+len(said.tool)+len(said.arguments))

	select {
	case <-time.After(latency(req.Model, output)):
	case <-r.Context().Done():
		return
	}
	respond(w, http.StatusOK, object{
		"id": fmt.Sprintf("chatcmpl-%08x", crc32.ChecksumIEEE(body)), "object": "chat.completion",
		"created": time.Now().Unix(), "model": req.Model,
		"choices": []object{{"index": 0, "message": message, "finish_reason": finishReason}},
		"usage":   object{"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output},
	})
}

func decide(d dialogue) reply {
	if d.offers("run_sql") {
		return analyse(d)
	}
	return support(d)
}

// limit cuts a reply off at the request's token limit, and gives its finish reason.
func (r request) limit(said reply) (reply, string) {
	allowed := max(r.MaxTokens, r.MaxCompletionTokens)
	if allowed > 0 && tokens(len(said.text)+len(said.tool)+len(said.arguments)) > allowed {
		kept := said.text[:min(len(said.text), allowed*bytesPerToken)]
		return reply{text: strings.ToValidUTF8(kept, "")}, "length"
	}
	if said.tool != "" && !said.mislabelled {
		return said, "tool_calls"
	}
	return said, "stop"
}

func tokens(bytes int) int { return (bytes + bytesPerToken - 1) / bytesPerToken }

func latency(model string, outputTokens int) time.Duration {
	delay := 30*time.Millisecond + time.Duration(min(outputTokens, 200))*time.Millisecond
	if model == Large {
		return delay * 3 / 2
	}
	return delay
}

func respond(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
