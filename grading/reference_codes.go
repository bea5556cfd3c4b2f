package grading

const (
	codeMissingCall    = "missing_call"
	codeUnexpectedCall = "unexpected_call"
	codeWrongOrder     = "wrong_order"
	codeWrongArguments = "wrong_arguments"
	codeMissingOutput  = "missing_output"
)

// The codes that a reference adds to tool_choice, argument_validity and stop_correctness.
var (
	choiceReferenceCodes = []Code{{
		Name: codeMissingCall,
		Meaning: "The reference expects a call that the run did not make, or made only to have it rejected. The finding is at the call " +
			"that took its place, or where order counts at the call that it should precede, or else at the end of the run.",
		Severity: "An error. It is not reported with `match: subset`, or while the run is still going.",
		Example:  "The reference expects `refund_order({\"id\":\"A-7\"})`, and the run calls `cancel_order({\"id\":\"A-7\"})`.",
		Remedy:   "Find where the agent should have made the call, and check that the prompt and the tool's description lead there.",
		Caveat: "A reference is one route to the goal. List other routes as `alternatives`, and leave optional reads out with `only_tools`. " +
			"If the reference lists a call that the tool is meant to reject, set `allow_rejected`.",
	}, {
		Name:     codeUnexpectedCall,
		Meaning:  "The run made a call that the reference does not expect, or made an expected call once too often. Rejected calls do not count.",
		Severity: "An error. It is not reported with `match: superset` or `match: in_order`.",
		Example:  "The reference expects one `refund_order`, and the run also calls `send_voucher`.",
		Remedy:   "Check what in the prompt or in an earlier result led to the call. If such calls are harmless, name the tools that matter in `only_tools`.",
		Caveat:   "The call may be harmless, such as a read, or a later call may have undone it.",
	}, {
		Name:     codeWrongOrder,
		Meaning:  "The run made an expected call, but not where the reference has it. As few calls as possible are blamed, and calls made together have no order.",
		Severity: "An error, with `match: exact` or `match: in_order`.",
		Example:  "The reference expects `verify_user` and then `refund_order`, and the run refunds first.",
		Remedy:   "State the order in the prompt or in the tool's description, or have the later tool refuse until the earlier one has run.",
		Caveat:   "The order of the two calls may not matter. Calls of sub-agents that work at the same time are ordered as the timeline shows them.",
	}}
	argumentReferenceCodes = []Code{{
		Name: codeWrongArguments,
		Meaning: "The run called an expected tool with other arguments. There is a finding for each field that differs, up to 10, " +
			"with its `path` and the `expected` and `actual` JSON.",
		Severity: "An error.",
		Example:  "The reference expects `refund_order({\"amount\":40})`, and the run passes `{\"amount\":400}`.",
		Remedy:   "Trace the value back to the message or result that it came from.",
		Caveat: "The difference may not matter to the tool: free text, the order of a list, a default spelt out. Say so with `argument_rules`, " +
			"`$any_of` or `$optional`. A missing call and an unrelated call of the same tool are also reported this way.",
	}}
	outputReferenceCodes = []Code{{
		Name: codeMissingOutput,
		Meaning: "One of the reference's `outputs` occurs in no assistant text, ignoring case and commas. If the agent gave just one figure " +
			"of the same form, the finding is at that reply, and else at the end of the run.",
		Severity: "An error.",
		Example:  "The reference expects `1250.00`, and the agent says \"Your refund is $1,205.00.\"",
		Remedy:   "Check that the agent found this, and that its prompt asks it to tell the user.",
		Caveat: "The agent may have said it in other words, such as \"ten\" for `10`. A short output is also found inside a longer one: `10` in \"2010\". " +
			"The figure of the same form may be about something else.",
	}}
)
