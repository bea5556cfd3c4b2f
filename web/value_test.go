package web

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func joined(tokens []token) string {
	var text strings.Builder
	for _, t := range tokens {
		text.WriteString(t.text)
	}
	return text.String()
}

func FuzzLayOutJSON(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` [ [ ], { } ] `, `{"id":9007199254740993,"id":1.0e+2}`, `["a\"","\\",":",null , true]`, "{\"é\" :\r\n[\"日本\"]}\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !isJSONDocument(text) || !utf8.ValidString(text) || len(text) > 500 {
			t.Skip()
		}
		var want bytes.Buffer
		if err := json.Indent(&want, []byte(strings.TrimSpace(text)), "", "  "); err != nil {
			t.Fatal(err)
		}
		for limit := range want.Len() + 1 {
			tokens, complete := layOutJSON(text, limit)
			if got := joined(tokens); got != head(want.String(), limit) || complete != (limit == want.Len()) {
				t.Fatalf("with a limit of %d: %q (complete: %t), want the start of %q", limit, got, complete, want.String())
			}
		}
	})
}

func TestJSONInOtherWhiteSpaceIsText(t *testing.T) {
	for _, text := range []string{"\u00a0{}", "{}\u2028", "\v[1]\f"} {
		if e := (site{}).source("run", "", "").excerpt(text, "input"); e.isJSON || joined(e.tokens) != text {
			t.Errorf("%q is shown as %+v", text, e)
		}
	}
}

func TestACutValueLinksToAllOfIt(t *testing.T) {
	long := strings.Repeat("日", maxValue)
	step := &pb.Step{ModelCall: &pb.ModelCall{Input: []*pb.Message{{}, {Parts: []*pb.Part{{Content: long}}}}}}
	const field = "model_call.input.1.parts.0.content"

	e := (site{}).source("run", "step", "s1").excerpt(long, field)
	if shown := joined(e.tokens); len(shown) > maxValue || !utf8.ValidString(shown) || e.whole != "/runs/run/text?field="+field+"&step=s1" {
		t.Errorf("%d bytes are shown, with the link %q", len(shown), e.whole)
	}
	if text, _ := fieldText(step, field); text != long {
		t.Errorf("the link gives %d of %d bytes", len(text), len(long))
	}
	for _, path := range []string{"nothing", "model_call.input.2", "model_call.input.-1", "model_call.input.x", "name.more", "retry_count"} {
		if text, found := fieldText(step, path); found {
			t.Errorf("%s gives %q", path, text)
		}
	}
}

func TestOnlyImagesWithoutScriptAreShown(t *testing.T) {
	for mediaType, want := range map[string]string{"image/png": "image/png", "Image/JPEG; q=1": "image/jpeg", "image/svg+xml": "", "text/html": "", "": ""} {
		if got := safeImageType(mediaType); got != want {
			t.Errorf("%q is served as %q, want %q", mediaType, got, want)
		}
	}
}
