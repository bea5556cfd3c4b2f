package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/backstep-dev/backstep/internal/experiment"
	"github.com/backstep-dev/backstep/internal/yamlfile"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// share is a flag's number from 0 to 1, which may be written as a percentage.
type share float64

func (s *share) UnmarshalText(text []byte) error {
	digits, isPercent := strings.CutSuffix(strings.TrimSpace(string(text)), "%")
	if isPercent {
		digits += "e-2"
	}
	value, err := strconv.ParseFloat(digits, 64)
	if *s = share(value); err != nil || !(value >= 0 && value <= 1) {
		return fmt.Errorf("%q is not a share; write 0.9 or 90%%", text)
	}
	return nil
}

// gateFlags are what gate and eval share.
type gateFlags struct {
	MinPassRate *share        `placeholder:"RATE" help:"The least pass rate (default: 0.9 if there is no other rule)."`
	Baseline    string        `placeholder:"EXPERIMENT|FILE" help:"Fail on a drop from this that chance does not explain."`
	Margin      share         `placeholder:"RATE" help:"The drop from the baseline that is tolerated."`
	MaxMeanCost *float64      `placeholder:"USD" help:"Ceiling on the cost of the mean trial."`
	MaxLatency  time.Duration `name:"max-p95-latency" placeholder:"DURATION" help:"Ceiling on the latency of 95% of the trials, such as 30s."`
	Forbid      []string      `placeholder:"CODE" help:"Fail if any trial has a finding with one of these codes."`
	Strict      bool          `help:"Pass only what the intervals prove."`

	JSON         bool   `name:"json" help:"Print the API's Gate, with every trial. The text report then goes to standard error."`
	JUnit        string `name:"junit" placeholder:"FILE" help:"Write the report as JUnit XML. - is standard output, for the next two too."`
	Markdown     string `placeholder:"FILE" help:"Write the report for a pull request."`
	SaveBaseline string `placeholder:"FILE" help:"Write the results as a baseline to commit."`
}

func (f gateFlags) jsonPath() string {
	if f.JSON {
		return "-"
	}
	return ""
}

// rules also refuses, before any trial is paid for, a report that could not be written.
func (f gateFlags) rules() (*pb.GateRules, error) {
	rules := &pb.GateRules{MinPassRate: (*float64)(f.MinPassRate), Margin: float64(f.Margin), MaxMeanCostUsd: f.MaxMeanCost, Strict: f.Strict}
	for _, code := range f.Forbid {
		rules.ForbiddenCodes = append(rules.ForbiddenCodes, strings.TrimSpace(code))
	}
	if f.MaxLatency != 0 {
		rules.MaxP95Latency = durationpb.New(f.MaxLatency)
	}
	seen := map[string]bool{}
	for _, path := range []string{f.JUnit, f.jsonPath(), f.Markdown, f.SaveBaseline} {
		if path == "" {
			continue
		} else if seen[path] {
			return nil, fmt.Errorf("two reports would be written to %s", path)
		}
		if seen[path] = true; path != "-" {
			if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
				return nil, err
			}
		}
	}
	var err error
	if isFile(f.Baseline) || strings.EqualFold(filepath.Ext(f.Baseline), ".json") {
		rules.BaselineResults, err = readBaseline(f.Baseline)
	} else {
		rules.Baseline = f.Baseline
	}
	return rules, cmp.Or(err, experiment.CheckRules(rules))
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

const baselineKey, baselineVersion = "backstep_baseline", 1

// readBaseline takes what --save-baseline wrote, or what --json did.
func readBaseline(path string) (*pb.Experiment, error) {
	file, err := os.Open(path) //nolint:gosec // The user named it.
	if err != nil {
		return nil, fmt.Errorf("the baseline %s: %w; write one with --save-baseline", path, withoutPath(err))
	}
	defer file.Close()
	content, err := yamlfile.Text(path, file, 512<<20)
	if err != nil {
		return nil, err
	}
	if stated := gjson.Get(content, baselineKey); stated.Exists() {
		if err := yamlfile.CheckVersion(baselineKey, stated.String(), baselineVersion); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	lenient, gate, results := protojson.UnmarshalOptions{DiscardUnknown: true}, &pb.Gate{}, &pb.Experiment{}
	if err := cmp.Or(lenient.Unmarshal([]byte(content), gate), lenient.Unmarshal([]byte(content), results)); err != nil {
		return nil, fmt.Errorf("%s is not a baseline as --save-baseline writes it: %w", path, err)
	}
	baseline := experiment.Baseline(cmp.Or(gate.GetExperiment(), results))
	baseline.Name = strings.ToValidUTF8(path, "")
	return baseline, nil
}

// conclude writes the reports of a gate, and returns its exit status.
func (f gateFlags) conclude(r gateReport, stdout, stderr io.Writer) (int, error) {
	display := stdout
	var err error
	// A retry would otherwise be compared with the very results that did not pass.
	if r.GetVerdict() != pb.Verdict_VERDICT_PASS && f.SaveBaseline != "" && filepath.Clean(f.SaveBaseline) == filepath.Clean(f.Baseline) {
		fmt.Fprintln(stderr, "The baseline stays as it was, since the gate did not pass.")
		f.SaveBaseline = ""
	}
	for _, report := range []struct {
		path  string
		write func(io.Writer) error
	}{{f.JUnit, r.junit}, {f.jsonPath(), func(out io.Writer) error { return writeMessage(out, r.Gate) }}, {f.Markdown, r.markdown}, {f.SaveBaseline, r.baseline}} {
		if report.path == "-" {
			display = stderr
		}
		if report.path != "" {
			err = errors.Join(err, writeWhole(report.path, stdout, report.write))
		}
	}
	status, decided := map[pb.Verdict]int{pb.Verdict_VERDICT_PASS: exitPassed, pb.Verdict_VERDICT_FAIL: exitFailed}[r.GetVerdict()]
	if !decided {
		status = exitNothingJudged
	}
	return status, errors.Join(r.text(display), err)
}

func experimentPath(name, verb string) string {
	// A name such as .. must not be taken for a step in the path.
	return "experiments/" + strings.ReplaceAll(url.PathEscape(name), ".", "%2E") + verb
}

// Gate is the command that checks an experiment against rules.
type Gate struct {
	Experiment string      `arg:"" help:"The experiment's name."`
	Dataset    string      `placeholder:"FILE|NAME[@VERSION]" help:"Grade runs that another harness tagged against these tasks."`
	UseLabels  bool        `help:"Take reviewers' verdicts in place of the graders'."`
	Server     serverFlags `embed:""`
	Gate       gateFlags   `embed:"" group:"Rules and reports:"`
}

// Run exits with 0 if the gate passed, 1 if it failed, and 3 if the trials are too few to tell.
func (c *Gate) Run(ctx context.Context) error {
	status, err := c.run(ctx, os.Stdout, os.Stderr)
	return exit(ctx, status, err)
}

func (c *Gate) run(ctx context.Context, stdout, stderr io.Writer) (int, error) {
	rules, err := c.Gate.rules()
	if err != nil {
		return exitCouldNotRun, err
	}
	server, err := c.Server.connectForGrading()
	if err != nil {
		return exitCouldNotRun, err
	}
	request := &pb.GateExperimentRequest{Project: c.Server.Project, Rules: rules, UseLabels: c.UseLabels}
	if c.Dataset != "" {
		if request.Tasks, _, err = findTasks(ctx, server, c.Server.Project, c.Dataset, stderr); err != nil {
			return exitCouldNotRun, err
		}
	}
	gate := &pb.Gate{}
	if err := server.exchange(ctx, experimentPath(c.Experiment, ":gate"), request, gate); err != nil {
		return exitCouldNotRun, err
	}
	return c.Gate.conclude(gateReport{gate, server}, stdout, stderr)
}

// Experiments is the command that lists experiments.
type Experiments struct {
	Server serverFlags `embed:""`
}

// Run prints the newest first.
func (c *Experiments) Run(ctx context.Context) error {
	server, err := c.Server.connect()
	if err != nil {
		return err
	}
	list := &pb.ListExperimentsResponse{}
	if err := server.get(ctx, "experiments", c.Server.Project, list); err != nil {
		return finish(ctx, err)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "EXPERIMENT\tSTARTED\tDATASET")
	for _, e := range list.GetExperiments() {
		fmt.Fprintf(table, "%s\t%s\t%s\n", plainLine(e.GetName(), maxLabel), localTime(e.GetCreateTime()), plainLine(e.GetDataset(), maxLabel))
	}
	return table.Flush()
}
