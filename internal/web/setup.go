package web

import (
	"crypto/rand"
	_ "embed"
	"encoding/hex"
	"strconv"
	"strings"
	"time"
)

// sampleTrace is an OTLP/JSON request in the GenAI conventions, with $TRACE for its id and $NOW for Unix seconds.
//
//go:embed sample_trace.json
var sampleTrace string

// setup holds the ways to send a first run.
type setup struct {
	// knowsEndpoint is false when the snippets hold a placeholder for the collector's host.
	knowsEndpoint            bool
	needsKey                 bool
	variables, curl, program string
}

func newSetup(endpoint, project string, needsKey bool) setup {
	s := setup{knowsEndpoint: endpoint != "", needsKey: needsKey}
	if endpoint == "" {
		endpoint = "http://COLLECTOR:4318"
	}
	var traceID [16]byte
	_, _ = rand.Read(traceID[:]) // It never fails.
	payload := strings.NewReplacer(
		"$TRACE", hex.EncodeToString(traceID[:]),
		"$NOW", strconv.FormatInt(time.Now().Unix()-1, 10),
	).Replace(sampleTrace)

	s.variables = "export OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint + "\nexport OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
	var pairs []string
	s.curl = "curl '" + endpoint + "/v1/traces'"
	addHeader := func(name, value string) {
		pairs, s.curl = append(pairs, name+"="+value), s.curl+` -H "`+name+": "+value+`"`
	}
	if project != defaultProject {
		addHeader("Backstep-Project", project)
	}
	if needsKey {
		addHeader("x-api-key", "$BACKSTEP_KEY")
	}
	if pairs != nil {
		s.variables += "\nexport OTEL_EXPORTER_OTLP_HEADERS=" + strings.Join(pairs, ",")
	}
	s.curl += " -H 'Content-Type: application/json' --data-binary @- <<'JSON'\n" + payload + "JSON"
	s.program = sampleProgram
	return s
}

const sampleProgram = `import "github.com/backstep-dev/backstep/sdk"

recorder, err := sdk.Setup(ctx)
if err != nil {
	return err
}
defer recorder.Shutdown(ctx)

client := openai.NewClient(option.WithMiddleware(sdk.OpenAIMiddleware))
agent := sdk.Agent{Name: "support", Input: question}
answer, err := recorder.Run(ctx, agent, func(ctx context.Context) (string, error) {
	return yourAgent(ctx, client, question)
})`
