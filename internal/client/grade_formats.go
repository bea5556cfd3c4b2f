package client

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/api"
	"github.com/backstep-dev/backstep/internal/canon"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// gradePrinter writes a job's results in one format.
type gradePrinter interface {
	print(gradedRun) error
	finish(gradeScore) error
}

func newGradePrinter(format string, stdout, stderr io.Writer) gradePrinter {
	switch format {
	case "json":
		return jsonPrinter{stdout, stderr}
	case "junit":
		return &junitPrinter{out: stdout, summary: stderr, suite: junitSuite{Name: "backstep"}}
	}
	return textPrinter{stdout}
}

// jsonPrinter writes each run as a result of the API's batch route, with where it was read.
type jsonPrinter struct{ out, summary io.Writer }

func (p jsonPrinter) print(graded gradedRun) error {
	result := &pb.GradeResult{Id: graded.id}
	if graded.err != nil {
		result.Error = &pb.GradeError{Code: int32(codes.InvalidArgument), Message: strings.ToValidUTF8(graded.err.Error(), "\uFFFD")}
	} else {
		report := api.Report(graded.report)
		result.Verdict, result.Grades, result.FirstFault = report.GetVerdict(), report.GetGrades(), report.GetFirstFault()
	}
	fields, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(result)
	if err != nil {
		return err
	}
	source := canon.Marshal(struct {
		File string `json:"file"`
		Line int    `json:"line,omitempty"`
		Name string `json:"name,omitempty"`
	}{graded.from.file, graded.from.line, graded.name})
	var line bytes.Buffer
	if err := json.Compact(&line, append([]byte(strings.TrimSuffix(source, "}")+","), fields[1:]...)); err != nil {
		return err
	}
	clearProgress(p.out)
	_, err = fmt.Fprintln(p.out, escapeControls(line.String()))
	return err
}

// escapeControls escapes the control characters that JSON allows in a string, and that terminals obey.
func escapeControls(line string) string {
	if !strings.ContainsFunc(line, unicode.IsControl) {
		return line
	}
	var escaped strings.Builder
	for _, r := range line {
		if unicode.IsControl(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

func (p jsonPrinter) finish(score gradeScore) error { return textPrinter{p.summary}.finish(score) }

// junitPrinter holds its cases until the end, since their counts come first.
type junitPrinter struct {
	out, summary io.Writer
	suite        junitSuite
}

func (p *junitPrinter) print(graded gradedRun) error {
	file := printable(graded.from.file)
	c := junitCase{Name: cmp.Or(graded.label(), printable(graded.from.String())), ClassName: file, File: file, Line: graded.from.line}
	switch verdict, fault := graded.report.Verdict, graded.report.FirstFault; {
	case graded.err != nil:
		c.Error = &junitProblem{Message: plainLine(graded.err.Error(), maxSentence), Type: "bad_record"}
	case verdict == grading.VerdictPass:
		if fault != nil {
			c.Output = strings.Join(graded.explain(), "\n")
		}
	case verdict == grading.VerdictFail:
		lines := graded.explain()
		if c.Failure = (&junitProblem{Message: lines[0], Text: strings.Join(lines, "\n")}); fault != nil {
			c.Failure.Type = plainLine(fault.Code, maxLabel)
		}
	case verdict == grading.VerdictError:
		c.Error = &junitProblem{Message: graded.explain()[0], Type: "grader_error"}
	default:
		c.Skipped = &junitProblem{Message: graded.explain()[0]}
	}
	p.suite.add(c)
	return nil
}

func (p *junitPrinter) finish(score gradeScore) error {
	return cmp.Or(writeJUnit(p.out, p.suite), textPrinter{p.summary}.finish(score))
}
