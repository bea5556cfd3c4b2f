// Package secret finds credentials of well-known shapes in text.
package secret

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Match is one secret in a text.
type Match struct {
	// Kind names it for a sentence, such as "a GitHub token".
	Kind  string
	Value string
	// OftenShared marks a kind that is also handed out on purpose, as in a signed link.
	OftenShared bool

	start int
}

// shape is a kind of secret. The pattern's last group is the secret, and a text without any of the
// marks is not searched.
type shape struct {
	kind        string
	marks       []string
	pattern     *regexp.Regexp
	oftenShared bool
	isReal      func(whole, value string) bool
}

func key(kind, pattern string, marks ...string) shape {
	return shape{kind: kind, marks: marks, pattern: regexp.MustCompile(`(?:^|[^A-Za-z0-9]|\\[nrt])(` + pattern + `)`), isReal: looksRandom}
}

var shapes = []shape{
	{
		kind: "a private key", marks: []string{"PRIVATE KEY"},
		pattern: regexp.MustCompile(`-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[nr]|[A-Z][\w-]+: [\w,. -]+)*((?:[A-Za-z0-9+/=]{16,}(?:\s|\\[nr])*)+[A-Za-z0-9+/=]*)`),
		isReal:  func(_, body string) bool { return len(body) >= 48 && !isPlaceholder(body[:48]) },
	},
	{
		kind: "a JWT", marks: []string{"eyJ"}, oftenShared: true,
		pattern: regexp.MustCompile(`(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{20,})`), isReal: isIssued,
	},
	{
		kind: "a password in a URL", marks: []string{"@"}, oftenShared: true,
		pattern: regexp.MustCompile(`://[^\s:/@"']*:([^\s/@"'?#]+)@[\w.-]+`), isReal: isPassword,
	},
	key("an Anthropic API key", `sk-ant-[\w-]{32,}`, "sk-ant-"),
	key("an API key", `sk-(?:(?:proj|svcacct|admin|or-v1)-[\w-]{32,}|[A-Za-z0-9]{32,})`, "sk-"),
	key("an AWS access key", `A[KS]IA[A-Z0-9]{16}\b`, "AKIA", "ASIA"),
	key("a GitHub token", `gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,}`, "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"),
	key("a GitLab token", `glpat-[\w-]{20,}`, "glpat-"),
	key("a Slack token", `xox[abeprs]-\d+-[A-Za-z0-9-]{20,}`, "xox"),
	key("a Slack webhook", `hooks\.slack\.com/services/\w+/\w+/[A-Za-z0-9]{20,}`, "hooks.slack.com"),
	key("a Stripe key", `[sr]k_live_[A-Za-z0-9]{20,}|whsec_[A-Za-z0-9]{32,}`, "k_live_", "whsec_"),
	key("a Google OAuth secret", `GOCSPX-[\w-]{28}|ya29\.[\w-]{40,}`, "GOCSPX-", "ya29."),
	key("a Hugging Face token", `hf_[A-Za-z0-9]{34,}`, "hf_"),
	key("a package registry's token", `npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{50,}`, "npm_", "pypi-AgE"),
	key("a SendGrid key", `SG\.[\w-]{22}\.[\w-]{43}`, "SG."),
	// Web pages publish these keys for maps and the like.
	{kind: "a Google API key", marks: []string{"AIza"}, pattern: regexp.MustCompile(`(AIza[\w-]{35})`), oftenShared: true, isReal: looksRandom},
}

func (s shape) mayBeIn(text string) bool {
	if s.marks[0] == "@" && !strings.Contains(text, ":/") && !strings.Contains(text, `:\/`) {
		return false
	}
	return slices.ContainsFunc(s.marks, func(mark string) bool { return strings.Contains(text, mark) })
}

// MayHold is a quick test that is true for any text, or JSON of a text, in which Find finds something.
func MayHold(text string) bool {
	return slices.ContainsFunc(shapes, func(s shape) bool { return s.mayBeIn(text) })
}

// Find returns the secrets of a text in order, without placeholders and documentation's examples.
func Find(text string) []Match {
	var matches []Match
	for _, s := range shapes {
		if !s.mayBeIn(text) {
			continue
		}
		for _, at := range s.pattern.FindAllStringSubmatchIndex(text, -1) {
			if value := text[at[2]:at[3]]; s.isReal(text[at[0]:at[1]], value) {
				matches = append(matches, Match{Kind: s.kind, Value: strings.TrimSpace(value), OftenShared: s.oftenShared, start: at[2]})
			}
		}
	}
	slices.SortStableFunc(matches, func(a, b Match) int { return a.start - b.start })
	end := 0
	return slices.DeleteFunc(matches, func(m Match) bool {
		if m.start < end {
			return true
		}
		end = m.start + len(m.Value)
		return false
	})
}

// Mask returns a text with each secret replaced by "[secret]".
func Mask(text string) string {
	matches := Find(text)
	if len(matches) == 0 {
		return text
	}
	var masked strings.Builder
	end := 0
	for _, m := range matches {
		masked.WriteString(text[end:m.start] + "[secret]")
		end = m.start + len(m.Value)
	}
	return masked.String() + text[end:]
}

var (
	placeholderWord = regexp.MustCompile(`(?i)example|sample|placeholder|redacted|dummy|change.?me|your[_-]|[_-]here|xxxxx|00000000|1234567|abcdefg`)
	// stockPassword matches variables, masks, and the words that documentation puts for a password.
	stockPassword = regexp.MustCompile(`(?i)^(?:[$<{\[(].*|%\(?\w*\)?s|%\w+%|[*x.•]+|(?:my|your|the|db|some)?[_-]?(?:secret)?[_-]?(?:pass(?:word|wd)?|pwd|secret|token)|test|admin|root|guest|bar)$`)
	exampleHost   = regexp.MustCompile(`@(?:(?:[\w-]+\.)*example(?:\.\w+)?|host(?:name)?)$`)
)

func isPlaceholder(value string) bool { return placeholderWord.MatchString(value) }

// looksRandom tells a key from a placeholder, and from words that happen to start like one.
func looksRandom(_, value string) bool {
	const fewestCharacters = 10
	distinct := slices.Compact(slices.Sorted(slices.Values([]byte(value[:min(len(value), 64)]))))
	return len(distinct) >= fewestCharacters && strings.ContainsFunc(value, func(r rune) bool { return unicode.IsDigit(r) || unicode.IsUpper(r) }) && !isPlaceholder(value)
}

// isIssued tells a token from the one that tutorials show.
func isIssued(_, token string) bool {
	parts := strings.Split(token, ".")
	// What decodes before an error is enough.
	claims, _ := base64.RawURLEncoding.DecodeString(parts[1])
	return !strings.Contains(string(claims), `"1234567890"`) && !strings.Contains(string(claims), "John Doe") && !isPlaceholder(parts[2])
}

func isPassword(whole, password string) bool {
	user, _, _ := strings.Cut(strings.TrimPrefix(whole, "://"), ":")
	return password != user && !stockPassword.MatchString(password) && !isPlaceholder(password) && !exampleHost.MatchString(whole)
}
