package expr

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// anyTool is the key under which earlier has the calls of every tool.
const anyTool = "*"

// history indexes a run's calls, so that a rule about earlier ones need not scan them at every step.
type history struct {
	byTool map[string]*series
	// names is in the order of each tool's first call.
	names []ref.Val
}

// series is some calls, newest first, so that those before a step are a suffix.
type series struct {
	calls []ref.Val
	ended []int
	// byArgument is made when it is first needed.
	byArgument map[[2]string]*series
}

func (s *series) add(call ref.Val, ended int) {
	s.calls, s.ended = append(s.calls, call), append(s.ended, ended)
}

func seriesAt[K comparable](all map[K]*series, key K) *series {
	if all[key] == nil {
		all[key] = &series{}
	}
	return all[key]
}

func newHistory(calls []*node) *history {
	// Calls made together are put in an order of their own, which the trace's cannot change.
	slices.SortFunc(calls, func(a, b *node) int {
		if a.ended != b.ended {
			return cmp.Compare(b.ended, a.ended)
		}
		x, y, none := a.step.ToolCall, b.step.ToolCall, new("")
		return cmp.Or(cmp.Compare(y.Name, x.Name), cmp.Compare(*cmp.Or(y.Arguments, none), *cmp.Or(x.Arguments, none)),
			cmp.Compare(*cmp.Or(y.Result, none), *cmp.Or(x.Result, none)), cmp.Compare(y.Outcome, x.Outcome))
	})
	h := &history{byTool: map[string]*series{}}
	for _, n := range calls {
		call := &object{callType, n}
		seriesAt(h.byTool, anyTool).add(call, n.ended)
		if name := n.step.ToolCall.Name; name != anyTool {
			seriesAt(h.byTool, name).add(call, n.ended)
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(h.byTool), func(a, b string) int {
		return cmp.Or(cmp.Compare(h.first(a), h.first(b)), cmp.Compare(a, b))
	}) {
		if name != anyTool {
			h.names = append(h.names, types.String(name))
		}
	}
	return h
}

func (h *history) first(tool string) int {
	ended := h.byTool[tool].ended
	return ended[len(ended)-1]
}

func (h *history) oldestFirst() ref.Val {
	calls := slices.Clone(cmp.Or(h.byTool[anyTool], &series{}).calls)
	slices.Reverse(calls)
	return types.NewRefValList(types.DefaultTypeAdapter, calls)
}

// earlier maps any tool's name to its calls that ended before a place.
type earlier struct {
	traits.Mapper
	history *history
	place   int
}

var emptyMap = types.NewRefValMap(types.DefaultTypeAdapter, nil)

func (h *history) before(place int) *earlier { return &earlier{emptyMap, h, place} }

func (e *earlier) Get(name ref.Val) ref.Val {
	tool, _ := name.(types.String)
	return e.history.byTool[string(tool)].before(e.place)
}

// Find succeeds for every name, so that a tool that was never called has an empty list.
func (e *earlier) Find(name ref.Val) (ref.Val, bool) { return e.Get(name), true }

func (e *earlier) Contains(name ref.Val) ref.Val {
	tool, _ := name.(types.String)
	return types.Bool(e.history.byTool[string(tool)] != nil && e.history.first(string(tool)) < e.place)
}

func (e *earlier) called() traits.Lister {
	names := e.history.names
	return types.NewRefValList(types.DefaultTypeAdapter, names[:sort.Search(len(names), func(i int) bool { return e.Contains(names[i]) == types.False })])
}

func (e *earlier) Size() ref.Val             { return e.called().Size() }
func (e *earlier) Iterator() traits.Iterator { return e.called().Iterator() }

func (e *earlier) Equal(ref.Val) ref.Val {
	return types.NewErr("earlier cannot be compared; use size(earlier)")
}

// callList is a list of earlier calls that knows its series.
type callList struct {
	traits.Lister
	series *series
	place  int
}

func (s *series) before(place int) *callList {
	s = cmp.Or(s, &series{})
	start := sort.Search(len(s.ended), func(i int) bool { return s.ended[i] < place })
	return &callList{types.NewRefValList(types.DefaultTypeAdapter, s.calls[start:]), s, place}
}

// having looks up the calls that had an argument with a value.
func having(args ...ref.Val) ref.Val {
	list, indexed := args[0].(*callList)
	name, _ := args[1].(types.String)
	key := scalarKey(args[2])
	if !indexed || key == "" {
		return types.NewErr("having takes a list from earlier, an argument's name, and a text, number or boolean")
	}
	s := list.series
	if s.byArgument == nil {
		index := map[[2]string]*series{}
		for i, value := range s.calls {
			if call, ok := value.(*object); ok {
				if call.node.run.costLeft <= 0 {
					return types.WrapErr(call.node.run.exhausted())
				}
				addArguments(index, call, s.ended[i])
			}
		}
		s.byArgument = index
	}
	if s.byArgument[unknownArguments].before(list.place).Size() != types.IntZero {
		return types.WrapErr(fmt.Errorf("%w an earlier call's arguments", ErrUnknown))
	}
	return s.byArgument[[2]string{string(name), key}].before(list.place)
}

// unknownArguments is the key of the calls whose arguments the trace leaves out, any of which might match.
var unknownArguments [2]string

func addArguments(index map[[2]string]*series, call *object, ended int) {
	if call.node.step.ToolCall.Arguments == nil {
		seriesAt(index, unknownArguments).add(call, ended)
	}
	arguments, isObject := call.node.arguments().(traits.Mapper)
	if !isObject {
		return
	}
	for names := arguments.Iterator(); names.HasNext() == types.True; {
		name, _ := names.Next().(types.String)
		call.node.run.costLeft -= costOfIndexing + int64(min(textCost(arguments.Get(name)), maxCost)) //nolint:gosec // It is at most maxCost.
		if key := scalarKey(arguments.Get(name)); key != "" {
			seriesAt(index, [2]string{string(name), key}).add(call, ended)
		}
	}
}

func sum(list ref.Val) ref.Val {
	numbers, isList := list.(traits.Lister)
	if !isList {
		return types.MaybeNoSuchOverloadErr(list)
	}
	var total types.Double
	for items := numbers.Iterator(); items.HasNext() == types.True; {
		switch n := items.Next().(type) {
		case types.Int:
			total += types.Double(n)
		case types.Uint:
			total += types.Double(n)
		case types.Double:
			total += n
		default:
			return types.NewErr("sum takes numbers, and the list holds a %s", n.Type().TypeName())
		}
	}
	return total
}

var functions = []cel.EnvOption{
	cel.Function("having", cel.MemberOverload("calls_having",
		[]*cel.Type{cel.ListType(callType), cel.StringType, cel.DynType}, cel.ListType(callType), cel.FunctionBinding(having))),
	cel.Function("sum", cel.MemberOverload("list_sum", []*cel.Type{cel.ListType(cel.DynType)}, cel.DoubleType, cel.UnaryBinding(sum))),
}
