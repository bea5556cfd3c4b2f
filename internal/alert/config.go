package alert

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
)

// Config is the alerts section of the config file.
type Config struct {
	Every    string    `yaml:"every"`
	Webhooks []Webhook `yaml:"webhooks"`
	Rules    []Rule    `yaml:"rules"`
}

// Webhook is where alerts are posted.
type Webhook struct {
	Name string `yaml:"name"`
	URL  string `yaml:"url"`
	// URLEnv names a variable that holds the address, which for Slack is a secret.
	URLEnv string `yaml:"url_env"`
	// Format is json or slack.
	Format string `yaml:"format"`
	// Proxy is the address of an HTTP proxy. Those in the environment are not used.
	Proxy string `yaml:"proxy"`

	client *http.Client
}

// Rule has exactly one of Above, Below, Drop and NewFault.
type Rule struct {
	Name    string `yaml:"name"`
	Project string `yaml:"project"`
	Search  string `yaml:"search"`
	Window  string `yaml:"window"`

	Measure string `yaml:"measure"`
	// Grader narrows pass_rate, Tool narrows the measures of tools, and Matching says what share counts.
	Grader   string `yaml:"grader"`
	Tool     string `yaml:"tool"`
	Matching string `yaml:"matching"`
	MinRuns  *int   `yaml:"min_runs"`

	Above    *float64 `yaml:"above"`
	Below    *float64 `yaml:"below"`
	Drop     bool     `yaml:"drop"`
	NewFault bool     `yaml:"new_fault"`
	// Webhooks picks some by name. Nil means all.
	Webhooks *[]string `yaml:"webhooks"`

	window time.Duration
	// redactor knows the tokens that stand for the values in a search. It may be nil.
	redactor *redact.Redactor
}

const (
	maxRules     = 200
	shareMeasure = "share"
)

func lengthOf(key, given, otherwise string) (time.Duration, error) {
	length, isAge := search.Age(cmp.Or(given, otherwise))
	if !isAge || length < 0.1 || length > 366*24*3600 {
		return 0, fmt.Errorf("%s is %.40q; write a length of time with its unit, such as 5m, 1h or 7d, from 100ms to a year", key, given)
	}
	return time.Duration(length * float64(time.Second)), nil
}

func isWebAddress(text string) bool {
	address, err := url.Parse(text)
	return err == nil && address.Host != "" && (address.Scheme == "http" || address.Scheme == "https")
}

// A name is shown and logged, so it may not look like an address.
var webhookName, variableName = regexp.MustCompile(`^[\pL\pN _#.-]{1,64}$`), regexp.MustCompile(`^[A-Za-z_]\w*$`)

// complete checks a webhook and fills in its defaults. No error quotes an address.
func (w *Webhook) complete(getenv func(string) string) error {
	switch w.Format = cmp.Or(w.Format, "json"); {
	case !webhookName.MatchString(w.Name):
		return errors.New("name must have 1 to 64 letters, digits, spaces or any of _#.-")
	case w.Format != "json" && w.Format != "slack":
		return errors.New("format must be json or slack")
	case (w.URL == "") == (w.URLEnv == ""):
		return errors.New("give exactly one of url and url_env")
	case w.URL != "" && !isWebAddress(w.URL):
		return errors.New("url must be an http or https address")
	case w.URLEnv != "" && !variableName.MatchString(w.URLEnv):
		return errors.New("url_env must be the name of an environment variable, not the address itself")
	case w.Proxy != "" && !isWebAddress(w.Proxy):
		return errors.New("proxy must be an http or https address")
	}
	if w.URLEnv != "" {
		if w.URL = strings.TrimSpace(getenv(w.URLEnv)); w.URL == "" {
			return fmt.Errorf("url_env names %s, which is not set", w.URLEnv)
		} else if !isWebAddress(w.URL) {
			return fmt.Errorf("url_env names %s, which holds no http or https address", w.URLEnv)
		}
	}
	w.client = newClient(w.Proxy)
	return nil
}

// complete checks a rule and fills in its defaults. every is the time between checks.
func (r *Rule) complete(webhooks []string, every time.Duration) (err error) {
	r.Project, r.Webhooks = cmp.Or(r.Project, store.DefaultProject), cmp.Or(r.Webhooks, &webhooks)
	if r.window, err = lengthOf("window", r.Window, "1h"); err != nil {
		return err
	}
	kinds := slices.DeleteFunc([]bool{r.Above != nil, r.Below != nil, r.Drop, r.NewFault}, func(set bool) bool { return !set })
	switch {
	case r.Name == "" || len(r.Name) > 200:
		return errors.New("name must have 1 to 200 bytes")
	case len(kinds) != 1:
		return errors.New("give exactly one of above, below, drop and new_fault")
	case r.window < every:
		return fmt.Errorf("the window of %v is shorter than the %v between checks, so runs would be missed", r.window, every)
	case slices.ContainsFunc(*r.Webhooks, func(name string) bool { return !slices.Contains(webhooks, name) }):
		return fmt.Errorf("webhooks may hold only the names under alerts.webhooks, which are %q", webhooks)
	case r.NewFault && (r.Measure+r.Grader+r.Tool+r.Matching != "" || r.MinRuns != nil):
		return errors.New("new_fault takes no measure, grader, tool, matching or min_runs; narrow it with search")
	case !r.NewFault:
		if err := r.completeMeasure(); err != nil {
			return err
		}
	}
	// The last is the longest search that a check makes.
	for _, query := range []string{r.Search, r.Matching, terms(r.counted(time.Now()), r.Matching)} {
		if _, err := search.Parse(query, time.Now()); err != nil {
			return err
		}
	}
	return store.CheckProject(r.Project)
}

func (r *Rule) completeMeasure() error {
	if r.Drop {
		r.Measure = cmp.Or(r.Measure, "pass_rate")
	}
	// A total is known however few the runs are.
	if r.Measure == "runs" || r.Measure == "cost_usd" {
		r.MinRuns = cmp.Or(r.MinRuns, new(0))
	}
	r.MinRuns = cmp.Or(r.MinRuns, new(10))
	measures := append(slices.Sorted(maps.Keys(wire.Measures(store.Group{}))), shareMeasure)
	graders := []string{"custom_rules"}
	for _, grader := range grading.Graders() {
		graders = append(graders, grader.Name)
	}
	switch bound := *cmp.Or(r.Above, r.Below, new(0.5)); {
	case !slices.Contains(measures, r.Measure):
		return fmt.Errorf("measure is %.60q; use one of %s", r.Measure, strings.Join(measures, ", "))
	case r.Drop && !slices.Contains([]string{"pass_rate", "recovery_rate", shareMeasure}, r.Measure):
		return errors.New("drop takes the measure pass_rate, recovery_rate or share")
	case math.IsNaN(bound) || math.IsInf(bound, 0):
		return errors.New("above and below take a finite number")
	case r.isRate() && (bound < 0 || bound > 1):
		return errors.New("a rate is from 0 to 1, such as 0.9")
	case bound < 0:
		return errors.New("no measure is negative")
	case r.Below != nil && bound == 0, r.Above != nil && r.isRate() && bound == 1:
		return fmt.Errorf("%s is never %s", r.Measure, r.bound())
	case *r.MinRuns < 0:
		return errors.New("min_runs is negative")
	case r.Grader != "" && r.Measure != "pass_rate":
		return errors.New("grader goes only with the measure pass_rate")
	case r.Grader != "" && !slices.Contains(graders, r.Grader) && !strings.HasPrefix(r.Grader, judge.GraderPrefix):
		return fmt.Errorf("grader is %.60q; use one of %s, or %sRUBRIC", r.Grader, strings.Join(graders, ", "), judge.GraderPrefix)
	case r.Tool != "" && !strings.HasPrefix(r.Measure, "tool_"):
		return errors.New("tool goes only with the measures that start with tool_")
	case (r.Matching != "") != (r.Measure == shareMeasure):
		return errors.New("the measure share needs matching, which no other measure takes")
	}
	return nil
}

func (r *Rule) isRate() bool {
	return strings.HasSuffix(r.Measure, "_rate") || r.Measure == shareMeasure
}
