// Package expr compiles the CEL expressions of custom rules, and evaluates them on a run at a bounded cost.
package expr

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/backstep-dev/backstep/internal/text"
)

// Scope says what a rule is evaluated on.
type Scope string

// The scopes.
const (
	EachToolCall  Scope = "tool_call"
	EachModelCall Scope = "model_call"
	EachStep      Scope = "step"
	WholeRun      Scope = "run"
)

// Scopes lists the scopes' names.
var Scopes = []string{string(EachToolCall), string(EachModelCall), string(EachStep), string(WholeRun)}

var (
	variablesOf = map[Scope][]string{
		EachToolCall:  {"call", "step", "earlier", "run"},
		EachModelCall: {"model", "step", "earlier", "run"},
		EachStep:      {"step", "earlier", "run"},
		WholeRun:      {"earlier", "run"},
	}
	variableTypes = map[string]*cel.Type{
		"call": callType, "model": modelType, "step": stepType, "run": runType, "earlier": cel.MapType(cel.StringType, cel.ListType(callType)),
	}
)

const (
	maxExpressionLength = 4096
	maxNesting          = 64
	maxRegexSize        = 2000
)

var environments = sync.OnceValues(func() (map[Scope]*cel.Env, error) {
	registry, err := types.NewRegistry()
	if err != nil {
		return nil, err
	}
	environments := map[Scope]*cel.Env{}
	for scope, variables := range variablesOf {
		options := append([]cel.EnvOption{
			cel.CustomTypeProvider(provider{registry}), cel.CrossTypeNumericComparisons(true),
			cel.ParserExpressionSizeLimit(maxExpressionLength), cel.ParserRecursionLimit(maxNesting), cel.RegexProgramSizeLimit(maxRegexSize),
			cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
		}, functions...)
		for _, name := range variables {
			options = append(options, cel.Variable(name, variableTypes[name]))
		}
		if environments[scope], err = cel.NewEnv(options...); err != nil {
			return nil, err
		}
	}
	return environments, nil
})

func compile(scope Scope, source string) (*cel.Ast, cel.Program, error) {
	all, err := environments()
	if err != nil {
		return nil, nil, err
	}
	checked, issues := all[scope].Compile(source)
	if issues.Err() != nil {
		return nil, nil, explain(scope, source, issues.Errors()[0])
	}
	program, err := all[scope].Program(checked, cel.CostLimit(maxCost), cel.CostTracking(costs{}),
		cel.CustomDecoratorV2(chargeLiterals), cel.OptimizeRegex(interpreter.MatchesRegexOptimization))
	return checked, program, err
}

var (
	undeclared     = regexp.MustCompile(`^undeclared reference to '([^']*)'`)
	undefinedField = regexp.MustCompile(`^undefined field '([^']*)'`)
	lastName       = regexp.MustCompile(`(\w+)\s*$`)
	functionNames  = []string{"size", "has", "contains", "startsWith", "endsWith", "matches", "exists", "exists_one", "all", "filter", "map", "having", "sum", "duration", "double", "string", "int"}
)

// explain adds the place and a suggestion to the compiler's message.
func explain(scope Scope, source string, issue *cel.Error) error {
	message, before, rest := text.Line(issue.Message, 200), "", ""
	if lines, n := strings.Split(source, "\n"), issue.Location.Line(); n >= 1 && n <= len(lines) {
		line := []rune(lines[n-1])
		column := min(max(issue.Location.Column(), 0), len(line))
		before, rest = string(line[:column]), string(line[column:])
	}
	if name := undeclared.FindStringSubmatch(message); name != nil {
		if nearest := text.Nearest(name[1], slices.Concat(variablesOf[scope], functionNames)); nearest != "" && variableTypes[name[1]] == nil && nearest != name[1] {
			return fmt.Errorf("%s is not defined; did you mean %s?", name[1], nearest)
		}
		if strings.HasPrefix(rest, "(") {
			return fmt.Errorf("there is no function %s with those arguments; there are %s", name[1], strings.Join(functionNames, ", "))
		}
		return fmt.Errorf("%s is not defined; the scope %s has %s, and text goes in quotes", name[1], scope, strings.Join(variablesOf[scope], ", "))
	}
	if name := undefinedField.FindStringSubmatch(message); name != nil {
		owner := callType
		if variable := lastName.FindStringSubmatch(before); variable != nil && variableTypes[variable[1]] != nil {
			owner = variableTypes[variable[1]]
		}
		fields, _ := provider{}.FindStructFieldNames(owner.TypeName())
		if nearest := text.Nearest(name[1], fields); nearest != "" {
			return fmt.Errorf("there is no field %s; did you mean %s?", name[1], nearest)
		}
		return fmt.Errorf("there is no field %s; a %s has %s", name[1], owner.TypeName(), strings.Join(fields, ", "))
	}
	if rest != "" {
		message += fmt.Sprintf(", at %q", text.Line(rest, 30))
	}
	if strings.HasPrefix(issue.Message, "Syntax error") {
		message += "; CEL writes ==, &&, || and !, and puts text in quotes"
	}
	return errors.New(message)
}

// Condition is an expression that is true or false.
type Condition struct {
	program cel.Program
	source  string
}

// NewCondition compiles and type-checks a condition.
func NewCondition(scope Scope, source string) (*Condition, error) {
	checked, program, err := compile(scope, source)
	if err != nil {
		return nil, err
	}
	if kind := checked.OutputType().Kind(); kind != types.BoolKind && kind != types.DynKind {
		return nil, fmt.Errorf("it gives %s, and must give true or false; compare it with something", checked.OutputType())
	}
	return &Condition{program, source}, nil
}

// String returns the condition as it was written.
func (c *Condition) String() string { return c.source }

// Holds evaluates the condition. Its error is [ErrUnknown], [ErrTooCostly] or the rule's own fault.
func (c *Condition) Holds(s *Subject) (bool, error) {
	value, err := s.evaluate(c.program)
	if err != nil {
		return false, err
	}
	holds, isBool := value.(types.Bool)
	if !isBool {
		return false, fmt.Errorf("it gave a value of type %s, and must give true or false", value.Type().TypeName())
	}
	return bool(holds), nil
}

// Template is a message with expressions between {{ and }}.
type Template struct {
	source string
	// texts has one more entry than programs, which go between them.
	texts    []string
	programs []cel.Program
}

const (
	maxPlaceholders  = 10
	maxMessageLength = 2000
)

// NewTemplate compiles and type-checks the expressions of a message.
func NewTemplate(scope Scope, source string) (*Template, error) {
	t := &Template{source: source}
	if len(source) > maxMessageLength || strings.Count(source, "{{") > maxPlaceholders {
		return nil, fmt.Errorf("the limit is %d bytes and %d expressions; shorten it", maxMessageLength, maxPlaceholders)
	}
	for rest := source; ; {
		before, after, found := strings.Cut(rest, "{{")
		if t.texts = append(t.texts, before); !found {
			return t, nil
		}
		var expression string
		if expression, rest, found = strings.Cut(after, "}}"); !found {
			return nil, errors.New("{{ is never closed; add }}")
		}
		_, program, err := compile(scope, expression)
		if err != nil {
			return nil, err
		}
		t.programs = append(t.programs, program)
	}
}

// String returns the message as it was written.
func (t *Template) String() string { return t.source }

// Render fills in the message. An expression that fails shows as "(unknown)", so that the finding is not lost.
func (t *Template) Render(s *Subject) string {
	var message strings.Builder
	for i, program := range t.programs {
		shown := "(unknown)"
		if value, err := s.evaluate(program); err == nil {
			shown = show(value)
		}
		message.WriteString(t.texts[i] + shown)
	}
	return message.String() + t.texts[len(t.programs)]
}

// ErrUnknown is the error of an expression that needs something that the trace does not hold.
var ErrUnknown = errors.New("the trace does not hold")

func (s *Subject) evaluate(program cel.Program) (ref.Val, error) {
	if s.run.costLeft <= 0 {
		return nil, s.run.exhausted()
	}
	value, details, err := program.Eval(s)
	s.run.costLeft -= costOfStarting
	if cancelled, ok := errors.AsType[interpreter.EvalCancelledError](err); ok && cancelled.Cause == interpreter.CostLimitExceeded {
		s.run.costLeft -= maxCost
		return nil, fmt.Errorf("%w of %d for one evaluation", ErrTooCostly, maxCost)
	}
	if cost := details.ActualCost(); cost != nil {
		s.run.costLeft -= int64(min(*cost, maxCost)) //nolint:gosec // It is at most maxCost.
	}
	if err != nil && strings.HasPrefix(err.Error(), "no such overload") {
		return nil, errWrongType
	}
	return value, err
}

var errWrongType = errors.New("a value is of the wrong type for what is done with it, such as text that is compared with a number; test with type(x) == string")
