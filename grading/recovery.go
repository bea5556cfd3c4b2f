package grading

var recovery = Grader{Name: "recovery", Version: 1, run: func(p *pass) { p.abstain(VerdictNotApplicable, "This grader has no rule yet.") }}
