package web

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	experimentsPerPage = 25
	tasksPerPage       = 100
	// maxGridTrials is how many of a task's trials the grid draws.
	maxGridTrials = 30
	maxBaselines  = 30
)

var taskFilters = []choice{{"", "All tasks"}, {"failing", "Not always passing"}, {"flaky", "Flaky"}}

func (s *server) listExperiments(c echo.Context) error {
	at := s.site(c.QueryParam("project")).under("/experiments").at(c, "/experiments")
	list, err := s.experiments.ListExperiments(c.Request().Context(), &pb.ListExperimentsRequest{Project: at.project})
	if err != nil {
		return err
	}
	shown, paging := pageOf(c, list.GetExperiments(), experimentsPerPage)
	return render(c, http.StatusOK, experimentsPage(at, len(list.GetExperiments()), shown, paging, clientFlags(c)))
}

// experimentFigures fills a row of the list, which would be slow to open if it read every trial first.
func (s *server) experimentFigures(c echo.Context) error {
	e, err := s.experiments.GetExperiment(c.Request().Context(), &pb.GetExperimentRequest{Project: c.QueryParam("project"), Name: c.QueryParam("name")})
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, experimentCells(e.GetSummary()))
}

type experimentView struct {
	address
	experiment *pb.Experiment
	// gate is nil without a baseline.
	gate    *pb.Gate
	others  []*pb.Experiment
	version string
	// tasks are one page of the grid.
	tasks  []*pb.TaskResult
	paging paging
}

func (s *server) showExperiment(c echo.Context) error {
	ctx := c.Request().Context()
	v := &experimentView{address: s.site(c.QueryParam("project")).under("/experiments").at(c, "/experiment", "baseline", "labels", "tasks")}
	name, useLabels := c.QueryParam("name"), v.params.Get("labels") != ""
	v.params.Set("name", name)
	var err error
	if baseline := v.params.Get("baseline"); baseline == "" {
		v.experiment, err = s.experiments.GetExperiment(ctx, &pb.GetExperimentRequest{Project: v.project, Name: name, UseLabels: useLabels})
	} else {
		v.gate, err = s.experiments.GateExperiment(ctx, &pb.GateExperimentRequest{Project: v.project, Name: name, UseLabels: useLabels, Rules: &pb.GateRules{Baseline: baseline}})
		v.experiment = v.gate.GetExperiment()
	}
	if err != nil {
		return err
	}
	if v.version = versionOf(v.experiment.GetSummary()); alreadySeen(c, v.version) {
		return c.NoContent(http.StatusNoContent)
	}
	all, err := s.experiments.ListExperiments(ctx, &pb.ListExperimentsRequest{Project: v.project})
	if err != nil {
		return err
	}
	v.project = v.experiment.GetProject()
	v.others = slices.DeleteFunc(slices.Clone(all.GetExperiments()), func(e *pb.Experiment) bool { return e.GetName() == name })
	v.tasks, v.paging = pageOf(c, v.gridTasks(), tasksPerPage)
	return render(c, http.StatusOK, experimentPage(v))
}

// gridTasks puts the tasks that got worse first, and then those that pass least.
func (v *experimentView) gridTasks() []*pb.TaskResult {
	filter := v.params.Get("tasks")
	tasks := slices.DeleteFunc(slices.Clone(v.experiment.GetTasks()), func(task *pb.TaskResult) bool {
		return filter != "" && task.GetPassed() == task.GetTrialCount() || filter == "flaky" && task.GetPassed() == 0
	})
	drops := map[string]float64{}
	for _, worse := range v.gate.GetComparison().GetWorseTasks() {
		drops[worse.GetName()] = worse.GetBefore() - worse.GetAfter()
	}
	failing := func(task *pb.TaskResult) float64 {
		return float64(task.GetTrialCount()-task.GetPassed()) / float64(max(task.GetTrialCount(), 1))
	}
	slices.SortStableFunc(tasks, func(a, b *pb.TaskResult) int {
		return cmp.Or(cmp.Compare(drops[b.GetId()], drops[a.GetId()]), cmp.Compare(failing(b), failing(a)))
	})
	return tasks
}

func (v *experimentView) runsLink(terms ...string) string {
	return v.link("/runs", "q", joinTerms(term("experiment", v.experiment.GetName()), joinTerms(terms...)))
}

// trialLink opens a trial on its fault. It is empty for one that left no trace.
func (v *experimentView) trialLink(trial *pb.Trial) string {
	if id := trial.GetFaultRunId(); id != "" {
		return v.stepLink(id, trial.GetFault().GetStepId())
	}
	if ids := trial.GetRunIds(); len(ids) > 0 {
		return v.runLink(ids[0], "")
	}
	return ""
}

// datasetLink is empty where the tasks came from a file.
func (v *experimentView) datasetLink() string {
	name, version, isStored := strings.Cut(v.experiment.GetDataset(), "@")
	if !isStored || strings.ContainsAny(name, `./\`) {
		return ""
	}
	return v.site.datasetLink(name, "", "version", version)
}

func outcomeSlug(trial *pb.Trial) string { return slug(trial.GetOutcome(), "TRIAL_OUTCOME_") }

func trialTitle(trial *pb.Trial) string {
	return strings.TrimSuffix("Trial "+label(trial.GetNumber())+": "+words(outcomeSlug(trial))+". "+clip(cmp.Or(trial.GetFault().GetMessage(), trial.GetReason()), 160), ". ")
}

// trialLook gives a trial's tone and icon.
func trialLook(trial *pb.Trial) (tone, iconName string) {
	switch trial.GetOutcome() {
	case pb.TrialOutcome_TRIAL_OUTCOME_PASSED:
		return "verdict-pass", "check"
	case pb.TrialOutcome_TRIAL_OUTCOME_FAILED:
		return "verdict-fail", "cross"
	case pb.TrialOutcome_TRIAL_OUTCOME_PENDING:
		return "", "dash"
	default:
		return "tone-warning", "warning"
	}
}

// firstSetback is a task's first trial that ended without a pass, or nil.
func firstSetback(task *pb.TaskResult) *pb.Trial {
	for _, trial := range task.GetTrials() {
		if o := trial.GetOutcome(); o != pb.TrialOutcome_TRIAL_OUTCOME_PASSED && o != pb.TrialOutcome_TRIAL_OUTCOME_PENDING {
			return trial
		}
	}
	return nil
}

func (v *experimentView) tiles() []tile {
	s := v.experiment.GetSummary()
	rate := tile{title: "Pass rate", link: v.with("tasks", "failing") + "#grid"}
	if r := s.GetPassRate(); r != nil {
		rate.value, rate.note = percent(r.GetEstimate()), "95% interval "+percent(r.GetLow())+" to "+percent(r.GetHigh())
	}
	trials := tile{"Trials passed", number(s.GetPassed()) + " of " + number(s.GetTrials()), count(s.GetTasks(), "task"), v.runsLink()}
	if s.GetUnjudged() > 0 {
		trials.note += ", " + number(s.GetUnjudged()) + " unjudged"
	}
	tiles := []tile{rate, trials, {"Flaky tasks", number(s.GetFlakyTasks()), "both passed and did not", v.with("tasks", "flaky") + "#grid"}}
	if ks := s.GetPassK(); len(ks) > 1 {
		k := ks[len(ks)-1]
		tiles = append(tiles, tile{"pass^" + number(k.GetK()), percent(k.GetAll()), "pass@" + number(k.GetK()) + " " + percent(k.GetAny()), ""})
	}
	each := cmp.Or(s.GetPerSuccess(), &pb.TrialUsage{})
	return append(tiles,
		tile{"Steps per success", optional(each.Steps, tenths), "failed trials included", ""},
		tile{"Cost per success", dollars(each.CostUsd), optional(each.Tokens, func(n float64) string { return count(int64(n), "token") }), ""},
		tile{"Time per success", protoDuration(each.GetLatency()), "failed trials included", ""},
	)
}

// comparisonHeadline calls a difference real only where its interval leaves out none.
func comparisonHeadline(c *pb.ExperimentComparison) (tone, text string) {
	switch d := c.GetDifference(); {
	case d == nil:
		return "", "No task can be compared"
	case d.GetHigh() < 0:
		return "verdict-fail", "Worse than " + label(c.GetBaseline())
	case d.GetLow() > 0:
		return "verdict-pass", "Better than " + label(c.GetBaseline())
	default:
		return "", "No difference from " + label(c.GetBaseline()) + " beyond chance"
	}
}
