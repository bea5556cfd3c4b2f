package web

import (
	"errors"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// maxEditable is the longest recorded value that is put into a form. A longer one can only be replaced.
	maxEditable = 256 << 10
	maxFormSize = 16 << 20
	// on is what a ticked checkbox posts.
	on = "on"
)

// sheet holds a form's values by the names of its inputs: those it starts from, and those that were
// typed over them. An input that typed lacks is unchanged.
type sheet struct {
	recorded, typed url.Values
	// err is the first complaint about a value that was read.
	err error
}

type inputKind int

const (
	textInput inputKind = iota
	lineInput
	figureInput
	choiceInput
	tickInput
)

// input is one control of a form.
type input struct {
	kind        inputKind
	name, title string
	// placeholder says what holds while the input is empty.
	placeholder string
	// choices are a choiceInput's options, or a lineInput's suggestions.
	choices         []choice
	recorded, value string
}

type choice struct{ value, title string }

func (s *sheet) input(kind inputKind, name, title string, choices ...choice) input {
	in := input{kind: kind, name: name, title: title, choices: choices, recorded: s.recorded.Get(name)}
	in.value = in.initial()
	if s.typed.Has(name) {
		in.value = in.asTyped(s.typed.Get(name))
	}
	if kind == choiceInput && !slices.ContainsFunc(choices, func(c choice) bool { return c.value == in.initial() }) {
		in.choices = append([]choice{{in.initial(), orUnknown(label(in.initial()))}}, choices...)
	}
	return in
}

func (s *sheet) text(name, title string) input   { return s.input(textInput, name, title) }
func (s *sheet) line(name, title string) input   { return s.input(lineInput, name, title) }
func (s *sheet) figure(name, title string) input { return s.input(figureInput, name, title) }
func (s *sheet) tick(name, title string) input   { return s.input(tickInput, name, title) }

func (in input) ifEmpty(placeholder string) input {
	in.placeholder = placeholder
	return in
}

var (
	typedText = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\x00", "\uFFFD")
	typedLine = strings.NewReplacer("\r", "", "\n", "", "\x00", "\uFFFD")
)

// asTyped gives text as the input holds it, so that what a browser does to it is not taken for an edit.
func (in input) asTyped(text string) string {
	if in.kind == textInput {
		return typedText.Replace(text)
	}
	return strings.TrimSpace(typedLine.Replace(text))
}

func (in input) tooLong() bool { return len(in.recorded) > maxEditable }

// initial is what the input holds until the user changes it.
func (in input) initial() string {
	if in.tooLong() {
		return ""
	}
	return in.asTyped(in.recorded)
}

func (in input) changed() bool { return in.value != in.initial() }

func anyChanged(inputs []input) bool { return slices.ContainsFunc(inputs, input.changed) }

// result is the value to send. Text that was recorded with CRLF on every line keeps it.
func (in input) result() string {
	if !in.changed() {
		return in.recorded
	}
	if n := strings.Count(in.recorded, "\r\n"); n > 0 && n == strings.Count(in.recorded, "\n") {
		return strings.ReplaceAll(in.value, "\n", "\r\n")
	}
	return in.value
}

// lines returns the lines that are not blank, or nil.
func (in input) lines() []string {
	var lines []string
	for line := range strings.Lines(in.value) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func (s *sheet) refuse(in input, want string) {
	if in.value != "" {
		want += ", not “" + label(in.value) + "”"
	}
	if s.err == nil {
		s.err = status.Errorf(codes.InvalidArgument, "“%s” must be %s", in.title, want)
	}
}

// decimal and whole read a figure, or give nil for an empty input.
func (s *sheet) decimal(in input) *float64 {
	if in.value == "" {
		return nil
	}
	f, err := strconv.ParseFloat(in.value, 64)
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		s.refuse(in, "a number such as 0.5")
		return nil
	}
	return &f
}

func (s *sheet) whole(in input) *int64 {
	if in.value == "" {
		return nil
	}
	n, err := strconv.ParseInt(in.value, 10, 64)
	if err != nil {
		s.refuse(in, "a whole number in digits alone")
		return nil
	}
	return &n
}

// upTo reads a count from 1 to most, or gives 0 for an empty input.
func (s *sheet) upTo(in input, most int32) int32 {
	if in.value == "" {
		return 0
	}
	n, err := strconv.ParseInt(in.value, 10, 32)
	if err != nil || n < 1 || n > int64(most) {
		s.refuse(in, "a number from 1 to "+strconv.Itoa(int(most)))
		return 0
	}
	return int32(n)
}

// exactDecimal, exactWhole and yesOrNo write a value as an input takes it back.
func exactDecimal(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }
func exactWhole(n int64) string     { return strconv.FormatInt(n, 10) }

func yesOrNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

func (in input) yes() *bool {
	if in.value == "" {
		return nil
	}
	return new(in.value == "yes")
}

func ticked(is bool) string {
	if is {
		return on
	}
	return ""
}

func readForm(c echo.Context) (url.Values, error) {
	r := c.Request()
	r.Body = http.MaxBytesReader(c.Response(), r.Body, maxFormSize)
	if err := r.ParseForm(); err != nil {
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return nil, echo.NewHTTPError(http.StatusRequestEntityTooLarge, "The form holds more than 16 MiB. Go back and shorten it.")
		}
		return nil, status.Errorf(codes.InvalidArgument, "the form cannot be read: %v", err)
	}
	return r.PostForm, nil
}

// showUnsent answers a post whose form cannot be drawn again, and shows its text for copying.
func (s *server) showUnsent(c echo.Context, err error, posted url.Values) error {
	f := s.explain(c, err)
	return render(c, f.status, unsentPage(s.site(c.QueryParam("project")), f, posted))
}

// textareaRows fits a textarea to its text, in browsers that cannot do so themselves.
func textareaRows(text string) string {
	return strconv.Itoa(min(max(strings.Count(text, "\n")+len(text)/80+1, 2), 14))
}
