package app

import (
	"strings"

	"github.com/alecthomas/kong"
)

// examples holds what follows each command's name.
var examples = map[string][]string{
	"backstep serve":          {"--demo", "--config backstep.yaml --data /var/lib/backstep"},
	"backstep doctor":         {"", "--config backstep.yaml"},
	"backstep grade":          {"traces/ chats.jsonl.gz", "runs.jsonl --policy policy.yaml --format junit"},
	"backstep import":         {"traces/ chats.jsonl.gz"},
	"backstep export":         {"--verdict fail -o failed.jsonl"},
	"backstep compare":        {"RUN OTHER"},
	"backstep policy init":    {"-o policy.yaml"},
	"backstep policy check":   {"policy.yaml"},
	"backstep policy try":     {"policy.yaml"},
	"backstep regrade":        {"--project shop"},
	"backstep replay":         {"RUN --list-steps", "RUN --step 6 --tool-result shipped", "RUN --system-prompt @new.txt --samples 10 --control"},
	"backstep blame":          {"RUN --max-cost 2"},
	"backstep runner":         {"-- python agent.py"},
	"backstep fixture":        {"RUN -o tests/refund.fixture.json"},
	"backstep runs":           {"verdict:fail tool:refund_order since:24h", "ORD-10517"},
	"backstep show":           {"RUN", "RUN --step 6"},
	"backstep tool-calls":     {"tool:refund_order since:30d -o refunds.csv"},
	"backstep dataset add":    {"refunds tasks.csv", "refunds --run RUN --tag regression"},
	"backstep dataset export": {"refunds@3 -o refunds.yaml"},
	"backstep dataset list":   {"", "refunds"},
	"backstep dataset remove": {"refunds TASK"},
	"backstep dataset delete": {"refunds"},
	"backstep eval":           {"tasks.yaml --trials 5 --baseline baseline.json -- python agent.py"},
	"backstep gate":           {"nightly-42 --baseline nightly-41"},
	"backstep experiments":    {"--project shop"},
	"backstep judge":          {"RUN"},
	"backstep key create":     {"support-agent --project shop --scope ingest"},
	"backstep key list":       {"--project '*'"},
	"backstep key revoke":     {"ID"},
	"backstep audit-log":      {"--project '*'"},
	"backstep delete":         {"--user alice@example.com --dataset-copies --yes"},
	"backstep backup":         {"backstep.tar.zst"},
	"backstep restore":        {"backstep.tar.zst"},
	"backstep mcp":            {"--project shop"},
	"backstep test":           {"tests/ -- python agent.py"},
	"backstep completion":     {"bash >> ~/.bashrc"},
	"collector":               {"--clickhouse clickhouse://db:9000/backstep --shard 0/2"},
	"ui":                      {"--clickhouse clickhouse://db:9000/backstep --coordinator http://ui-0:7420"},
}

func addExamples(parser *kong.Kong) error {
	for _, command := range append(parser.Model.Leaves(false), parser.Model.Node) {
		name := command.FullPath()
		if len(examples[name]) > 0 {
			command.Detail = "Examples:\n"
		}
		for _, example := range examples[name] {
			command.Detail += "\n  " + strings.TrimSpace(name+" "+example)
		}
	}
	return nil
}
