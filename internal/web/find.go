package web

import (
	"slices"
	"strings"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// anyHolds reports whether a text holds wanted, which is in lower case, in any case.
func anyHolds(wanted string, texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), wanted) })
}

// seek finds the steps that hold a text. A message counts at the step that brought it, and not in each later prompt.
func (v *runView) seek(text string) {
	if v.sought = text; text == "" {
		return
	}
	wanted := strings.ToLower(text)
	var texts []string
	for i, step := range v.run.GetSteps() {
		texts = appendTexts(texts[:0], step)
		for _, f := range v.findings[step.GetId()] {
			texts = append(texts, f.GetCode(), f.GetMessage())
		}
		if anyHolds(wanted, texts...) {
			v.found = append(v.found, i)
		}
	}
}

func appendTexts(texts []string, s *pb.Step) []string {
	texts = append(texts,
		s.GetName(), s.GetInput(), s.GetOutput(), s.GetError(), s.GetState(), s.GetToolCall().GetArguments(), s.GetToolCall().GetResult(),
		s.GetPlan().GetText(), s.GetRetrieval().GetQuery(), s.GetCritique().GetFeedback(), s.GetRouting().GetDecision(), s.GetRouting().GetReason(),
		s.GetApproval().GetTool(), s.GetApproval().GetArguments(), s.GetApproval().GetBy(), s.GetStop().GetReason(),
	)
	texts = append(append(texts, s.GetPlan().GetSteps()...), s.GetAgentPath()...)
	for _, document := range s.GetRetrieval().GetDocuments() {
		texts = append(texts, document.GetId(), document.GetContent())
	}
	for _, m := range append(slices.Clip(s.GetModelCall().GetInput()), s.GetModelCall().GetOutput()) {
		for _, p := range m.GetParts() {
			if p.GetType() == "text" || p.GetType() == "reasoning" {
				texts = append(texts, p.GetContent())
			}
		}
	}
	return texts
}
