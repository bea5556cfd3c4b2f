package importer

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/labelled"
)

func gunzip(t *testing.T, path string) string {
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	plain, err := gzip.NewReader(file)
	must(t, err)
	content, err := io.ReadAll(plain)
	must(t, err)
	return string(content)
}

// Each file's calls are counted by the names of its spans, in its text. Where layers record one
// model call, the innermost is counted. A handoff is no tool call.
func TestLabelledSpanFilesHaveTheCallsThatTheirSpansShow(t *testing.T) {
	t.Parallel()
	for name, calls := range map[string]struct{ model, tool string }{
		"agentevals-dev/helm":                                   {`openai\.chat`, `execute_tool \w+`},
		"agentevals-dev/k8s":                                    {`openai\.chat`, `execute_tool \w+`},
		"agentevals-dev/tempo_export_with_batches":              {`openai\.chat`, `execute_tool \w+`},
		"mozilla-ai/OPENAI_trace":                               {`call_llm [^"]+`, `execute_tool \w+`},
		"mozilla-ai/TINYAGENT_trace":                            {`call_llm [^"]+`, `execute_tool \w+`},
		"strands-agents/openai_agents_genai_adot_spans":         {`chat [^"]+`, `execute_tool \w+`},
		"strands-agents/openai_agents_genai_live_spans":         {`openai\.response`, `\w+\.tool`},
		"strands-agents/openai_agents_openinference_adot_spans": {`response`, `\w+_numbers`},
		"strands-agents/openai_agents_openinference_live_spans": {`response`, `\w+_numbers|ask_\w+`},
		"strands-agents/pydantic_ai_live_spans":                 {`chat [^"]+`, `execute_tool \w+`},
		"strands-agents/smolagents_live_spans":                  {`LiteLLMModel\.generate`, `\w+Tool`},
	} {
		t.Run(name, func(t *testing.T) {
			raw := gunzip(t, filepath.Join(labelled.Dir(t), "otel", name+".json.gz"))
			named := func(pattern string) int {
				return len(regexp.MustCompile(`[^\\]"(?:name|operationName)": ?"(?:`+pattern+`)"`).FindAllString(raw, -1))
			}
			run := readClean(t, raw, 1).run()
			var tools []string
			for _, step := range run.Steps {
				if step.ToolCall != nil {
					tools = append(tools, step.ToolCall.Name)
				}
			}
			t.Log(named(calls.model), "model calls;", named(calls.tool), "tool calls:", tools)
			expect(t, "some model calls were counted", named(calls.model) > 0, true)
			expect(t, "the model calls", run.Totals().ModelCalls, named(calls.model))
			tools = slices.DeleteFunc(tools, func(name string) bool { return strings.HasPrefix(name, "transfer_to_") })
			expect(t, "the tool calls", len(tools), named(calls.tool))
		})
	}
}
