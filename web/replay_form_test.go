package web

import (
	"net/url"
	"strings"
	"testing"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func TestOnlyWhatTheUserChangedIsAnEdit(t *testing.T) {
	// A browser posts every line break as CRLF.
	check := func(recorded, posted string, want *string) {
		t.Helper()
		form := replayForm{
			runView: &runView{run: &pb.Run{Steps: []*pb.Step{{}}}},
			inputs:  []formInput{{editField: editFields[0], recorded: recorded}},
			samples: "1",
		}
		form.fill(url.Values{"tool_result": {posted}})
		request, err := form.request()
		if err != nil {
			t.Fatal(err)
		}
		if got := request.GetEdit(); (got.ToolResult == nil) != (want == nil) || want != nil && got.GetToolResult() != *want {
			t.Errorf("the edit is {%v}", got)
		}
	}
	check("a\nb", "a\r\nb", nil)
	check("a\rb\x00", "a\r\nb\uFFFD", nil)
	check("a\nb", "a\r\nc", new("a\nc"))
	check("a\r\nb", "a\r\nc", new("a\r\nc"))
	check("a", "", new(""))
	check(strings.Repeat("a", maxEditable+1), "", nil)
	check(strings.Repeat("a", maxEditable+1), "b", new("b"))
}
