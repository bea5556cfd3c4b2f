package sdk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/backstep-dev/backstep/sdk/internal/genai"
)

// OpenAIMiddleware records the Chat Completions and Responses calls of the official OpenAI client,
// streamed or not, in the run of each call's context:
//
//	client := openai.NewClient(option.WithMiddleware(sdk.OpenAIMiddleware))
func OpenAIMiddleware(req *http.Request, next func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	switch {
	case strings.HasSuffix(req.URL.Path, "/chat/completions"):
		return recordModelCall(genai.OpenAIChat, req, next)
	case strings.HasSuffix(req.URL.Path, "/responses"):
		return recordModelCall(genai.OpenAIResponses, req, next)
	}
	return next(req)
}

// AnthropicMiddleware records the Messages calls of the official Anthropic client, streamed or
// not, in the run of each call's context:
//
//	client := anthropic.NewClient(option.WithMiddleware(sdk.AnthropicMiddleware))
func AnthropicMiddleware(req *http.Request, next func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	if strings.HasSuffix(req.URL.Path, "/messages") {
		return recordModelCall(genai.Anthropic, req, next)
	}
	return next(req)
}

func recordModelCall(api *genai.API, req *http.Request, next func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	if req.Method != http.MethodPost || req.Body == nil {
		return next(req)
	}
	ctx, s := start(req.Context(), nil, "chat", "", trace.WithSpanKind(trace.SpanKindClient))
	if !s.span.IsRecording() {
		return next(req)
	}
	req = req.WithContext(ctx)
	s.setRequest(api, req)

	call := &modelCall{step: s, secrets: secretsOf(req), sent: time.Now()}
	resp, err := next(req)
	if err != nil || resp == nil || resp.Body == nil {
		call.finish(err)
		return resp, err
	}
	call.status, call.body = resp.StatusCode, resp.Body
	call.decoder = api.NewDecoder(strings.Contains(resp.Header.Get("Content-Type"), "text/event-stream"))
	// A client may drop the body unread when its context ends.
	call.unwatch = context.AfterFunc(ctx, func() { call.finish(ctx.Err()) })
	resp.Body = call
	return resp, nil
}

// setRequest records req, and leaves its body ready to be read again.
func (s *step) setRequest(api *genai.API, req *http.Request) {
	s.setLabel("gen_ai.operation.name", "chat")
	s.setLabel("gen_ai.provider.name", api.Provider)
	s.setLabel("server.address", req.URL.Hostname())
	if retries, _ := strconv.Atoi(req.Header.Get("X-Stainless-Retry-Count")); retries > 0 {
		s.span.SetAttributes(attribute.Int("backstep.retry.count", retries))
	}

	// After a failed read the client meets the same error in the rest of the body.
	body, _ := io.ReadAll(io.LimitReader(req.Body, genai.MaxBody))
	req.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), req.Body), req.Body}
	request, ok := api.ParseRequest(body)
	if !ok {
		s.markTruncated()
		return
	}

	s.span.SetName(label("chat " + request.Model))
	s.setLabel("gen_ai.request.model", request.Model)
	s.span.SetAttributes(request.Settings...)
	s.setList("gen_ai.request.stop_sequences", request.StopSequences)
	s.setJSON("gen_ai.input.messages", request.Messages)
	if len(request.System) > 0 {
		s.setJSON("gen_ai.system_instructions", request.System)
	}
	if len(request.Tools) > 0 {
		s.setJSON("gen_ai.tool.definitions", request.Tools)
	}
	if len(request.Extra) > 0 {
		s.setJSON("backstep.request.extra", request.Extra)
	}
}

// modelCall is a response body that decodes a copy of whatever the client reads. It never reads
// ahead, so the client gets the same bytes in the same pieces.
type modelCall struct {
	step    *step
	secrets []string
	sent    time.Time
	status  int
	body    io.ReadCloser
	unwatch func() bool

	mu       sync.Mutex
	decoder  *genai.Decoder
	started  bool
	finished bool
}

func (c *modelCall) Read(p []byte) (int, error) {
	n, err := c.body.Read(p)
	if over := c.observe(p[:n]); over || errors.Is(err, io.EOF) {
		c.unwatch()
		c.finish(nil)
	} else if err != nil {
		c.unwatch()
		c.finish(err)
	}
	return n, err
}

func (c *modelCall) Close() error {
	c.unwatch()
	c.finish(nil)
	return c.body.Close()
}

// observe reports whether a stream has sent its last event.
func (c *modelCall) observe(data []byte) (over bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.finished || len(data) == 0 {
		return false
	}
	over = c.decoder.Feed(data)
	if !c.started && c.decoder.Events > 0 {
		c.started = true
		c.step.span.SetAttributes(attribute.Float64("gen_ai.response.time_to_first_chunk", time.Since(c.sent).Seconds()))
	}
	return over
}

// finish records what has arrived and ends the span. Only the first call counts.
func (c *modelCall) finish(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.finished {
		return
	}
	c.finished = true
	defer c.step.span.End()

	var reply genai.Reply
	if c.decoder != nil {
		reply = c.decoder.Reply()
		c.step.setReply(reply)
	}
	switch {
	case c.status >= http.StatusBadRequest:
		message := fmt.Sprintf("%d %s", c.status, http.StatusText(c.status))
		if reply.Error != "" {
			message += ": " + reply.Error
		}
		c.fail(strconv.Itoa(c.status), message, classOfStatus(c.status))
	case reply.Error != "":
		c.fail("provider_error", reply.Error, "")
	case reply.Complete:
	case err != nil:
		// A url.Error quotes the URL, which may hold a key.
		if inner, ok := errors.AsType[*url.Error](err); ok {
			err = inner.Err
		}
		class := ErrorTransient
		if errors.Is(err, context.Canceled) {
			class = ""
		}
		c.fail(errorType(err), fmt.Sprint(err), class)
	case !reply.Truncated:
		c.fail("incomplete_response", "the response ended, or was closed, before the model had finished", "")
	}
}

func (c *modelCall) fail(errorType, message string, class ErrorClass) {
	for _, secret := range c.secrets {
		message = strings.ReplaceAll(message, secret, "[redacted]")
	}
	c.step.fail(errorType, message)
	c.step.setLabel("backstep.error.class", string(class))
}

func (s *step) setReply(reply genai.Reply) {
	s.setLabel("gen_ai.response.id", reply.ID)
	s.setLabel("gen_ai.response.model", reply.Model)
	s.span.SetAttributes(reply.Usage...)
	var reasons []string
	for _, message := range reply.Messages {
		if message.FinishReason != "" {
			reasons = append(reasons, message.FinishReason)
		}
	}
	s.setList("gen_ai.response.finish_reasons", reasons)
	if len(reply.Messages) > 0 {
		s.setJSON("gen_ai.output.messages", reply.Messages)
	}
	if reply.Truncated {
		s.markTruncated()
	}
}

func classOfStatus(status int) ErrorClass {
	switch {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return ErrorDenied
	case status == http.StatusRequestTimeout, status == http.StatusConflict, status == http.StatusTooManyRequests, status >= 500:
		return ErrorTransient
	}
	return ""
}

// secretsOf lists the request's credentials, which some servers repeat in their error messages.
func secretsOf(req *http.Request) []string {
	// Shorter values are placeholders, and replacing them would garble the message.
	const shortestSecret = 8
	var secrets []string
	for _, fields := range []map[string][]string{req.Header, req.URL.Query()} {
		for name, values := range fields {
			name = strings.ToLower(name)
			if !strings.Contains(name, "auth") && !strings.Contains(name, "key") && !strings.Contains(name, "token") {
				continue
			}
			for _, text := range values {
				if secret := text[strings.LastIndexByte(text, ' ')+1:]; len(secret) >= shortestSecret {
					secrets = append(secrets, secret)
				}
			}
		}
	}
	return secrets
}
