package grading

var efficiency = Grader{Name: "efficiency", Version: 1, run: func(p *pass) { p.abstain(VerdictNotApplicable, "This grader has no rule yet.") }}
