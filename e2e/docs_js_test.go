package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/demo/scripted"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// jsSnippet returns the first JavaScript under a heading of docs/frameworks.md.
func jsSnippet(t *testing.T, heading string) string {
	_, section, _ := strings.Cut(readFile(t, "../docs/frameworks.md"), "\n### "+heading+"\n")
	return regexp.MustCompile("(?s)```js\n(.*?)```").FindStringSubmatch(section)[1]
}

// installScript writes a script, beside the packages that it imports at the versions of a recorded stack.
func installScript(t *testing.T, stack, source string) string {
	dir, err := filepath.Abs(filepath.Join(binDir, "js", stack))
	must(t, err)
	versions := gjson.Get(readFile(t, filepath.Join(corpus.Dir(), stack, "stack.json")), "packages").Map()
	install := []string{"install", "--prefix", dir, "--ignore-scripts", "--prefer-offline", "--no-audit", "--legacy-peer-deps", "@opentelemetry/api@1"}
	for _, found := range regexp.MustCompile(`(?:from |require\()'((?:@[\w-]+/)?[\w-]+)[\w/]*'`).FindAllStringSubmatch(source, -1) {
		if version, pinned := versions[found[1]]; pinned {
			install = append(install, found[1]+"@"+version.Str)
		} else {
			install = append(install, found[1])
		}
	}
	succeed(t, exec.Command("npm", install...))
	script := filepath.Join(dir, "agent.mjs")
	if strings.Contains(source, "require(") {
		source = "const require = process.getBuiltinModule('module').createRequire(import.meta.url);\n" + source
	}
	must(t, os.WriteFile(script, []byte(source), 0o600))
	return script
}

func runScript(t *testing.T, s *server, node *exec.Cmd, variables ...string) string {
	node.Env = slices.Concat(command("backstep").Env, variables, []string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + s.OTLP, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", "OPENAI_API_KEY=" + modelKey, "NODE_ENV=production",
	})
	return succeed(t, node)
}

const jsAgent = `
const client = new OpenAI(), parameters = { type: 'object', properties: { order_id: { type: 'string' } } };
const lookUp = replayable('lookup_order', ({ order_id }) => (console.log('The tool really ran.'), { order_id, status: 'shipped' }));
const messages = [{ role: 'user', content: await (await import('node:stream/consumers')).text(process.stdin) }];
await trace.getTracer('agent').startActiveSpan('support', async (span) => {
  for (;;) {
    const tools = [{ type: 'function', function: { name: 'lookup_order', parameters } }];
    const reply = (await client.chat.completions.create({ model: 'scripted-large', messages, tools })).choices[0].message;
    if (!reply.tool_calls?.length) break;
    messages.push(reply);
    for (const call of reply.tool_calls) {
      messages.push({ role: 'tool', tool_call_id: call.id, content: JSON.stringify(await lookUp(JSON.parse(call.function.arguments))) });
    }
  }
  span.end();
});
await provider.shutdown();
`

func TestAJavaScriptAgentMadeOfTheDocsSnippetsIsReplayed(t *testing.T) {
	t.Parallel()
	model, err := scripted.Start()
	must(t, err)
	defer model.Close()
	script := installScript(t, "openai-openinference",
		jsSnippet(t, "JavaScript provider")+jsSnippet(t, "OpenInference")+snippets(t, "../docs/program-mode.md", "js")[0]+jsAgent)
	u := demoUser{server: serve(t, "--config", tempFile(t, "backstep.yaml", "providers: [{name: local, api: openai-chat, base_url: '"+model.BaseURL()+"'}]"))}
	node := exec.Command("node", script)
	node.Stdin = strings.NewReader("Where is order 1001?")
	wantPatterns(t, runScript(t, u.server, node, "OPENAI_BASE_URL="+model.BaseURL()), "really ran")
	eventually(t, "the run passes", func() bool { return len(u.runs(t, "verdict=VERDICT_PASS")) == 1 })
	run := u.runs(t, "")[0].GetId()

	fixture := filepath.Join(t.TempDir(), "run.fixture.json")
	u.says(t, 0, words("fixture "+run+" -o "+fixture))
	tested := u.says(t, 0, words("test "+fixture+" --show-output -- node "+script), "^PASS")
	runner := u.begin(t, onPipes, "runner", "--show-output", "--", "node", script)
	u.says(t, 0, words("replay "+run+` --mode program --step 3 --tool-result {"order_id":"1001","status":"lost"}`), "is lost")
	if strings.Contains(tested+runner.output.String(), "really ran") {
		t.Error("a replay ran the tool")
	}
}

// Each set-up loads, and carries a span of that framework's where it needs one.
func TestEveryJavaScriptSetUpInTheDocsExports(t *testing.T) {
	if testing.Short() {
		t.Skip("it installs every framework")
	}
	const (
		span = "(await import('@opentelemetry/api')).trace.getTracer('mine').startSpan('work', { attributes: { 'gen_ai.operation.name': 'chat' } }).end();\n"
		wait = "await new Promise((done) => setTimeout(done, 7000));"
	)
	provider, tried := jsSnippet(t, "JavaScript provider"), 2
	for heading, setUp := range map[string]struct{ stack, before, after string }{
		"Vercel AI SDK":                          {"vercel-ai-7", provider, span + "await provider.shutdown();"},
		"OpenLLMetry":                            {"openai-traceloop", "", "await traceloop.withAgent({ name: 'a' }, () => 1); await traceloop.forceFlush();"},
		"OpenTelemetry's OpenAI instrumentation": {"openai-otel", "", span + "await sdk.shutdown();"},
		"Langfuse":                               {"openai-langfuse", "", "(await import('@langfuse/tracing')).startObservation('a').end(); await provider.shutdown();"},
		"Mastra":                                 {"mastra", "const agents = {};", "mastra.observability.getDefaultInstance().startSpan({ type: 'generic', name: 'a' }).end();" + wait + "await mastra.shutdown();"},
		"Google ADK":                             {"google-adk", "", span + wait},
		"Strands":                                {"strands", "", span + "await provider.shutdown();"},
		"Genkit":                                 {"genkit", "", span + wait},
		"VoltAgent":                              {"voltagent-ai-sdk", "", span + "await observability.shutdown();"},
	} {
		tried++
		t.Run(heading, func(t *testing.T) {
			s := serve(t)
			source := strings.ReplaceAll(setUp.before+jsSnippet(t, heading)+setUp.after, "http://127.0.0.1:4318", s.OTLP)
			runScript(t, s, tool(t, "node", installScript(t, setUp.stack, source)))
			eventually(t, "its span is listed", func() bool { return call(t, s, "/runs", "", &pb.ListRunsResponse{}).GetTotalSize() == 1 })
		})
	}
	if all := len(snippets(t, "../docs/frameworks.md", "js")); all != tried {
		t.Errorf("%d of %d snippets were tried", tried, all)
	}
}
