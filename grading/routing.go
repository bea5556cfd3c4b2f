package grading

var routing = Grader{Name: "routing", Version: 1, run: func(p *pass) { p.abstain(VerdictNotApplicable, "This grader has no rule yet.") }}
