package e2e

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/demo/scripted"
	"github.com/backstep-dev/backstep/sdk"
	"github.com/backstep-dev/backstep/transcript"
)

func TestEveryGoSnippetInTheDocsIsInThisFile(t *testing.T) {
	t.Parallel()
	source, found := readFile(t, "docs_go_test.go"), 0
	for _, page := range docPages(t) {
		for _, snippet := range snippets(t, page, "go") {
			pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(strings.Fields(snippet), " ")), ` // \.\.\. `, ".*")
			if found++; !regexp.MustCompile(pattern).MatchString(strings.Join(strings.Fields(source), " ")) {
				t.Errorf("no test runs this, of %s:\n%s", page, snippet)
			}
		}
	}
	if found == 0 {
		t.Error("there are no snippets")
	}
}

type (
	Order     struct{ Status string }
	orderBook map[string]Order
	shopAgent struct{}
)

func (b orderBook) Find(_ context.Context, id string) (Order, error) { return b[id], nil }

//nolint:errcheck // It is as the docs have it.
func (shopAgent) Answer(ctx context.Context, question string) (said string, err error) {
	request := openai.ChatCompletionNewParams{
		Model: scripted.Large, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)},
		Tools: []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "lookup_order"})},
	}
	orders, id := orderBook{"1001": {"shipped"}}, "1001"
	err = func() error {
		recorder, err := sdk.Setup(ctx, sdk.WithServiceName("shop"))
		if err != nil {
			return err
		}
		defer recorder.Shutdown(ctx)

		client := openai.NewClient(option.WithMiddleware(sdk.OpenAIMiddleware))

		answer, err := recorder.Run(ctx, sdk.Agent{Name: "support", Input: question}, func(ctx context.Context) (string, error) {
			reply, err := client.Chat.Completions.New(ctx, request)
			if err != nil {
				return "", err
			}
			asked := reply.Choices[0].Message.ToolCalls[0]
			call := sdk.ToolCall{Name: asked.Function.Name, ID: asked.ID, Arguments: asked.Function.Arguments}
			order, err := sdk.Tool(ctx, call, func(ctx context.Context) (Order, error) {
				return orders.Find(ctx, id)
			})
			if err != nil {
				return "", err
			}
			text := "It has " + order.Status + "."
			sdk.Stop(ctx, sdk.StopCompleted)
			return text, nil
		})
		said = answer
		return err
	}()
	return said, err
}

func toolResult(ctx context.Context, call sdk.ToolCall, work func(context.Context) (string, error)) (string, error) {
	result, err := sdk.Tool(ctx, call, work)
	if errors.Is(err, sdk.ErrReplayStopped) {
		return "", err // not a result to show the model
	}
	return result, nil
}

func TestTheGoSnippetsRun(t *testing.T) {
	model, err := scripted.Start()
	must(t, err)
	defer model.Close()
	s, agent := serve(t), shopAgent{}
	for _, variable := range os.Environ() {
		if name := regexp.MustCompile(`^(OTEL|OPENAI|BACKSTEP)_\w+`).FindString(variable); name != "" {
			t.Setenv(name, "")
		}
	}
	t.Setenv("OPENAI_BASE_URL", model.BaseURL())
	t.Setenv("OPENAI_API_KEY", modelKey)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", s.OTLP)
	t.Setenv("BACKSTEP_SERVER", s.URL)

	ids, err := sdk.Capture(t.Context(), func(ctx context.Context) error {
		_, err := agent.Answer(ctx, "Where is order 1001?")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	report, err := sdk.Client{}.Grade(t.Context(), ids[0], `{"tool_calls": [{"name": "lookup_order"}]}`)
	if err != nil {
		t.Fatal(err)
	}
	if err := report.Err(); err != nil {
		t.Error(err) // The findings, and a link to the run.
	}

	if _, err := toolResult(t.Context(), sdk.ToolCall{Name: "pay"}, func(context.Context) (string, error) { return "", sdk.ErrReplayStopped }); err == nil {
		t.Error("a stopped replay became a result")
	}
	must(t, gradeChat(t, `[{"role":"user","content":"Hi"},{"role":"assistant","content":"Hello"}]`, "", &grading.Reference{Outputs: []string{"bye"}}, nil))
}

func gradeChat(t *testing.T, messages, tools string, reference *grading.Reference, policy *grading.Policy) error {
	run, err := transcript.Read(messages, tools)
	if err != nil {
		return err
	}
	report := grading.Evaluate(run, grading.Options{Reference: reference, Policy: policy})
	if report.FirstFault.Code != "missing_output" {
		t.Errorf("got %v", report.FirstFault)
	}
	return nil
}
