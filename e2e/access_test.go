package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/labstack/echo/v4"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/web"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const adminKey = "made-up-admin-key-for-the-tests"

// needs says what each method and route needs, apart from how the server comes to that. "server" is admin of all projects.
var needs = map[string]string{
	"nothing": `GET/healthz GET/readyz GET/metrics GET/api/v1/openapi.json GET/static/:version/:name /api/v1/forks/{token} /api/v1/forks/{token}/
		POST/api/internal/{service}/{method} GET/sign-in GET/sign-in/provider GET/sign-in/callback POST/sign-in POST/sign-out`,
	"ingest": `PlanExperiment ReportTrial /api/v1/otlp/ OTLP/HTTP OTLP/gRPC`,
	"read": `ListRuns GetRun GetStep GetModelRequest GetMedia ListSpans GetSpan CompareRuns GradeRun GradeTranscript GradeBatch ListGraders GetReplay ListReplays
		DraftPolicy TryPolicy ListDatasets GetDataset GetExperiment ListExperiments GateExperiment ListLabels GetReviewQueue GetAgreement
		MeasureRuns ListFacets ListViews ListAlerts ListProjects GET/api/v1/runs/{id}/export GET/api/v1/export GET/api/v1/tool-calls
		GET/ GET/runs GET/suggestions GET/runs/:id GET/runs/:id/steps GET/runs/:id/messages GET/runs/:id/conversation GET/runs/:id/turns GET/runs/:id/graph
		GET/runs/:id/forks GET/runs/:id/spans GET/runs/:id/text GET/runs/:id/curl GET/runs/:id/media GET/runs/:id/rule GET/replays/:id GET/compare GET/overview
		GET/review GET/experiments GET/experiment GET/experiment/figures GET/datasets GET/datasets/:name GET/datasets/:name/file GET/datasets/:name/task
		GET/alerts GET/graders GET/agreement GET/policy GET/projects POST/policy/draft POST/policy/try`,
	"review": `PutLabel DeleteLabel ChangeDataset PutView DeleteView GET/add-to-dataset POST/add-to-dataset POST/views POST/views/delete POST/runs/:id/notes
		POST/review/request POST/review/verdict POST/review/undo POST/datasets POST/datasets/:name/task POST/datasets/:name/task/delete`,
	"replay": `CheckReplay CreateReplay CancelReplay ResumeReplay BlameRun JudgeRun ClaimFork ReportFork GET/runs/:id/replay GET/runs/:id/blame GET/replay
		POST/runs/:id/replay POST/runs/:id/replay/check POST/runs/:id/replay/messages POST/runs/:id/blame POST/runs/:id/blame/check POST/runs/:id/judge
		POST/replay POST/replay/check POST/replays/:id/cancel POST/replays/:id/resume`,
	"admin": `RegradeRuns DeleteDataset DeleteRuns CreateKey ListKeys RevokeKey ListAuditEvents POST/policy/regrade POST/datasets/:name/delete
		GET/settings GET/settings/audit-log GET/settings/delete POST/settings POST/settings/revoke POST/settings/delete`,
	"server": `GET/api/v1/backup POST/api/v1/restore`,
}

var (
	// mayDo lists what a key with each role, or with one scope, may do in its own project.
	mayDo = map[string]string{
		"viewer": "read", "reviewer": "read review", "engineer": "ingest read review replay", "admin": "ingest read review replay admin",
		"ingest": "ingest", "replay": "read replay",
	}
	// ofNoProject are the methods whose requests name none.
	ofNoProject = []string{"GradeTranscript", "ListGraders", "ListProjects", "ReportFork"}
)

// door is one way to a method or a route. knock asks about a project, and gives the refusal, if any, and all that came back.
type door struct {
	rule, way string
	knock     func(key, project string) (codes.Code, string)
}

// holdings are what the project "theirs" has. Each text in it holds secretWord.
type holdings struct{ run, step, replay string }

const secretWord = "zanzibar"

// request fills in every field that can name something of theirs.
func (h holdings) request(method protoreflect.MethodDescriptor, project string) (proto.Message, map[string]string) {
	values := map[string]string{
		"project": project, "id": h.run, "run_id": h.run, "other_id": h.run, "step_id": h.step, "name": "tasks", "token": "none",
	}
	switch name := string(method.Name()); {
	case name == "GetStep":
		values["id"] = h.step
	case strings.HasSuffix(name, "Replay"):
		values["id"] = h.replay
	case name == "DeleteRuns" && project == "theirs" || strings.HasPrefix(name, "Delete") && name != "DeleteRuns":
		values["name"], values["run_id"] = "absent", newTrace(404).id.String()
	}
	request := dynamicpb.NewMessage(method.Input())
	var holder protoreflect.Message = request
	if filter := method.Input().Fields().ByName("filter"); filter != nil {
		holder = request.Mutable(filter).Message()
	}
	for name, value := range values {
		if field := holder.Descriptor().Fields().ByName(protoreflect.Name(name)); field != nil {
			holder.Set(field, protoreflect.ValueOfString(value))
		}
	}
	return request, values
}

var pathParameter = regexp.MustCompile(`\{\w+[^}]*\}|/:\w+`)

func knockOnHTTP(t *testing.T, method, address, body, key string, headers ...string) (codes.Code, string) {
	// htmx's header has a page refuse a stranger, in place of sending them to sign in.
	code, reply := fetch(t, method, address, body, append(headers, "X-Api-Key", key, "HX-Request", "true")...)
	if code >= http.StatusInternalServerError {
		t.Errorf("%s %s gives %d: %.300s", method, address, code, reply)
	}
	return map[int]codes.Code{http.StatusUnauthorized: codes.Unauthenticated, http.StatusForbidden: codes.PermissionDenied}[code], reply
}

func knockOnGRPC(t *testing.T, conn *grpc.ClientConn, method string, request, reply proto.Message, pairs ...string) (codes.Code, string) {
	err := conn.Invoke(metadata.AppendToOutgoingContext(context.WithoutCancel(t.Context()), pairs...), method, request, reply)
	if code := status.Code(err); code == codes.Unauthenticated || code == codes.PermissionDenied {
		return code, err.Error()
	}
	return codes.OK, fmt.Sprint(reply, err)
}

func dial(t *testing.T, address string) *grpc.ClientConn {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// methodDoors come from the protos, and from the routes that are declared for them.
func methodDoors(t *testing.T, s *server, h holdings) (doors []door) {
	conn, declared := dial(t, s.GRPC), readFile(t, "../proto/backstep/v1/http.yaml")
	protoregistry.GlobalFiles.RangeFilesByPackage("backstep.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			for j := range file.Services().Get(i).Methods().Len() {
				method := file.Services().Get(i).Methods().Get(j)
				route := regexp.MustCompile(string(method.FullName()) + `\n +(\w+): "?([^"\s]+)`).FindStringSubmatch(declared)
				doors = append(doors, door{string(method.Name()), "gRPC", func(key, project string) (codes.Code, string) {
					request, _ := h.request(method, project)
					name := "/" + string(method.Parent().FullName()) + "/" + string(method.Name())
					return knockOnGRPC(t, conn, name, request, dynamicpb.NewMessage(method.Output()), "authorization", strings.TrimSuffix("Bearer "+key, "Bearer "))
				}}, door{string(method.Name()), "REST", func(key, project string) (codes.Code, string) {
					request, values := h.request(method, project)
					path := pathParameter.ReplaceAllStringFunc(route[2], func(p string) string { return url.PathEscape(values[strings.Trim(p, "{}=*")]) })
					body := ""
					if route[1] == "post" && method.Name() != "PutLabel" {
						body = protojson.Format(request)
					}
					return knockOnHTTP(t, strings.ToUpper(route[1]), s.URL+path+"?name=absent&project="+project, body, key)
				}})
			}
		}
		return true
	})
	return doors
}

// routeDoors come from the dashboard's router, and from the source of the other two, which cannot list their routes.
func routeDoors(t *testing.T, s *server, h holdings) (doors []door) {
	var rules []string
	for _, route := range web.New(web.Options{}).(*echo.Echo).Routes() {
		if route.Method != http.MethodHead {
			rules = append(rules, route.Method+route.Path)
		}
	}
	source := readFile(t, "../internal/api/routes.go") + readFile(t, "../internal/app/wiring.go") + readFile(t, "../internal/app/listen.go")
	for _, found := range regexp.MustCompile(`routes\.Handle(?:Func)?\("(\w*) ?([^"]+)"`).FindAllStringSubmatch(source, -1) {
		if path := found[2]; !strings.HasPrefix(path, "/api/") && path != "/" {
			rules = append(rules, "GET"+path)
		} else if path != "/" && path != "/api/" {
			rules = append(rules, found[1]+path)
		}
	}
	for _, rule := range rules {
		doors = append(doors, door{rule, "HTTP", func(key, project string) (codes.Code, string) {
			method, path, _ := strings.Cut(rule, "/")
			path = strings.NewReplacer("replays/:id", "replays/"+h.replay, ":id", h.run, "{id}", h.run, ":name/delete", "absent/delete", ":name", "tasks", "otlp/", "otlp/v1/traces").Replace(path)
			query := url.Values{"project": {project}, "run": {h.run}, "step": {h.step}, "name": {"tasks"}, "before": {"1"}, "from": {"0"}}
			if !strings.Contains(path, h.run) {
				query.Del("from")
			}
			if method == "" {
				method = http.MethodPost
			}
			code, reply := knockOnHTTP(t, method, s.URL+"/"+path+"?"+query.Encode(), "", key, "Content-Type", "application/x-protobuf", "Backstep-Project", project)
			if strings.Contains(rule, "/sign-in") {
				code = codes.OK // The form comes back with why the attempt failed.
			}
			return code, reply
		}})
	}
	conn := dial(t, s.OTLPGRPC)
	return append(doors, door{"OTLP/HTTP", "HTTP", func(key, project string) (codes.Code, string) {
		return knockOnHTTP(t, http.MethodPost, s.OTLP+"/v1/logs", "{}", key, "Content-Type", "application/json", "Backstep-Project", project)
	}}, door{"OTLP/gRPC", "gRPC", func(key, project string) (codes.Code, string) {
		return knockOnGRPC(t, conn, "/opentelemetry.proto.collector.trace.v1.TraceService/Export", &emptypb.Empty{}, &emptypb.Empty{}, "x-api-key", key, "backstep-project", project)
	}})
}

// callWith is call with a key.
func callWith[M proto.Message](t *testing.T, s *server, key, path, body string, reply M) M {
	t.Helper()
	code, text := fetch(t, map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == ""], s.URL+"/api/v1"+path, body, "Authorization", "Bearer "+key)
	if code != http.StatusOK {
		t.Fatalf("%s gives %d: %s", path, code, text)
	}
	must(t, protojson.Unmarshal([]byte(text), reply))
	return reply
}

func newKey(t *testing.T, s *server, project, scope string) string {
	t.Helper()
	return callWith(t, s, adminKey, "/keys", canon.Marshal(map[string]any{"project": project, "name": scope, "scopes": []string{scope}}), &pb.Key{}).GetSecret()
}

func fillTheirProject(t *testing.T, s *server) (h holdings) {
	key := newKey(t, s, "theirs", "admin")
	run := newTrace(1).addRoot().addLookup(secretWord, "It is in "+secretWord+".")
	for name, value := range map[string]string{"gen_ai.agent.name": secretWord, "backstep.experiment": "tasks", "backstep.task.id": secretWord} {
		run.spans.At(0).Attributes().PutStr(name, value)
	}
	if code, reply := fetch(t, http.MethodPost, s.OTLP+"/v1/traces", run.json(t), "Content-Type", "application/json", "X-Api-Key", key); code != http.StatusOK {
		t.Fatal(reply)
	}
	h.run = run.id.String()
	eventually(t, "their run is listed", func() bool { return len(callWith(t, s, key, "/runs", "", &pb.ListRunsResponse{}).GetRuns()) == 1 })
	h.step = callWith(t, s, key, "/runs/"+h.run, "", &pb.Run{}).GetSteps()[3].GetId()
	h.replay = callWith(t, s, key, "/replays", replayBody(h.run, h.step, `,"edit":{"system_prompt":"`+secretWord+`"}`), &pb.Replay{}).GetId()
	callWith(t, s, key, "/datasets/tasks", `{"tasks": [{"input": "`+secretWord+`"}]}`, &pb.Dataset{})
	callWith(t, s, key, "/runs/"+h.run+"/labels", `{"verdict": "fail", "note": "`+secretWord+`"}`, &pb.Label{})
	callWith(t, s, key, "/views", `{"view": {"name": "`+secretWord+`"}}`, &pb.View{})
	callWith(t, s, key, "/keys", `{"name": "`+secretWord+`", "scopes": ["read"]}`, &pb.Key{})
	return h
}

func TestEveryRouteAndMethodKeepsToItsRule(t *testing.T) {
	t.Parallel()
	s := serve(t, "--admin-key", adminKey, "--config", newProvider(t).config)
	h := fillTheirProject(t, s)
	needOf, keys := map[string]string{}, map[string]string{}
	for need, rules := range needs {
		for rule := range strings.FieldsSeq(rules) {
			needOf[rule] = need
		}
	}
	for role := range mayDo {
		keys[role] = newKey(t, s, "ours", role)
	}
	theirViewer, shown, walked := newKey(t, s, "theirs", "viewer"), 0, map[string]bool{}

	for _, d := range slices.Concat(methodDoors(t, s, h), routeDoors(t, s, h)) {
		need := needOf[d.rule]
		if walked[d.rule] = true; need == "" {
			t.Errorf("%s has no rule in this test", d.rule)
			continue
		}
		want := func(who, key, project string, refusal codes.Code) {
			if need == "nothing" {
				refusal = codes.OK
			}
			if got, reply := d.knock(key, project); got != refusal || strings.Contains(reply, secretWord) {
				t.Errorf("%s by %s, for %s in the project %q: got %s, want %s: %.200s", d.rule, d.way, who, project, got, refusal, reply)
			}
		}
		want("a stranger", "", "theirs", codes.Unauthenticated)
		want("a wrong key", "bsk_WRONG", "theirs", codes.Unauthenticated)
		for role, key := range keys {
			own, foreign := codes.PermissionDenied, codes.PermissionDenied
			if slices.Contains(strings.Fields(mayDo[role]), need) {
				own = codes.OK
			}
			if slices.Contains(ofNoProject, d.rule) {
				foreign = own
			}
			// In its own project, a key asks for what has their ids.
			want(role, key, "ours", own)
			want(role, key, "theirs", foreign)
		}
		want("admin", keys["admin"], "", map[bool]codes.Code{true: codes.PermissionDenied}[need == "server"])
		if _, reply := d.knock(theirViewer, "theirs"); strings.Contains(reply, secretWord) {
			shown++
		}
	}
	for rule := range needOf {
		if !walked[rule] {
			t.Errorf("%s has a rule, and was not found", rule)
		}
	}
	// Without this, a walk that asked for nothing real would pass too.
	if shown < 40 {
		t.Errorf("only %d doors show the project's own viewer its data", shown)
	}
	if run := callWith(t, s, theirViewer, "/runs/"+h.run, "", &pb.Run{}); len(run.GetSteps()) == 0 {
		t.Error("their run is gone")
	}
	t.Logf("%d rules, of which %d doors show data", len(walked), shown)
}
