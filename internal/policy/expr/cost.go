package expr

import (
	"errors"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// A unit of cost is one operation, or the reading of bytesPerUnit bytes of text.
const (
	maxCost = 2_000_000
	// All the evaluations on one run may cost runCost, and stepCost more for each step.
	runCost        = 5_000_000
	stepCost       = 1000
	costOfStarting = 3
	costOfIndexing = 10
	bytesPerUnit   = 100
)

// ErrTooCostly is the error of an expression that was stopped.
var ErrTooCostly = errors.New("it passed the cost limit")

// costs replaces CEL's own figures, which count 1 for an operation on values whose types are known
// only at run time, as JSON's are, and do not look inside a list.
type costs struct{}

func (costs) CallCost(function, _ string, args []ref.Val, result ref.Val) *uint64 {
	cost := uint64(1)
	switch function {
	case operators.Equals, operators.NotEquals:
		if lighter := weigh(args[1], maxCost); isAggregate(args[0]) == isAggregate(args[1]) {
			cost = lighter
		}
	case operators.In:
		if _, isList := args[1].(traits.Lister); isList {
			cost = weigh(args[1], maxCost)
		}
		cost += weigh(args[0], maxCost)
	case operators.Add:
		// The left side is a loop's result so far, which is not copied.
		cost = weigh(args[1], maxCost) + textCost(args[0])
	case literal, "sum":
		cost = weigh(args[0], maxCost)
	case overloads.Matches:
		const bytesPerStep = 20
		cost += textCost(args[0]) * (bytesPerUnit / bytesPerStep) * (1 + textLength(args[1])/bytesPerStep)
		cost += textLength(args[1])
	default:
		for _, arg := range args {
			cost += textCost(arg)
		}
		cost += textCost(result)
	}
	return &cost
}

func isAggregate(value ref.Val) bool {
	_, iterable := value.(traits.Iterable)
	return iterable
}

func textLength(value ref.Val) uint64 {
	switch value := value.(type) {
	case types.String:
		return uint64(len(value))
	case types.Bytes:
		return uint64(len(value))
	}
	return 0
}

func textCost(value ref.Val) uint64 { return textLength(value) / bytesPerUnit }

// weigh is the cost of reading all of a value. It stops counting once it passes the limit.
func weigh(value ref.Val, limit uint64) uint64 {
	weight := 1 + textCost(value)
	aggregate, iterable := value.(traits.Iterable)
	if !iterable {
		return weight
	}
	mapping, isMap := value.(traits.Mapper)
	for items := aggregate.Iterator(); weight <= limit && items.HasNext() == types.True; {
		item := items.Next()
		if isMap {
			item = mapping.Get(item)
		}
		weight += weigh(item, limit-weight)
	}
	return weight
}

const literal = "@literal"

// chargeLiterals makes [x, x] cost what it holds. Otherwise a few of them in a row would make, for
// nothing, a value that takes forever to compare.
func chargeLiterals(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	if built, ok := node.(interpreter.InterpretableConstructor); ok && len(built.InitVals()) > 0 {
		return interpreter.NewCall(node.ID(), literal, literal, []interpreter.InterpretableV2{node}, func(args ...ref.Val) ref.Val { return args[0] }), nil
	}
	return node, nil
}
