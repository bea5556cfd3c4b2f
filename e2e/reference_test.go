package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// bookingTranscript searches, is refused a seat, and then books and pays together.
const bookingTranscript = `{"messages":[{"role":"user","content":"Book seats 4A and 4B to New York for 120.02, as customer 9007199254740993."},
	{"role":"assistant","tool_calls":[{"id":"1","type":"function","function":{"name":"search","arguments":"{\"to\":\"new  york\",\"limit\":5}"}}]},
	{"role":"tool","tool_call_id":"1","content":"one flight"},
	{"role":"assistant","tool_calls":[{"id":"2","type":"function","function":{"name":"hold","arguments":"{\"seat\":\"4A\"}"}}]},
	{"role":"tool","tool_call_id":"2","content":"Error: seats cannot be held"},
	{"role":"assistant","tool_calls":[
		{"id":"3","type":"function","function":{"name":"pay","arguments":"{\"amount\":120.02,\"customer\":9007199254740993}"}},
		{"id":"4","type":"function","function":{"name":"book","arguments":"{\"seats\":[\"4B\",\"4A\"]}"}}]},
	{"role":"tool","tool_call_id":"3","content":"paid"},{"role":"tool","tool_call_id":"4","content":"booked"},
	{"role":"assistant","content":"Both seats are booked."}]}`

func TestReference(t *testing.T) {
	t.Parallel()
	s := serve(t)
	body := func(reference string) string {
		return `{"transcript":` + bookingTranscript + `,"reference":` + reference + `}`
	}
	// check compares the errors, each written as "message code path expected actual".
	check := func(t *testing.T, reference string, want ...string) *pb.GradeResponse {
		t.Helper()
		graded := call(t, s, "/grade", body(reference), &pb.GradeResponse{})
		var got []string
		for _, grade := range graded.GetGrades() {
			for _, f := range grade.GetFindings() {
				if f.GetSeverity() == pb.Severity_SEVERITY_ERROR {
					got = append(got, strings.Join(strings.Fields(fmt.Sprintln(f.GetMessageIndex(), f.GetCode(), f.GetPath(), f.GetExpected(), f.GetActual())), " "))
				}
			}
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: got %q, want %q", reference, got, want)
		}
		return graded
	}

	t.Run("each way to match", func(t *testing.T) {
		const inOrder, swapped = `[{"name":"search"},{"name":"book"},{"name":"pay"}]`, `[{"name":"book"},{"name":"pay"},{"name":"search"}]`
		check(t, `{"match":"exact","tool_calls":`+inOrder+`}`)
		check(t, `{"tool_calls":`+swapped+`}`)
		check(t, `{"match":"MATCH_IN_ORDER","toolCalls":`+swapped+`}`, "1 wrong_order")
		check(t, `{"match":"subset","only_tools":["book","cancel"],"tool_calls":[{"name":"book"},{"name":"cancel"}]}`)
		grade := check(t, `{"match":"superset","tool_calls":[{"name":"book"}]}`).GetGrades()[0]
		if grade.GetPrecision() != 1.0/3 || grade.GetRecall() != 1 || grade.GetF1() != 0.5 {
			t.Errorf("the grade is %v", grade)
		}
	})
	t.Run("every option reaches the graders", func(t *testing.T) {
		const calls = `"tool_calls":[
			{"name":"browse","alternatives":[{"name":"search","arguments":{"to":{"$any_of":["NYC","New York"]}}}]},
			{"name":"hold","arguments":{"seat":"4A"}},
			{"name":"book","arguments":{"seats":["4A","4B"]}},
			{"name":"pay","arguments":{"amount":120,"customer":9007199254740992}}]`
		check(t, `{`+calls+`}`, `3 missing_call {"seat":"4A"}`,
			"1 wrong_arguments /limit 5", `1 wrong_arguments /to {"$any_of":["NYC","New York"]} "new york"`,
			"5 wrong_arguments /amount 120 120.02", "5 wrong_arguments /customer 9007199254740992 9007199254740993",
			`5 wrong_arguments /seats/0 "4A" "4B"`, `5 wrong_arguments /seats/1 "4B" "4A"`)
		for _, tolerance := range []string{`"tolerance":0.02`, `"relative_tolerance":0.001`} {
			check(t, `{`+calls+`,"allow_rejected":true,"argument_rules":[{"tool":"search","compare":"partial","loose_text":true},
				{"path":"/seats","unordered":true},{"tool":"pay","only_paths":["/amount"],`+tolerance+`}]}`)
		}
	})
	t.Run("a mistake is refused with its cause", func(t *testing.T) {
		for reference, cause := range map[string]string{
			`{"match":"strict"}`:                      "must be one of any_order, exact",
			`{"argument_rules":[{"unorderd":true}]}`:  "reference.argument_rules[0] has the unknown field",
			`{"tool_calls":[{"name":"f","args":{}}]}`: "reference.tool_calls[0] has the unknown field",
			`[]`: "reference must be an object",
		} {
			if got, reply := fetch(t, http.MethodPost, s.URL+"/api/v1/grade", body(reference)); got != http.StatusBadRequest || !strings.Contains(reply, cause) {
				t.Errorf("%s: got %d %s", reference, got, reply)
			}
		}
	})
	t.Run("a stored run is compared over gRPC", func(t *testing.T) {
		stored := newTrace(1).addRoot().addLookup("shipped", "It has shipped.")
		s.export(t, stored.json(t))
		connection, err := grpc.NewClient(s.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
		must(t, err)
		defer connection.Close()
		reference := &pb.Reference{Match: pb.Match_MATCH_EXACT, ToolCalls: []*pb.ExpectedCall{{Name: "lookup", Arguments: `{"id":8}`}}}
		grade := func() (*pb.GradeResponse, error) {
			return pb.NewGradeServiceClient(connection).GradeRun(t.Context(), &pb.GradeRunRequest{Id: stored.id.String(), Reference: reference})
		}
		if graded, err := grade(); err != nil || graded.GetFirstFault().GetExpected() != "8" || graded.GetFirstFault().GetActual() != "7" {
			t.Errorf("got %v, %v", graded, err)
		}
		reference.ArgumentRules = []*pb.ArgumentRule{{Compare: pb.Compare_COMPARE_IGNORE}}
		if graded, err := grade(); err != nil || graded.GetVerdict() != pb.Verdict_VERDICT_PASS {
			t.Errorf("got %v, %v", graded, err)
		}
		reference.Match = 99
		if _, err := grade(); status.Code(err) != codes.InvalidArgument {
			t.Errorf("an unknown way to match gave %v", err)
		}
	})
}
