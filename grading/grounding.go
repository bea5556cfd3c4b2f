package grading

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/backstep-dev/backstep/grading/internal/wording"
	"github.com/backstep-dev/backstep/internal/memo"
	"github.com/backstep-dev/backstep/trajectory"
)

// given is a text that a model was shown, and that it did not write itself in this run.
type given struct {
	text string
	// place is the first step at which a model could use it.
	place int
	// standing marks instructions and tool definitions.
	fromUser, standing bool
}

// givenTexts returns what the run's models were told, in order. blind is the first place from which
// the trace does not show all of that: a prompt is absent, cut, or holds an image.
func (e *evidence) givenTexts() (texts []given, blind int) {
	blind = len(e.run.Steps)
	if slices.ContainsFunc(e.run.Gaps, func(gap trajectory.Gap) bool {
		return gap.Code == "truncated_content" || gap.Code == "dropped_attributes"
	}) {
		return nil, 0
	}
	texts = []given{{text: e.run.Input, fromUser: true}}
	latest := map[string]*trajectory.ModelCall{}
	listed := map[*trajectory.Tool]bool{}
	for place, step := range e.run.Steps {
		add := func(text string) { texts = append(texts, given{text: text, place: place}) }
		switch model := step.ModelCall; {
		case model != nil:
			earlier := latest[step.Thread()]
			latest[step.Thread()] = model
			news, whole := promptNews(model, earlier)
			for _, text := range news {
				text.place = place
				texts = append(texts, text)
			}
			if !whole && step.Error == "" {
				blind = min(blind, place)
			}
			if len(model.Tools) > 0 && !listed[&model.Tools[0]] {
				listed[&model.Tools[0]] = true
				for _, tool := range model.Tools {
					texts = append(texts, given{text: withoutExamples(tool.Description + `"` + tool.Schema), place: place, standing: true})
				}
			}
		case step.ToolCall != nil && step.ToolCall.Result != nil && !step.ToolCall.Outcome.Rejected():
			add(*step.ToolCall.Result)
		case step.Retrieval != nil:
			for _, document := range step.Retrieval.Documents {
				add(document.ID + " " + document.Content)
			}
		}
	}
	return withoutRepeats(texts), blind
}

// withoutRepeats keeps the first of each text: a tool's result comes again in the next prompt.
func withoutRepeats(texts []given) []given {
	seen := make(map[given]bool, len(texts))
	return slices.DeleteFunc(texts, func(g given) bool {
		g.place = 0
		repeats := seen[g]
		seen[g] = true
		return repeats
	})
}

// exampleClause matches a definition's example of a value, which is no source for one.
var exampleClause = wording.New(`(?i)"examples?": ?(?:\[[^\]]*\]|"[^"]*")|\b(?:such as|e\.g\b|for example|for instance|example:|like\b)[^"\n]*`)

var withoutExamples = memo.Of(exampleClause.Remove)

// promptNews returns what a prompt adds to the one before it, and whether the trace shows it all.
func promptNews(model, earlier *trajectory.ModelCall) (news []given, whole bool) {
	opened := false
	// Without a user's or a system's message first, the provider has kept the start.
	if len(model.Input) > 0 {
		opened = model.Input[0].Role != trajectory.RoleTool && len(model.Input[0].Parts) > 0
	}
	whole = opened
	repeated := model.Repeated(earlier)
	for _, m := range model.Input[repeated:] {
		// What the model said before this run may rest on results that have been dropped since.
		if m.Role == trajectory.RoleAssistant && repeated > 0 {
			continue
		}
		for _, part := range m.Parts {
			whole = whole && !part.Omitted && part.Type != trajectory.PartMedia && part.Type != trajectory.PartOther
			if part.Type != trajectory.PartMedia {
				news = append(news, given{text: part.Content, fromUser: m.Role == trajectory.RoleUser, standing: m.Role == trajectory.RoleSystem})
			}
		}
	}
	if model.Output != nil {
		// A tool that the provider ran itself has told the model things that no prompt holds.
		whole = whole && len(model.Output.PartsOf(trajectory.PartOther)) == 0
	}
	return news, whole
}

// wordRuns yields a text's runs of letters and of digits, in lower case. Digits with punctuation
// between them, as in a phone number, are yielded joined as well. The slice is reused.
func wordRuns(text string, yield func([]byte)) {
	var run, joined []byte
	digits, escaped := false, false
	flush := func() {
		if len(run) > 0 {
			yield(run)
		}
		run = run[:0]
	}
	const longestNumber = 40
	for _, r := range text {
		if 'a' <= r && r <= 'z' && len(run) > 0 && !digits {
			run = append(run, byte(r))
			continue
		}
		isDigit, isLetter := unicode.IsDigit(r), unicode.IsLetter(r)
		// The n of JSON's \n belongs to no word.
		if escaped && (r == 'n' || r == 'r' || r == 't') {
			isLetter = false
		}
		escaped = r == '\\'
		if !isDigit && !isLetter || isDigit != digits {
			if digits && len(run) > 0 && len(joined) > len(run) {
				yield(joined)
			}
			flush()
		}
		if isDigit || isLetter {
			run, digits = utf8.AppendRune(run, unicode.ToLower(r)), isDigit
		}
		if isDigit && len(joined) < longestNumber {
			joined = utf8.AppendRune(joined, r)
		} else if len(joined) > 0 && !strings.ContainsRune(" -.,()", r) {
			joined = joined[:0]
		}
	}
	if digits && len(run) > 0 && len(joined) > len(run) {
		yield(joined)
	}
	flush()
}

func runsOf(text string) []string {
	var runs []string
	for _, field := range strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		wordRuns(field, func(run []byte) { runs = append(runs, string(run)) })
	}
	return runs
}

// firstMentions returns the place at which each of the wanted runs and addresses is first given.
// Those that never are keep the place that they came with.
func firstMentions(texts []given, wanted map[string]int) map[string]int {
	// Few words share their length and their first byte with one that is wanted, and only those are looked up.
	var lengths [256]uint64
	wantsAddress := false
	for word := range wanted {
		lengths[word[0]] |= 1 << (len(word) % 64)
		wantsAddress = wantsAddress || strings.Contains(word, "@")
	}
	missing := len(wanted)
	note := func(word []byte, place int) {
		if lengths[word[0]]&(1<<(len(word)%64)) == 0 {
			return
		}
		if first, isWanted := wanted[string(word)]; isWanted && place < first {
			wanted[string(word)], missing = place, missing-1
		}
	}
	for _, g := range texts {
		if missing == 0 {
			break
		}
		wordRuns(g.text, func(run []byte) { note(run, g.place) })
		for rest := g.text; wantsAddress && strings.Contains(rest, "@"); {
			const longestAddress = 100
			at := strings.IndexByte(rest, '@')
			around := strings.ReplaceAll(rest[max(0, at-longestAddress):min(len(rest), at+longestAddress)], `\n`, " ")
			for _, address := range emailAddress.FindAllString(around, -1) {
				note([]byte(strings.ToLower(address)), g.place)
			}
			rest = rest[at+1:]
		}
	}
	return wanted
}

var emailAddress = regexp.MustCompile(`[\pL\d._%+-]+@[\pL\d-]+(?:\.[\pL\d-]+)+`)
