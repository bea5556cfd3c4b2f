package web

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/a-h/templ"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func rendered(t *testing.T, component templ.Component) string {
	t.Helper()
	var page strings.Builder
	if err := component.Render(t.Context(), &page); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

var anyTag = regexp.MustCompile(`<[^>]*>`)

func FuzzReadJSON(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` [ [ ], { } ] `, `{"id":9007199254740993,"id":1.0e+2}`, `["a\"","\\",":",null , true]`, "{\"é\" :\r\n[\"日本\"]}\n",
		`[{"a":1},{"b":[2],"a":"<b>"}]`, `{"columns":["a"],"rows":[[1,2],[]]}`, strings.Repeat("[", 30) + `"]"` + strings.Repeat("]", 30),
	} {
		f.Add(seed)
	}
	compact := func(t *testing.T, text string) string {
		var out bytes.Buffer
		if err := json.Compact(&out, []byte(text)); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		return out.String()
	}
	f.Fuzz(func(t *testing.T, text string) {
		whole, cost := readJSON(text, maxValue)
		if whole == nil || !utf8.ValidString(text) || len(text) > 200 {
			t.Skip()
		}
		shown := html.UnescapeString(anyTag.ReplaceAllString(rendered(t, jsonTree(whole, "", 2)), ""))
		for _, got := range []string{whole.compact(), whole.indented("\n"), shown} {
			if compact(t, got) != compact(t, text) {
				t.Fatalf("%q comes back as %q", text, got)
			}
		}
		for limit := 1; limit < cost; limit += 3 {
			tree, spent := readJSON(text, limit)
			if spent > limit+2*nodeCost || !tree.cut && tree.compact() != whole.compact() {
				t.Fatalf("with a limit of %d, %d bytes give %q (cut: %t)", limit, spent, tree.compact(), tree.cut)
			}
			rendered(t, result(excerpt{tree: tree}))
			rendered(t, plainValue(tree))
		}
	})
}

func TestAFindingMarksItsFieldOrTheObjectThatLacksIt(t *testing.T) {
	for path, want := range map[string]string{"/a~1b/1/id": "2", "/a~1b/0": `{"id": 1}`, "/a~1b/0/name": `{"id": 1}`, "/twice": "4"} {
		tree, _ := readJSON(`{"a/b": [{"id": 1}, {"id": 2}], "twice": 3, "twice": 4}`, maxValue)
		tree.markAt(&pb.Finding{Path: path})
		for tree.mark == nil {
			for _, child := range tree.children {
				if child.holdsMark {
					tree = child
				}
			}
		}
		if tree.compact() != want {
			t.Errorf("%s marks %s, want %s", path, tree.compact(), want)
		}
	}
}

func TestRowsBecomeATable(t *testing.T) {
	for text, want := range map[string][]string{
		`[{"id": 9007199254740993}, {"to": {"x": 1}, "id": "b"}]`: {"[id to]", "[9007199254740993 ]", `[b {"x": 1}]`},
		`{"columns": ["n", "m"], "rows": [[1, null]]}`:            {"[n m]", "[1 null]"},
		`{"total": 2, "orders": [["a"], ["b", "c"]]}`:             {"[1 2]", "[a ]", "[b c]"},
		`[{"id": 1}]`: nil, `[1, 2]`: nil, `[{"id": 1}, [2]]`: nil, `{"a": {"b": 1}}`: nil, `text`: nil,
	} {
		tree, _ := readJSON(text, maxValue)
		var got []string
		if g := gridOf(tree); g != nil {
			got = []string{fmt.Sprint(g.columns)}
			for _, row := range g.rows {
				got = append(got, fmt.Sprint(row[:len(g.columns)]))
			}
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}

func TestSpeechHasNoLinkImageOrMarkup(t *testing.T) {
	const said = "**Done**\n\n    indented words\n\n<img src=x> ![a](http://a.invalid/i.png) [b](javascript:x) <http://c.invalid>\n\n[d]: http://d.invalid\n\n| x |\n| -: |\n| 1 |"
	page := rendered(t, inertMarkdown(said))
	for _, want := range []string{"<strong>Done</strong>", "indented words", "&lt;img src=x&gt;", "![a](http://a.invalid/i.png)", "[b](javascript:x)", "[d]: http://d.invalid", "<td>1</td>"} {
		if !strings.Contains(page, want) {
			t.Errorf("%q is missing from %s", want, page)
		}
	}
	if tag := regexp.MustCompile(`<\w+ [^>]*>`).FindString(page); tag != "" {
		t.Errorf("the text made the tag %s", tag)
	}
}
