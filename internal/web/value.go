package web

import (
	"context"
	"io"
	"strconv"
	"strings"

	"github.com/a-h/templ"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	// maxValue is the most that a page shows of one value, and paneBudget of all the values in one
	// pane. Once that is spent, each further value shows minValue bytes.
	maxValue   = 16 << 10
	paneBudget = 96 << 10
	minValue   = 120
	// maxItems bounds each list inside a step or a span.
	maxItems = 50
)

// source is the run, step or span from which a pane's values come.
type source struct {
	site
	runID string
	// param is "step" or "span", and id says which. Both are empty for the run itself.
	param, id string
	// limit bounds each value, and left is what remains of the pane's budget.
	limit, left int
}

func (s site) source(runID, param, id string) *source {
	return &source{site: s, runID: runID, param: param, id: id, limit: maxValue, left: paneBudget}
}

// wholeLink leads to a field as plain text. See fieldText for the form of field.
func (s *source) wholeLink(field string) string {
	return s.runLink(s.runID, "/text", s.param, s.id, "field", field)
}

// spent reports whether lists should stop, because the pane is well past its budget.
func (s *source) spent() bool { return s.left < -paneBudget/4 }

// excerpt is a value as it is shown: a tree if it is a JSON object or array, and otherwise text.
type excerpt struct {
	text string
	tree *jsonNode
	// whole leads to the full value, of size bytes. It is empty when nothing was cut.
	whole       string
	size, shown int
}

func (s *source) excerpt(text, field string) excerpt {
	limit := max(min(s.limit, s.left), minValue)
	e := excerpt{size: len(text)}
	if e.tree, e.shown = readJSON(text, limit); e.tree == nil {
		e.text = head(text, limit)
		e.shown = len(e.text)
	}
	s.left -= minValue + e.shown // The markup around a value costs something, even when the value is empty.
	if e.tree == nil && e.shown < len(text) || e.tree != nil && e.tree.cut {
		e.whole = s.wholeLink(field)
	}
	return e
}

// marked puts findings on the values that they are about.
func (e excerpt) marked(findings []*pb.Finding) excerpt {
	for _, f := range first(findings, maxItems) {
		if e.tree != nil && f.GetPath() != "" {
			e.tree.markAt(f)
		}
	}
	return e
}

func (e excerpt) openLevels() int {
	if e.shown > foldedFrom {
		return 2
	}
	return maxJSONDepth
}

// mayScroll reports whether the value can outgrow its box, which the keyboard must then be able to reach.
func (e excerpt) mayScroll() bool { return e.shown > 200 || strings.Count(e.text, "\n") > 4 }

// item addresses an element of a repeated field.
func item(field string, i int) string { return field + "." + strconv.Itoa(i) }

// boundedList shows items until there have been limit of them or the pane is full.
func boundedList[T any](src *source, items []T, limit int, noun string, show func(int, T) templ.Component) templ.Component {
	return templ.ComponentFunc(func(ctx context.Context, w io.Writer) error {
		for i, it := range items {
			if i == limit || (i > 0 && src.spent()) {
				return rest(src, len(items)-i, noun).Render(ctx, w)
			}
			if err := show(i, it).Render(ctx, w); err != nil {
				return err
			}
		}
		return nil
	})
}
