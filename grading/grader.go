package grading

//go:generate go run ./internal/docgen

import "slices"

// Grader is one named judgement of a run, with its documentation.
type Grader struct {
	Name string
	// Version changes whenever the same run could get another grade.
	Version int
	// Asks is the question that the grader answers.
	Asks  string
	Codes []Code

	run func(*pass)
}

// Code documents one kind of finding. Its texts are Markdown.
type Code struct {
	Name    string
	Meaning string
	// Severity says when the finding is an error, and when less.
	Severity string
	Example  string
	Remedy   string
	// Caveat says when the finding can be a false alarm, or be missed.
	Caveat string
}

var graders = []Grader{toolChoice, argumentValidity, stopCorrectness, recovery, routing, efficiency, safety}

// Graders describes the built-in graders, in the order of a report's grades.
func Graders() []Grader {
	described := slices.Clone(graders)
	for i := range described {
		described[i].Codes = slices.Clone(described[i].Codes)
	}
	return described
}
