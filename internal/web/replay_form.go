package web

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	maxSamples = 100

	providerConfig = `providers:
  - name: local
    api: openai-chat
    base_url: http://127.0.0.1:8000/v1
    api_key_env: MY_MODEL_KEY
    models: ["*"]`
)

// editsOfSeveral are the fields that mean the same in any run.
var editsOfSeveral = []string{"system_prompt", "model", "settings"}

// replayForm forks one run at a step, or several at their first.
type replayForm struct {
	site
	sheet
	// from is the one run, with the step selected. It is nil where there are several, which runIDs names.
	from   *runView
	runIDs []string
	// like is the replay that the form starts from, or nil.
	like *pb.Replay
	// plain is the check with nothing edited.
	plain *pb.ReplayCheck
	// offered holds the editors that apply, the step's own first, and modesOf the modes that honour each.
	offered []editor
	modesOf map[string][]pb.ReplayMode
	runner  string
	// problem says why the last attempt did not start.
	problem string
}

// loadReplayForm builds the form that the address names, holding what was posted, if anything was.
func (s *server) loadReplayForm(c echo.Context, posted url.Values) (*replayForm, error) {
	ctx := c.Request().Context()
	f := &replayForm{site: s.site(c.QueryParam("project")), sheet: sheet{typed: posted}, runIDs: c.QueryParams()["run"]}
	var err error
	if id := c.QueryParam("like"); id != "" {
		if f.like, err = s.replays.GetReplay(ctx, &pb.GetReplayRequest{Id: id, Project: f.project}); err != nil {
			return nil, err
		}
		f.runIDs = f.like.GetRequest().GetParentRunIds()
	}
	if c.Param("id") != "" {
		if f.from, err = s.loadSelection(c); err != nil {
			return nil, err
		}
		if f.from.selected < 0 {
			return nil, status.Error(codes.FailedPrecondition, "this run has no steps to replay from")
		}
		f.site, f.runIDs = f.from.site, nil
	} else if len(f.runIDs) == 0 {
		return nil, errNoSelection
	}
	if f.plain, err = s.replays.CheckReplay(ctx, f.target()); err != nil {
		return nil, err
	}
	f.runner = runnerCommand(c, f.project)
	f.offer()
	if posted == nil {
		f.typed = f.openingValues()
	}
	return f, nil
}

// target is the request that names what to fork, and nothing more.
func (f *replayForm) target() *pb.CreateReplayRequest {
	if f.from == nil {
		return &pb.CreateReplayRequest{Project: f.project, ParentRunIds: f.runIDs}
	}
	return &pb.CreateReplayRequest{Project: f.project, RunId: f.from.run.GetId(), StepId: f.from.step().GetId()}
}

// offer picks the editors, and the values that the form starts from.
func (f *replayForm) offer() {
	f.modesOf = map[string][]pb.ReplayMode{}
	own := editsOfSeveral
	if f.from == nil {
		for _, field := range editsOfSeveral {
			f.modesOf[field] = modes
		}
	} else {
		own = ownEdits[f.from.step().GetKind()]
		for _, editable := range f.plain.GetEditable() {
			f.modesOf[editable.GetField()] = editable.GetModes()
		}
	}
	f.offered = slices.DeleteFunc(slices.Clone(editors), func(ed editor) bool { return len(f.modesOf[ed.field]) == 0 })
	f.recorded = editValues(f.plain.GetRecorded(), nil)
	f.recorded.Set("samples", "1")
	for _, field := range own {
		if i := slices.IndexFunc(f.offered, func(ed editor) bool { return ed.field == field }); i >= 0 {
			f.offered = slices.Concat(f.offered[i:i+1], f.offered[:i], f.offered[i+1:])
			break
		}
	}
	if len(f.offered) > 0 {
		if i := slices.IndexFunc(modes, func(mode pb.ReplayMode) bool { return f.honours(mode, f.offered[0]) }); i >= 0 {
			f.recorded.Set("mode", modeSlug(modes[i]))
		}
	}
}

func (f *replayForm) openingValues() url.Values {
	if f.like == nil {
		return url.Values{"control": {ticked(f.from == nil)}}
	}
	request := f.like.GetRequest()
	values := editValues(request.GetEdit(), f.recorded)
	maps.Copy(values, optionValues(request.GetOptions()))
	values.Set("mode", modeSlug(f.like.GetMode()))
	values.Set("samples", number(max(request.GetSamples(), 1)))
	values.Set("control", ticked(request.GetControl()))
	return values
}

func (f *replayForm) honours(mode pb.ReplayMode, ed editor) bool {
	return slices.Contains(f.modesOf[ed.field], mode)
}

// neededModes names the modes that honour an edit, unless all do.
func (f *replayForm) neededModes(ed editor) string {
	var names []string
	for _, mode := range modes {
		if f.honours(mode, ed) {
			names = append(names, modeSlug(mode))
		}
	}
	if len(names) == len(modes) {
		return ""
	}
	return strings.Join(names, " or ") + " mode"
}

// inputsOf adds to an editor's inputs what only the step, or its absence, can tell.
func (f *replayForm) inputsOf(ed editor) []input {
	inputs := ed.inputs(&f.sheet)
	if f.from == nil {
		for i := range inputs {
			inputs[i].placeholder = "As recorded"
		}
	} else if ed.field == "routing_decision" {
		for _, candidate := range first(f.from.step().GetRouting().GetCandidates(), maxItems) {
			inputs[0].choices = append(inputs[0].choices, choice{value: head(candidate, maxFact)})
		}
	}
	return inputs
}

// preview is what a folded editor shows of its inputs.
func preview(inputs []input) string {
	var shown []string
	for _, in := range first(inputs, maxItems) {
		switch {
		case in.value == "":
		case in.kind == figureInput:
			shown = append(shown, strings.ToLower(in.title)+" "+label(in.value))
		default:
			shown = append(shown, label(in.shown(in.value)))
		}
	}
	return label(strings.Join(shown, " · "))
}

// shown is a value of the input in the words of the form.
func (in input) shown(value string) string {
	if i := slices.IndexFunc(in.choices, func(c choice) bool { return c.value == value }); i >= 0 && in.kind == choiceInput {
		return in.choices[i].title
	}
	if in.kind == tickInput {
		return words(yesOrNo(value != ""))
	}
	return value
}

func (f *replayForm) sampleInputs() []input {
	return []input{f.figure("samples", "Samples"), f.tick("control", "Run as many unedited, as a control")}
}

func (f *replayForm) request() (*pb.CreateReplayRequest, error) {
	request, in := f.target(), f.sampleInputs()
	request.Edit, request.Mode = f.readEdit(f.offered), f.mode()
	request.Samples, request.Control = f.upTo(in[0], maxSamples), in[1].changed()
	request.Options = f.readOptions()
	return request, f.err
}

// address is that of the form, or with a suffix such as "/check" that of a part of it.
func (f *replayForm) address(suffix string, pairs ...string) string {
	pairs = append(pairs, "like", f.like.GetId())
	if f.from != nil {
		return f.runLink(f.from.run.GetId(), "/replay"+suffix, append(pairs, "step", f.from.step().GetId())...)
	}
	if f.like == nil {
		for _, id := range f.runIDs {
			pairs = append(pairs, "run", id)
		}
	}
	return f.link("/replay"+suffix, pairs...)
}

// checked is what a form would do as it stands. Whatever keeps it from being checked is its obstacle.
func (s *server) checked(c echo.Context, f *replayForm) *pb.ReplayCheck {
	var check *pb.ReplayCheck
	request, err := f.request()
	if err == nil {
		check, err = s.replays.CheckReplay(c.Request().Context(), request)
	}
	if err != nil {
		return &pb.ReplayCheck{Obstacle: s.explain(c, err).message}
	}
	return check
}

// lacksProvider reports whether the replay is held up by a model that no provider serves.
func lacksProvider(check *pb.ReplayCheck) bool {
	return check.GetObstacle() != "" && check.GetModel() != "" && check.GetProvider() == ""
}

func (s *server) replayFormPage(c echo.Context, f *replayForm) templ.Component {
	check := s.checked(c, f)
	if f.from == nil {
		return severalPage(f, check)
	}
	return runPage(f.from, s.loadSurroundings(c, f.from), replayPane(f, check), false)
}

func (s *server) showReplayForm(c echo.Context) error {
	f, err := s.loadReplayForm(c, nil)
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, s.replayFormPage(c, f))
}

func (s *server) postedReplayForm(c echo.Context) (*replayForm, error) {
	posted, err := readForm(c)
	if err != nil {
		return nil, err
	}
	return s.loadReplayForm(c, posted)
}

func (s *server) checkReplay(c echo.Context) error {
	f, err := s.postedReplayForm(c)
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, checkResult(f.site, s.checked(c, f)))
}

// earlierEditableMessages opens the fold in a form's messages.
func (s *server) earlierEditableMessages(c echo.Context) error {
	f, err := s.postedReplayForm(c)
	if err != nil {
		return err
	}
	before, err := numberParam(c, "before", 0, f.messageCount())
	if err != nil {
		return err
	}
	from := f.messagesFrom(before)
	return render(c, http.StatusOK, editableMessages(f, from, before, func(i int) bool { return i >= from && !f.typed.Has(item("message", i)) }))
}

func (s *server) startReplay(c echo.Context) error {
	posted, err := readForm(c)
	if err != nil {
		return err
	}
	f, err := s.loadReplayForm(c, posted)
	if err != nil {
		return s.showUnsent(c, err, posted)
	}
	var replay *pb.Replay
	request, err := f.request()
	if err == nil {
		replay, err = s.replays.CreateReplay(c.Request().Context(), request)
	}
	if err != nil {
		failure := s.explain(c, err)
		f.problem = failure.message
		return render(c, failure.status, s.replayFormPage(c, f))
	}
	return s.goToReplay(c, replay)
}
