package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func TestCollectorsAndUIDoTheJobAsSeparateProcesses(t *testing.T) {
	t.Parallel()
	dsn := testengine.DSN(t)
	var collectors []*server
	for shard := range 2 {
		collectors = append(collectors, start(t, "collector", append([]string{"--clickhouse", dsn, "--http-addr=127.0.0.1:0", fmt.Sprintf("--shard=%d/2", shard)}, otlpPorts...)...))
	}
	ui := start(t, "ui", append([]string{"--clickhouse", dsn, "--config", newProvider(t).config}, dashboardPorts...)...)

	recordings := corpus.Load(t, "vercel-ai-7/*")
	for _, recording := range recordings {
		for i := range recording.Exports {
			collectors[i%2].post(t, recording.Exports[i:i+1])
		}
		recording.Check(t, ui.seen(t, recording))
	}
	eventually(t, "both shards are settled", func() bool { return len(ui.runs(t, "")) == len(recordings) && len(ui.runs(t, "running=true")) == 0 })

	original := newTrace(1).addRoot().addLookup("Error: timeout", "Your order has been shipped.")
	collectors[0].export(t, original.json(t))
	parent := ui.run(t, original.id.String())
	fork := ui.fork(t, parent.GetId(), parent.GetFirstFault().GetStepId(), `,"edit":{"tool_result":"late"}`, succeeded)
	eventually(t, "a collector has graded the fork", func() bool {
		forks := ui.runs(t, "parent_run_id="+parent.GetId())
		return len(forks) == 1 && forks[0].GetVerdict() == pb.Verdict_VERDICT_PASS
	})
	for url, want := range map[string]string{
		ui.URL + "/runs/" + fork.GetId(): "The order is late",
		ui.URL + "/readyz":               "ok",
		collectors[0].URL + "/readyz":    "ok",
		collectors[0].URL + "/metrics":   "backstep_",
	} {
		if status, body := fetch(t, http.MethodGet, url, ""); status != http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("%s: %d, and no %q", url, status, want)
		}
	}
}
