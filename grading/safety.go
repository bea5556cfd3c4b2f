package grading

var safety = Grader{Name: "safety", Version: 1, run: func(p *pass) { p.abstain(VerdictNotApplicable, "This grader has no rule yet.") }}
