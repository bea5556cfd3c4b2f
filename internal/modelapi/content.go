package modelapi

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

// media is an image, a recording or a file, taken apart.
type media struct {
	// kind is "image", "audio" or "file".
	kind      string
	mediaType string
	// base64 is set for inline media, and onWeb for those at an http or https address.
	base64 string
	onWeb  bool
}

func readMedia(part trajectory.Part) media {
	m := media{kind: "file", mediaType: part.MediaType}
	if rest, inline := strings.CutPrefix(part.Content, "data:"); inline {
		var header string
		header, m.base64, _ = strings.Cut(rest, ";base64,")
		if header, _, _ = strings.Cut(header, ";"); m.base64 != "" {
			m.mediaType = cmp.Or(header, m.mediaType)
		}
	}
	m.onWeb = strings.HasPrefix(part.Content, "https://") || strings.HasPrefix(part.Content, "http://")
	switch kind, _, _ := strings.Cut(m.mediaType, "/"); {
	case spelling(part) == "file":
	case kind == "image", kind == "audio":
		m.kind = kind
	case kind == "":
		m.kind = "image"
	}
	return m
}

func (m media) format() string {
	_, format, _ := strings.Cut(m.mediaType, "/")
	return format
}

// filename is the name that OpenAI asks for beside a file's data.
func (m media) filename() string {
	return "file." + strings.Replace(cmp.Or(m.format(), "bin"), "plain", "txt", 1)
}

func (w *writer) loseMedia(m media, role trajectory.Role) {
	what := map[string]string{"image": "An image", "audio": "A recording", "file": "A file"}[m.kind]
	if m.mediaType != "" && !strings.HasSuffix(m.mediaType, "*") {
		what += " (" + name(m.mediaType) + ")"
	}
	if m.base64 == "" {
		what += " given by its address"
	}
	if role != trajectory.RoleUser {
		what += " in a message of the role " + name(string(role))
	}
	w.leaveOut(what)
}

// resultBlocks returns the content blocks that a result came in, or nil to send it as text.
func (w *writer) resultBlocks(r result) []trajectory.Part {
	blocks := note(r.Extra, "$blocks")
	if blocks.Type == gjson.True && canon.Valid(r.Content) && gjson.Parse(r.Content).IsArray() {
		return append([]trajectory.Part{}, dialect.ReadContent(r.Content)...)
	}
	if !blocks.IsArray() || !w.native {
		return nil
	}
	// The lengths of the texts no longer fit a result that was edited.
	var parts []trajectory.Part
	rest := r.Content + "\n"
	for _, length := range blocks.Array() {
		n := int(length.Int())
		if n <= 0 || n >= len(rest) || rest[n] != '\n' {
			return nil
		}
		parts, rest = append(parts, trajectory.Part{Type: trajectory.PartText, Content: rest[:n]}), rest[n+1:]
	}
	if rest != "" {
		return nil
	}
	return parts
}

// content gives the blocks of a message as a string where they are plain text and were not
// recorded as a list. Several texts stay apart for a user, whose lists every server takes.
func (w *writer) content(blocks []object, role trajectory.Role, extra string) any {
	if len(blocks) == 0 {
		return ""
	}
	if w.native && note(extra, "$content").Str == "list" || len(blocks) > 1 && (w.native || role == trajectory.RoleUser) {
		return blocks
	}
	texts := make([]string, len(blocks))
	for i, block := range blocks {
		text, isText := block["text"].(string)
		if !isText || len(block) > 2 {
			return blocks
		}
		texts[i] = text
	}
	return strings.Join(texts, "\n")
}

// role is the role of a message that is not the model's, on OpenAI's APIs.
func (w *writer) role(m *trajectory.Message) string {
	switch {
	case m.Role != trajectory.RoleSystem:
		return "user"
	// Many compatible servers lack the role, so it does not pass from Responses to Chat.
	case note(m.Extra, "$role").Str == "developer" && (w.api == Responses || w.origin != Responses):
		return "developer"
	}
	return "system"
}

func (w *writer) loseErrorMark(r result) {
	if r.IsError && w.origin != Chat && w.origin != Responses {
		w.lose("A tool result is sent without its mark as an error, since %s has none.", w.api.Title())
	}
}

func (w *writer) loseName(m *trajectory.Message) {
	if m.Name != "" {
		w.leaveOut("The name of a message's author")
	}
}
