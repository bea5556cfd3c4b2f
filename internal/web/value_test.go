package web

import (
	"strings"
	"testing"
	"unicode/utf8"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func TestJSONInOtherWhiteSpaceIsText(t *testing.T) {
	for _, text := range []string{"\u00a0{}", "{}\u2028", "\v[1]\f"} {
		if e := (site{}).source("run", "", "").excerpt(text, "input"); e.tree != nil || e.text != text {
			t.Errorf("%q is shown as %+v", text, e)
		}
	}
}

func TestACutValueLinksToAllOfIt(t *testing.T) {
	long := strings.Repeat("日", maxValue)
	step := &pb.Step{ModelCall: &pb.ModelCall{Input: []*pb.Message{{}, {Parts: []*pb.Part{{Content: long}}}}}}
	const field = "model_call.input.1.parts.0.content"

	e := (site{}).source("run", "step", "s1").excerpt(long, field)
	if shown := e.text; len(shown) > maxValue || !utf8.ValidString(shown) || e.whole != "/runs/run/text?field="+field+"&step=s1" {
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
