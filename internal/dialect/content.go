package dialect

import (
	"slices"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// read returns the fullest messages among the candidates, with whatever else any of them holds.
// Spans often hold a prompt twice, and one copy has lost its call ids, its images or its end.
func (a *assembly) read(candidates []string, role trajectory.Role) message.Document {
	var chosen message.Document
	var best []int
	for _, candidate := range candidates {
		document := a.messages.Read(candidate, role)
		if len(candidates) == 1 {
			return document
		}
		if rank := fullness(document); best == nil || slices.Compare(rank, best) > 0 {
			chosen.Messages, chosen.Truncated, best = document.Messages, document.Truncated, rank
		}
		chosen.Unknown = chosen.Unknown || document.Unknown
		chosen.Tools = fullerTools(chosen.Tools, document.Tools)
		fill(&chosen.Model, document.Model)
		fill(&chosen.FinishReason, document.FinishReason)
		fillSettings(&chosen.Settings, document.Settings)
		message.FillUsage(&chosen.Usage, document.Usage)
	}
	return chosen
}

// fullness ranks a document, with what matters most first.
func fullness(document message.Document) []int {
	var parts, toolParts, details, system, others int
	for _, m := range document.Messages {
		for _, part := range m.Parts {
			parts++
			switch part.Type {
			case trajectory.PartToolCall, trajectory.PartToolResult:
				toolParts++
				details += oneIf(part.CallID != "") + oneIf(!part.Omitted)
			case trajectory.PartMedia, trajectory.PartReasoning:
				others++
			case trajectory.PartText, trajectory.PartOther:
				system |= oneIf(m.Role == trajectory.RoleSystem)
			}
		}
	}
	return []int{min(parts, 1), oneIf(!document.Truncated), toolParts, details, system, others, min(len(document.Messages), 1)}
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// tools returns the fullest definitions among the candidates.
func (a *assembly) tools(candidates []string) []trajectory.Tool {
	var tools []trajectory.Tool
	for _, candidate := range candidates {
		tools = fullerTools(tools, a.messages.ReadTools(candidate))
	}
	return tools
}

// fullerTools prefers the list with more tools, and then with longer schemas: some copies drop
// keywords that their writer does not know.
func fullerTools(a, b []trajectory.Tool) []trajectory.Tool {
	size := func(tools []trajectory.Tool) (bytes int) {
		for _, tool := range tools {
			bytes += len(tool.Schema)
		}
		return bytes
	}
	if len(b) > len(a) || len(b) == len(a) && size(b) > size(a) {
		return b
	}
	return a
}

// text returns the last thing that a role said in some content, or the content itself when it
// holds no messages.
func (a *assembly) text(candidates []string, role trajectory.Role) string {
	if messages := a.read(candidates, role).Messages; messages != nil {
		return lastText(messages, role)
	}
	return first(candidates)
}

func lastText(messages []*trajectory.Message, role trajectory.Role) string {
	for _, m := range slices.Backward(messages) {
		if m.Role == role {
			return m.Text()
		}
	}
	return ""
}

func holdsParts(messages []*trajectory.Message) bool {
	return slices.ContainsFunc(messages, func(m *trajectory.Message) bool { return len(m.Parts) > 0 })
}
