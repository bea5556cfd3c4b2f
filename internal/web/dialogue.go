package web

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/renderer/html"
	"github.com/yuin/goldmark/util"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	// turnsAtOnce is how many steps a conversation shows before it asks to show more.
	turnsAtOnce = 120
	// maxSpeech bounds what someone said, and maxDetail a call's arguments or its result.
	maxSpeech, maxDetail = 8 << 10, 3 << 10
	maxConversationRuns  = 200
)

// inert knows lists, tables, emphasis and code. Having no parser for HTML, links or images, it leaves those as text.
var inert = goldmark.New(
	goldmark.WithParser(parser.NewParser(
		parser.WithBlockParsers(
			util.Prioritized(parser.NewListParser(), 1), util.Prioritized(parser.NewListItemParser(), 2),
			util.Prioritized(parser.NewFencedCodeBlockParser(), 3), util.Prioritized(anyParagraph{parser.NewParagraphParser()}, 4),
		),
		parser.WithInlineParsers(util.Prioritized(parser.NewCodeSpanParser(), 1), util.Prioritized(parser.NewEmphasisParser(), 2)),
	)),
	goldmark.WithExtensions(extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignNone))),
	goldmark.WithRendererOptions(html.WithHardWraps()),
)

// anyParagraph also takes an indented line, which would otherwise be lost.
type anyParagraph struct{ parser.BlockParser }

func (anyParagraph) CanAcceptIndentedLine() bool { return true }

func inertMarkdown(text string) templ.Component {
	return templ.ComponentFunc(func(_ context.Context, w io.Writer) error { return inert.Convert([]byte(text), w) })
}

// speaker gives each step of a conversation its source, out of one budget.
type speaker struct {
	*runView
	src *source
	// said is what the agent said last, which its stop need not repeat.
	said string
}

func (v *runView) speaker(from int) *speaker {
	s := &speaker{runView: v, src: v.source(v.run.GetId(), "step", "")}
	for _, step := range v.run.GetSteps()[max(from-turnsAtOnce, 0):from] {
		s.news(step)
	}
	return s
}

func (s *speaker) excerpt(step *pb.Step, text, field string, limit int) excerpt {
	s.src.id, s.src.limit = step.GetId(), limit
	return s.src.excerpt(text, field)
}

// news is what the agent says to the user at a step, unless it has just said so.
func (s *speaker) news(step *pb.Step) (text, field string) {
	text, field = textOf(step.GetModelCall().GetOutput()), "model_call.output"
	if step.GetStop() != nil {
		if text, field = strings.TrimSpace(step.GetOutput()), "output"; text == s.said {
			return "", ""
		}
	}
	if text != "" {
		s.said = text
	}
	return text, field
}

// isFull reports whether a conversation that began at one index should pause at another.
func (s *speaker) isFull(from, at int) bool {
	return at == from+turnsAtOnce || at > from && s.src.left <= 0
}

func textOf(m *pb.Message) string {
	var texts []string
	for _, p := range m.GetParts() {
		if p.GetType() == "text" {
			texts = append(texts, p.GetContent())
		}
	}
	return strings.TrimSpace(strings.Join(texts, "\n\n"))
}

// history is what was said before the run: the turns of its first prompt up to the agent's last.
func (v *runView) history() (said []*pb.Message) {
	steps := v.run.GetSteps()
	i := slices.IndexFunc(steps, func(step *pb.Step) bool { return step.GetModelCall() != nil })
	if i < 0 {
		return nil
	}
	end := 0
	for _, m := range steps[i].GetModelCall().GetInput() {
		if role := m.GetRole(); (role == "user" || role == "assistant") && textOf(m) != "" {
			if said = append(said, m); role == "assistant" {
				end = len(said)
			}
		}
	}
	return said[max(end-messagesAtOnce, 0):end]
}

// deed says in plain words what the agent did at a step that is not speech. It is empty where that is nothing.
func deed(step *pb.Step) string {
	switch {
	case step.GetToolCall() != nil:
		name := "“" + words(step.GetName()) + "”"
		if step.GetToolCall().GetOutcome() == pb.Outcome_OUTCOME_NOT_EXECUTED {
			return "Asked for " + name + ", which did not run"
		} else if failed(step) {
			return "Tried " + name + ", which failed"
		}
		return "Used " + name
	case step.GetRetrieval() != nil:
		return "Searched, and found " + count(len(step.GetRetrieval().GetDocuments()), "document")
	case step.GetPlan() != nil:
		return "Made a plan"
	case step.GetCritique() != nil:
		return "Checked its own work: " + strings.ToLower(decision(step.GetCritique().Passed, "accepted", "rejected"))
	case step.GetRouting() != nil:
		return "Went on to " + label(step.GetRouting().GetDecision())
	case step.GetApproval() != nil:
		return "Asked for approval of “" + words(step.GetApproval().GetTool()) + "”: " + strings.ToLower(decision(step.GetApproval().Granted, "granted", "denied"))
	case step.GetStop() != nil:
		return strings.TrimSuffix("Stopped: "+strings.ToLower(words(step.GetStop().GetReason())), ": ")
	case failed(step):
		return "The model failed"
	}
	return ""
}

// detail is a value that a deed unfolds to.
type detail struct{ title, text, field string }

func deedDetails(step *pb.Step) []detail {
	var documents []string
	for _, d := range first(step.GetRetrieval().GetDocuments(), maxItems) {
		documents = append(documents, head(d.GetContent(), maxDetail))
	}
	all := []detail{
		{"With", step.GetToolCall().GetArguments(), "tool_call.arguments"},
		{"Result", step.GetToolCall().GetResult(), "tool_call.result"},
		{"For", step.GetRetrieval().GetQuery(), "retrieval.query"},
		{"Found", strings.Join(documents, "\n\n"), "retrieval"},
		{"Plan", strings.TrimSpace(step.GetPlan().GetText() + "\n" + strings.Join(step.GetPlan().GetSteps(), "\n")), "plan"},
		{"Feedback", step.GetCritique().GetFeedback(), "critique.feedback"},
		{"Reason", step.GetRouting().GetReason(), "routing.reason"},
		{"With", step.GetApproval().GetArguments(), "approval.arguments"},
	}
	if !strings.Contains(head(step.GetToolCall().GetResult(), maxDetail), step.GetError()) {
		all = append(all, detail{"Error", step.GetError(), "error"})
	}
	return slices.DeleteFunc(all, func(d detail) bool { return d.text == "" })
}

// gist is a call's plain arguments on one line.
func gist(step *pb.Step) string {
	arguments, _ := readJSON(head(step.GetToolCall().GetArguments(), maxValue), maxFact)
	var parts []string
	if arguments.isObject() {
		for _, field := range arguments.children {
			if nesting[field.text[:min(len(field.text), 1)]] == 0 {
				parts = append(parts, strings.ToLower(words(field.name()))+" "+field.plain())
			}
		}
	}
	return label(strings.Join(parts, ", "))
}

func (s *server) showConversation(c echo.Context) error {
	return s.showView(c, "/conversation", func(v *runView, around surroundings) (templ.Component, error) {
		var runs []*pb.Run
		if id := v.run.GetConversationId(); id != "" && len(id) <= maxConversationID {
			list, err := s.runs.ListRuns(c.Request().Context(), &pb.ListRunsRequest{Project: v.project, ConversationId: id, OrderBy: "oldest", PageSize: maxConversationRuns})
			if err != nil {
				return nil, err
			}
			runs = list.GetRuns()
		}
		at := slices.IndexFunc(runs, func(run *pb.Run) bool { return run.GetId() == v.run.GetId() })
		if at < 0 {
			return conversationView(v, around.labels, nil, nil), nil
		}
		return conversationView(v, around.labels, runs[:at], runs[at+1:]), nil
	})
}

// moreTurns goes on with a conversation.
func (s *server) moreTurns(c echo.Context) error {
	ctx := c.Request().Context()
	v, err := s.loadRun(ctx, c.QueryParam("project"), c.Param("id"))
	if err != nil {
		return err
	}
	from, err := numberParam(c, "from", 0, len(v.run.GetSteps()))
	if err != nil {
		return err
	}
	labels, err := s.labelsOf(ctx, v.project, v.run.GetId())
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, turns(v.speaker(from), labels, from))
}
