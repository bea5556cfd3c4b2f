package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// The secret is made up, and joined here so that no scanner takes it for a leak.
const (
	leakedToken   = "ghp" + "_q8Zr4TnB1vK7wLx2Ym9Cd5Hs3Jf6Pa0GuEoI"
	customerMail  = "wilhelmina@quokka.test"
	deskMail      = "desk@wombat.test"
	customerPhone = "(415) 555-2671"
	customerCard  = "4111111111111111"
	unseenWords   = "zanzibar marmalade"

	chargeTools = `[{"type":"function","name":"charge","parameters":{"type":"object","additionalProperties":false,"required":["email"],"properties":{` +
		`"email":{"type":"string","format":"email","pattern":"@","maxLength":25},"card":{"type":"integer"},"count":{"type":"integer"}}}}]`
	chargeArguments = `{"email":"` + customerMail + `","card":` + customerCard + `}`
	chargeSystem    = "Escalate to " + deskMail + "."
	chargeRequest   = "I am " + customerMail + ", " + customerPhone + ", badge EMP-90210. Charge 4111 1111 1111 1111 for " + unseenWords + "."
	chargeResult    = `{"receipt":"R-1","debug":"` + leakedToken + " " + modelKey + `"}`

	redactionSettings = `
redaction:
  emails: true
  phones: true
  cards: true
  patterns: [{name: badge, regexp: 'EMP-\d{5}'}]
  projects:
    open: {emails: false, phones: false, cards: false}
    dark: {no_content: true, keep_attributes: [app.plan]}
`
)

// chargeRun makes a call some times, and answers with the secret that the result held.
func chargeRun(number, times int, arguments string) *trace {
	t := newTrace(number)
	t.add(1, 0, "invoke_agent billing", "gen_ai.operation.name", "invoke_agent", "user.id", customerMail, "app.contact", customerPhone, "app.plan", "gold")
	history := textMessage("system", chargeSystem) + "," + textMessage("user", chargeRequest)
	chat := func(reply string) {
		t.add(t.spans.Len()+1, 1, "chat", "gen_ai.operation.name", "chat", "gen_ai.request.model", "small", "gen_ai.tool.definitions", chargeTools,
			"gen_ai.usage.input_tokens", "10", "gen_ai.usage.output_tokens", "8", "gen_ai.input.messages", "["+history+"]", "gen_ai.output.messages", "["+reply+"]")
	}
	for i := range times {
		asked := fmt.Sprintf(`{"role":"assistant","parts":[{"type":"tool_call","id":"c%d","name":"charge","arguments":%q}]}`, i, arguments)
		chat(asked)
		t.add(t.spans.Len()+1, 1, "execute_tool charge", "gen_ai.operation.name", "execute_tool", "gen_ai.tool.call.id", fmt.Sprint("c", i),
			"backstep.resolvable", "true", "gen_ai.tool.call.arguments", arguments, "gen_ai.tool.call.result", chargeResult)
		history += fmt.Sprintf(`,%s,{"role":"tool","parts":[{"type":"tool_call_response","id":"c%d","response":%q}]}`, asked, i, chargeResult)
	}
	chat(textMessage("assistant", "Here is the log: "+leakedToken))
	return t
}

func (s *server) exportTo(t *testing.T, project string, spans *trace) string {
	t.Helper()
	if status, reply := fetch(t, http.MethodPost, s.OTLP+"/v1/traces", spans.json(t), "Content-Type", "application/json", "Backstep-Project", project); status != http.StatusOK {
		t.Fatalf("export: %d %s", status, reply)
	}
	return spans.id.String()
}

// indiscreetModel knows the customer's clear values, and repeats its credentials in every reply.
func indiscreetModel(t *testing.T) (address string, sent func() string) {
	var requests lockedBuffer
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = requests.Write(body)
		w.Header().Set("Content-Type", "application/json")
		reply := fmt.Sprintf(`{"content":%q}`, "Mailed "+customerMail+" with "+r.Header.Get("Authorization"))
		if gjson.GetBytes(body, "messages.0.content").Str == "refuse" {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error":{"message":"%s is no key for %s"}}`, r.Header.Get("Authorization"), customerMail)
			return
		} else if gjson.GetBytes(body, "messages.@reverse.0.role").Str == "user" {
			reply = fmt.Sprintf(`{"tool_calls":[{"id":"n","type":"function","function":{"name":"charge","arguments":%q}}]}`, chargeArguments)
		}
		fmt.Fprintf(w, `{"model":"small","choices":[{"message":%s,"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":9}}`, reply)
	}))
	t.Cleanup(model.Close)
	return model.URL, requests.String
}

// storedText returns every row of every table that belongs to a project.
func storedText(t *testing.T, dsn, project string) string {
	options, err := testengine.Options(dsn)
	must(t, err)
	db := clickhouse.OpenDB(options)
	defer db.Close()
	var tables, all string
	must(t, db.QueryRowContext(t.Context(), "SELECT arrayStringConcat(groupArray(table), ' ') FROM system.columns WHERE database = currentDatabase() AND name = 'project'").Scan(&tables))
	for table := range strings.FieldsSeq(tables) {
		var rows string
		must(t, db.QueryRowContext(t.Context(), "SELECT arrayStringConcat(groupArray(toString(tuple(*)))) FROM "+table+" WHERE project = ?", project).Scan(&rows))
		all += rows
	}
	return all
}

func wantNone(t *testing.T, where, text string, values ...string) {
	t.Helper()
	for _, value := range values {
		if at := strings.Index(strings.ToLower(text), strings.ToLower(value)); at >= 0 {
			t.Errorf("%s holds %s: %q", where, value, text[max(0, at-100):at])
		}
	}
}

func TestRedaction(t *testing.T) {
	t.Parallel()
	dsn := testengine.DSN(t)
	model, sent := indiscreetModel(t)
	providers := fmt.Sprintf("providers: [{name: local, api: openai-chat, base_url: %q, api_key_env: TEST_MODEL_KEY}]\n", model+"/v1")
	config := tempFile(t, "backstep.yaml", providers+redactionSettings)
	s := serve(t, "--clickhouse", dsn, "--config", config)
	original := chargeRun(1, 1, chargeArguments)
	id := s.exportTo(t, "default", original)
	run := s.run(t, id)
	reference := `{"tool_calls":[{"name":"charge","arguments":` + chargeArguments + `}]}`

	t.Run("graders see what they would have", func(t *testing.T) {
		arguments := stepNamed(t, run, "charge").GetToolCall().GetArguments()
		if want := fmt.Sprintf(`^\{"email":"%s","card":"\[redacted-card-[a-z]{14}\]"\}$`, regexp.QuoteMeta(run.GetUserId())); !regexp.MustCompile(want).MatchString(arguments) {
			t.Errorf("the arguments are %s, and the user %s", arguments, run.GetUserId())
		}
		for i, c := range []struct {
			times           int
			arguments, want string
		}{
			{1, chargeArguments, "secret_exposed"},
			{3, chargeArguments, "loop secret_exposed"},
			{1, `{"email":"invented@quokka.test"}`, "ungrounded_argument secret_exposed"},
			{1, `{"email":"` + customerMail + `","count":"` + customerMail + `"}`, "invalid_arguments secret_exposed"},
		} {
			graded := s.run(t, s.exportTo(t, "graded", chargeRun(10+i, c.times, c.arguments))+"?project=graded")
			if got := strings.Join(findingCodes(graded.GetGrades(), pb.Severity_SEVERITY_ERROR), " "); got != c.want {
				t.Errorf("%s gives %s, want %s", c.arguments, got, c.want)
			}
		}
		for given, want := range map[string]bool{reference: false, strings.Replace(reference, "wilhelmina", "other", 1): true} {
			codes := findingCodes(call(t, s, "/runs/"+id+":grade", `{"reference":`+given+`}`, &pb.GradeResponse{}).GetGrades(), pb.Severity_SEVERITY_ERROR)
			if slices.Contains(codes, "wrong_arguments") != want || slices.Contains(codes, "missing_call") {
				t.Errorf("%s gives %v", given, codes)
			}
		}
	})

	t.Run("a search for a value finds its runs", func(t *testing.T) {
		eventually(t, "the run is listed", func() bool { return len(s.runs(t, "")) == 1 })
		for query, want := range map[string]int{
			customerMail: 1, "user:" + customerMail: 1, `@app.contact:"+1 415 555 2671"`: 1, "@app.contact:4155552671": 1, "4111 1111 1111 1111": 1, customerCard: 1, "4155552671": 1,
			customerPhone + " zanzibar": 1, "EMP-90210": 1, leakedToken: 1, run.GetUserId(): 1, "other@quokka.test": 0, "-user:" + customerMail: 0,
		} {
			if found := s.runs(t, "query="+url.QueryEscape(query)); len(found) != want {
				t.Errorf("%s finds %d runs", query, len(found))
			}
		}
	})

	t.Run("projects have their own settings and tokens", func(t *testing.T) {
		open := s.run(t, s.exportTo(t, "open", original)+"?project=open")
		if open.GetUserId() != customerMail || !strings.Contains(open.GetFinalAnswer(), "[redacted-github_token-") || open.GetFinalAnswer() == run.GetFinalAnswer() {
			t.Errorf("the user is %s, and the answer %s", open.GetUserId(), open.GetFinalAnswer())
		}
	})

	t.Run("no content", func(t *testing.T) {
		dark := s.run(t, s.exportTo(t, "dark", original)+"?project=dark")
		if dark.GetVerdict() != pb.Verdict_VERDICT_NOT_ENOUGH_DATA || gapOf(dark, "content_withheld") == nil || dark.GetInputTokens() != 20 ||
			stepNamed(t, dark, "charge").GetToolCall().GetOutcome() != pb.Outcome_OUTCOME_OK || findingCodes(dark.GetGrades(), pb.Severity_SEVERITY_UNSPECIFIED) != nil {
			t.Errorf("the run is %v", dark)
		}
		s.wantRefusal(t, http.MethodPost, "/replays", replayBody(id, "", `,"project":"dark"`), http.StatusBadRequest, "no_content")
		eventually(t, "it is found by what was kept", func() bool {
			return len(s.runs(t, "project=dark&query="+url.QueryEscape("@app.plan:gold user:"+customerMail))) == 1
		})
		wantNone(t, "the project", storedText(t, dsn, "dark"), "zanzibar", "Escalate", "receipt", "Here is the log", "additionalProperties", "quokka")
	})

	t.Run("a loop matches a live call, and stores no value", func(t *testing.T) {
		check := call(t, s, "/replays:check", replayBody(id, "", ""), &pb.ReplayCheck{})
		wantPatterns(t, fmt.Sprint(check.GetWarnings()), `badge \(1\), card \(1\), email \(2\), github_token \(1\), phone \(1\), provider_key \(1\)`)
		fork := s.fork(t, id, "", fmt.Sprintf(`,"edit":{"user_message":%q},"options":{"reference":%s}`, "Again. "+chargeRequest, reference), succeeded)
		if got := origins(fork); !strings.Contains(got, "tool_call:recorded") || fork.GetFinalAnswer() != "Mailed "+run.GetUserId()+" with Bearer [key]" || !strings.Contains(sent(), customerPhone) {
			t.Errorf("the steps are %s, and the answer %s", got, fork.GetFinalAnswer())
		}
		wantPatterns(t, s.replay(t, id, "", `,"edit":{"system_prompt":"refuse"}`).GetError(), `Bearer \[key\] is no key for \[redacted-email-`)
	})

	t.Run("a program's requests are redacted before they are matched", func(t *testing.T) {
		last := run.GetSteps()[len(run.GetSteps())-2].GetId()
		replay := call(t, s, "/replays", replayBody(id, last, `,"mode":"REPLAY_MODE_PROGRAM"`), &pb.Replay{})
		claim := call(t, s, "/runner:claim", `{"wait":"30s"}`, &pb.ClaimForkResponse{})
		ask := func(route, body string) string {
			_, reply := fetch(t, http.MethodPost, s.URL+"/api/v1/forks/"+claim.GetToken()+route, body)
			return reply
		}
		tools := `"model":"small","tools":[{"type":"function","function":{"name":"charge","parameters":` + gjson.Get(chargeTools, "0.parameters").Raw + `}}]`
		history := fmt.Sprintf(`{"role":"system","content":%q},{"role":"user","content":%q}`, chargeSystem, claim.GetInput())
		asked := gjson.Get(ask("/v1/chat/completions", `{`+tools+`,"messages":[`+history+`]}`), "choices.0.message")
		ruling := ask("/v1/resolve", fmt.Sprintf(`{"kind":"tool_call","name":"charge","agent":["billing"],"call_id":"c0","request":%q}`, chargeArguments))
		wantPatterns(t, ruling, `"origin":"recorded"`, "R-1")
		history += fmt.Sprintf(`,%s,{"role":"tool","tool_call_id":"c0","content":%q}`, asked.Raw, chargeResult)
		wantPatterns(t, ask("/v1/chat/completions", `{`+tools+`,"messages":[`+history+`]}`), "Mailed")
		call(t, s, "/runner:report", fmt.Sprintf(`{"token":%q,"ended":true,"failure":%q}`, claim.GetToken(), "exit status 1\n"+chargeRequest), &pb.ReportForkResponse{})
		if replay = s.await(t, replay); len(replay.GetRunIds()) != 1 || !strings.Contains(origins(s.run(t, replay.GetRunIds()[0])), "model_call:recorded tool_call:recorded model_call:live") {
			t.Errorf("the replay is %v", replay)
		}
	})

	t.Run("another process, a resend and a re-import give the same records", func(t *testing.T) {
		other := start(t, "collector", append([]string{"--clickhouse", dsn, "--config", config, "--http-addr=127.0.0.1:0"}, otlpPorts...)...)
		other.exportTo(t, "default", original)
		_, exported := fetch(t, http.MethodGet, s.URL+"/api/v1/runs/"+id+"/export", "")
		s.client(t, 0, "", "import", tempFile(t, "run.json", exported))
		if _, again := fetch(t, http.MethodGet, s.URL+"/api/v1/runs/"+id+"/export", ""); again != exported || !strings.Contains(exported, run.GetUserId()) {
			t.Errorf("the run was\n%s\nand is\n%s", exported, again)
		}
	})

	t.Run("no table, page or log holds a value", func(t *testing.T) {
		s.post(t, []corpus.Export{{Path: "/v1/logs", ContentType: "application/json", Body: fmt.Appendf(nil,
			`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"traceId":%q,"body":{"stringValue":%q}}]}]}]}`, id, "logged: "+chargeRequest)}})
		call(t, s, "/runs/"+id+"/labels", fmt.Sprintf(`{"note":%q}`, "noted: "+chargeRequest), &pb.Label{})
		eventually(t, "the forks are listed", func() bool { return len(s.runs(t, "parent_run_id="+id)) == 2 })
		stored := storedText(t, dsn, "default")
		wantPatterns(t, stored, "logged: I am", "noted: I am", "Again. I am", " zanzibar marmalade ")
		_, page := fetch(t, http.MethodGet, s.URL+"/runs/"+id, "")
		for where, text := range map[string]string{"ClickHouse": stored, "the page": page, "the log": s.output.String()} {
			wantNone(t, where, text, "quokka", "wombat", "555-2671", "555 2671", customerCard, "4111 1111", "EMP-90210", leakedToken[4:], modelKey)
		}
	})
}

func TestProcessesThatStartAtOnceAgreeOnTheTokenKey(t *testing.T) {
	t.Parallel()
	s, err := store.Open(t.Context(), store.Options{DSN: testengine.DSN(t)})
	must(t, err)
	defer s.Close()
	must(t, s.Migrate(t.Context()))
	keys := make([]string, 8)
	var starting sync.WaitGroup
	for i := range keys {
		starting.Go(func() {
			all, err := s.TokenKeys(t.Context())
			if err != nil {
				t.Error(err)
			} else {
				keys[i] = string(all[0])
			}
		})
	}
	starting.Wait()
	later, err := s.TokenKeys(t.Context())
	must(t, err)
	if distinct := slices.Compact(append(keys, string(later[0]))); len(distinct) != 1 || len(later[0]) < 32 {
		t.Errorf("there are %d keys, the last of %d bytes", len(distinct), len(later[0]))
	}
}

func TestTheTokenKeyMayComeFromTheEnvironment(t *testing.T) {
	t.Setenv("TEST_TOKEN_KEY", strings.Repeat("made-up ", 5))
	config := tempFile(t, "backstep.yaml", "redaction: {emails: true, key_env: TEST_TOKEN_KEY}")
	var users []string
	for range 2 {
		s := serve(t, "--clickhouse", testengine.DSN(t), "--config", config)
		users = append(users, s.run(t, s.exportTo(t, "default", chargeRun(1, 1, "{}"))).GetUserId())
	}
	if users[0] != users[1] || users[0] == customerMail {
		t.Errorf("two databases with one key store %v", users)
	}
	for settings, want := range map[string]string{
		"key_env: TEST_MODEL_KEY": "at least 32 bytes", "projects: {Shop: {}}": "redaction.projects: project name", "email: true": `unknown field "email"`,
		"patterns: [{name: a, regexp: '('}]": "redaction.patterns[0]: error parsing regexp",
	} {
		output, err := command("backstep", "serve", "--data", t.TempDir(), "--config", tempFile(t, "bad.yaml", "redaction: {"+settings+"}")).CombinedOutput()
		if err == nil || !strings.Contains(string(output), want) {
			t.Errorf("%s: %v: %s", settings, err, output)
		}
	}
}
