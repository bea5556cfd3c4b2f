package grading

// The codes that a reference adds to tool_choice, argument_validity and stop_correctness.
var (
	choiceReferenceCodes   = []Code{{Name: codeMissingCall}, {Name: codeUnexpectedCall}}
	argumentReferenceCodes = []Code{{Name: codeWrongArguments}}
	outputReferenceCodes   = []Code{{Name: codeMissingOutput}}
)
