package prices

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

var (
	// selfHosted matches servers that people run themselves, where no list price applies.
	selfHosted = regexp.MustCompile(`ollama|vllm|sglang|lm.?studio|llama.?cpp|llamafile|^local`)
	// localTag matches Ollama's way to name a model, as in deepseek-r1:8b.
	localTag  = regexp.MustCompile(`:(latest|[0-9.x]+b)\b`)
	bedrockID = regexp.MustCompile(`^(arn:aws|([a-z0-9-]*[a-z]\.|ai21\.)+[a-z])`)

	compactDate = regexp.MustCompile(`-(20\d\d)(\d\d)(\d\d)($|[-:])`)
	finalDate   = regexp.MustCompile(`[-@]20\d\d-?\d\d-?\d\d$`)
)

// compatible has the sellers whose name emitters also write for any model that is reached through
// that seller's client library or agent framework.
var compatible = []string{"openai", "anthropic", "google"}

// find returns the prices for a model as an emitter names it, or nil.
func (c catalog) find(provider, model string) tariffs {
	if selfHosted.MatchString(provider) {
		return nil
	}
	host := c.seller(provider)
	if host != nil && !slices.Contains(compatible, host.ID) {
		return c.hosted(host, model)
	}
	route, rest, routed := cutRoute(model)
	if routed && (c.seller(route) != nil || selfHosted.MatchString(route)) {
		return c.find(route, rest)
	}
	if localTag.MatchString(model) {
		return nil
	}
	likely := []*seller{host, c.first(func(s *seller) bool { return s.Makes.matches(model) })}
	if bedrockID.MatchString(model) {
		likely = slices.Insert(likely, 0, c.byID("aws"))
	}
	for _, s := range likely {
		if found := c.listed(s, model); found != nil {
			return found
		}
	}
	if routed {
		return c.find(provider, rest)
	}
	return nil
}

// hosted looks only at a host's own list: the maker's price says nothing about what the host asks.
func (c catalog) hosted(host *seller, model string) tariffs {
	found := c.listed(host, model)
	if route, rest, routed := cutRoute(model); found == nil && routed && c.seller(route) == host {
		return c.hosted(host, rest)
	}
	return found
}

// seller returns the seller that a provider's name stands for, or nil. The first word of a name
// such as vertex.anthropic.messages or azure.ai.openai says who sends the bill.
func (c catalog) seller(provider string) *seller {
	if s := c.byID(provider); s != nil || provider == "" {
		return s
	}
	word := firstWord(provider)
	if word == "az" || strings.HasPrefix(word, "azure") {
		return c.byID("azure")
	}
	called := func(name string) *seller { return c.first(func(s *seller) bool { return s.Called.matches(name) }) }
	bare := withoutPunctuation.Replace(word)
	return cmp.Or(c.first(func(s *seller) bool {
		id := withoutPunctuation.Replace(s.ID)
		return bare == id || bare == id+"ai"
	}), called(word), called(provider))
}

var withoutPunctuation = strings.NewReplacer("-", "", "_", "", " ", "")

func firstWord(provider string) string {
	word, _, _ := strings.Cut(provider, ".")
	return word
}

var routedName = regexp.MustCompile(`^([^/]+)/(.+)$|^([a-z_-]+):([a-z].*[-0-9].*)$`)

// cutRoute splits off what a gateway or a framework puts before a model's name, as in
// openai/gpt-4o, models/gemini-2.5-flash and openai:gpt-4o.
func cutRoute(model string) (route, rest string, routed bool) {
	parts := routedName.FindStringSubmatch(model)
	if parts == nil || strings.HasPrefix(model, "ft:") {
		return "", model, false
	}
	return parts[1] + parts[3], parts[2] + parts[4], true
}

func withoutRoute(model string) string {
	for routed := true; routed; {
		_, model, routed = cutRoute(model)
	}
	return model
}

func withDashedDate(model string) string { return compactDate.ReplaceAllString(model, "-$1-$2-$3$4") }

func withoutDate(model string) string { return finalDate.ReplaceAllString(model, "") }
