package web

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	reviewerCookie = "backstep-reviewer"
	// reviewRequested is the name of the label that puts a run first in the queue.
	reviewRequested = "review_requested"
	// The address remembers this many verdicts to undo, and this many runs that were skipped.
	maxUndos, maxSkips = 10, 100
)

var queueReasons = map[string]string{
	"requested":     "Someone asked for a review of this run.",
	"judge_split":   "The judges disagree about this run.",
	"judge_low":     "The judge gave this run a low score.",
	"user_feedback": "The user was unhappy with this run.",
	"failed":        "The automatic checks failed this run.",
	"grader_error":  "An automatic check broke on this run.",
	"sample":        "This is a random sample of the runs that passed.",
}

// sitting is how far a reviewer has come. Its address has the search q, the count done, and in past
// and skip the runs that were judged and skipped, oldest first.
type sitting struct{ address }

func (s *server) sitting(c echo.Context) sitting {
	return sitting{s.site(c.QueryParam("project")).under("/review").at(c, "/review", "q", "done", "past", "skip")}
}

func (s sitting) ids(name string) []string { return strings.Fields(s.params.Get(name)) }

func (s sitting) done() int {
	n, _ := strconv.Atoi(s.params.Get("done"))
	return max(n, 0)
}

// appended is a list of the address with one more run, and at most so many.
func (s sitting) appended(name, id string, most int) string {
	ids := append(s.ids(name), id)
	return strings.Join(ids[max(len(ids)-most, 0):], " ")
}

func (s sitting) action(path string) string { return s.link(path, s.pairs()...) }

type reviewView struct {
	sitting
	queue       *pb.ReviewQueue
	searchFault string
	// shown is nil when nothing is left.
	shown    *runView
	reason   string
	labels   []*pb.Label
	reviewer string
}

// own is the verdict that this reviewer has given to the shown run, or nil.
func (v *reviewView) own() *pb.Label { return verdictBy(v.reviewer, v.labels) }

func verdictBy(author string, labels []*pb.Label) *pb.Label {
	for _, l := range labels {
		if l.GetAuthor() == author && l.GetSource() != pb.LabelSource_LABEL_SOURCE_USER && isOnWholeRun(l) && l.GetVerdict() != pb.Verdict_VERDICT_UNSPECIFIED {
			return l
		}
	}
	return nil
}

func isOnWholeRun(l *pb.Label) bool { return l.GetStepId()+l.GetGrader()+l.GetWrongFinding() == "" }

// reviewerOf is the person who signed in, or the name that a form gives, or else the one that the browser gave last.
func reviewerOf(c echo.Context, form url.Values) string {
	if who := visitorIn(c.Request().Context()); who.IsPerson {
		return who.Name
	}
	if form.Has("author") {
		name := strings.TrimSpace(form.Get("author"))
		//nolint:gosec // It is a preference, and must work over plain HTTP.
		c.SetCookie(&http.Cookie{Name: reviewerCookie, Value: url.QueryEscape(name), Path: "/", MaxAge: 365 * 24 * 3600, HttpOnly: true, SameSite: http.SameSiteLaxMode})
		return name
	}
	cookie, err := c.Cookie(reviewerCookie)
	if err != nil {
		return ""
	}
	name, _ := url.QueryUnescape(cookie.Value) // A damaged cookie is no name.
	return name
}

func (s *server) labelsOf(ctx context.Context, project, runID string) ([]*pb.Label, error) {
	list, err := s.reviews.ListLabels(ctx, &pb.ListLabelsRequest{Project: project, RunId: runID})
	return list.GetLabels(), err
}

func (s *server) showReview(c echo.Context) error {
	ctx := c.Request().Context()
	v := &reviewView{sitting: s.sitting(c), reviewer: reviewerOf(c, nil)}
	skipped := first(v.ids("skip"), maxSkips)
	var err error
	v.queue, err = s.reviews.GetReviewQueue(ctx, &pb.GetReviewQueueRequest{Project: v.project, Query: v.params.Get("q"), PageSize: int32(len(skipped) + 1)}) //nolint:gosec // It is bounded.
	if v.searchFault, err = mistake(err); err != nil {
		return err
	}
	v.project = cmp.Or(v.queue.GetProject(), v.project)
	id := c.QueryParam("run")
	for _, item := range v.queue.GetItems() {
		if next := item.GetRun().GetId(); id == next || id == "" && !slices.Contains(skipped, next) {
			id, v.reason = next, queueReasons[item.GetReason()]
		}
	}
	if id != "" {
		if v.shown, err = s.loadRun(ctx, v.project, id); err != nil {
			return err
		}
		if v.labels, err = s.labelsOf(ctx, v.project, id); err != nil {
			return err
		}
	}
	return render(c, http.StatusOK, reviewPage(v))
}

func (s *server) giveVerdict(c echo.Context) error {
	form, err := readForm(c)
	if err != nil {
		return err
	}
	at, id := s.sitting(c), form.Get("run")
	given := &pb.Label{
		Author: reviewerOf(c, form), Verdict: enumValue[pb.Verdict](pb.Verdict_value, "VERDICT_", form.Get("verdict")),
		Note: typedText.Replace(form.Get("note")), Category: strings.TrimSpace(form.Get("category")),
	}
	if given.GetVerdict() == pb.Verdict_VERDICT_UNSPECIFIED {
		return status.Error(codes.InvalidArgument, "choose pass or fail")
	}
	if _, err := s.reviews.PutLabel(c.Request().Context(), &pb.PutLabelRequest{Project: at.project, RunId: id, Label: given}); err != nil {
		return s.showUnsent(c, err, form)
	}
	return c.Redirect(http.StatusSeeOther, at.with("past", at.appended("past", id, maxUndos), "done", strconv.Itoa(at.done()+1)))
}

// undoVerdict takes the last verdict back, and shows its run again.
func (s *server) undoVerdict(c echo.Context) error {
	ctx, at := c.Request().Context(), s.sitting(c)
	past := at.ids("past")
	if len(past) == 0 {
		return status.Error(codes.FailedPrecondition, "there is no verdict to undo")
	}
	id := past[len(past)-1]
	labels, err := s.labelsOf(ctx, at.project, id)
	if own := verdictBy(reviewerOf(c, nil), labels); own != nil {
		_, err = s.reviews.DeleteLabel(ctx, &pb.DeleteLabelRequest{Project: at.project, RunId: id, Id: own.GetId()})
	}
	if err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, at.with("run", id, "past", strings.Join(past[:len(past)-1], " "), "done", strconv.Itoa(max(at.done()-1, 0))))
}

func (s *server) requestReview(c echo.Context) error {
	form, err := readForm(c)
	if err != nil {
		return err
	}
	at := s.sitting(c)
	if len(form["run"]) == 0 || len(form["run"]) > runsPerPage {
		return status.Errorf(codes.InvalidArgument, "tick 1 to %d runs in the list of runs", runsPerPage)
	}
	for _, id := range form["run"] {
		request := &pb.PutLabelRequest{Project: at.project, RunId: id, Label: &pb.Label{Author: reviewerOf(c, nil), Name: reviewRequested}}
		if _, err := s.reviews.PutLabel(c.Request().Context(), request); err != nil {
			return err
		}
	}
	return c.Redirect(http.StatusSeeOther, at.link("/review"))
}

// changeNote stores a note on a step, disputes a finding, or removes either. It answers with the step's notes.
func (s *server) changeNote(c echo.Context) error {
	ctx, project, runID, stepID := c.Request().Context(), c.QueryParam("project"), c.Param("id"), c.QueryParam("step")
	form, err := readForm(c)
	if err != nil {
		return err
	}
	author := reviewerOf(c, form)
	if id := c.QueryParam("remove"); id != "" {
		_, err = s.reviews.DeleteLabel(ctx, &pb.DeleteLabelRequest{Project: project, RunId: runID, Id: id})
	} else {
		note := &pb.Label{Author: author, StepId: stepID, WrongFinding: c.QueryParam("wrong"), Note: strings.TrimSpace(form.Get("step_note"))}
		_, err = s.reviews.PutLabel(ctx, &pb.PutLabelRequest{Project: project, RunId: runID, Label: note})
	}
	if err != nil {
		return err
	}
	v, err := s.loadRun(ctx, project, runID)
	if err != nil {
		return err
	}
	labels, err := s.labelsOf(ctx, project, runID)
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, stepRemarks(v, stepID, labels))
}

func (s *server) judgeRun(c echo.Context) error {
	at := s.site(c.QueryParam("project"))
	if _, err := s.reviews.JudgeRun(c.Request().Context(), &pb.JudgeRunRequest{Project: at.project, RunId: c.Param("id")}); err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, at.runLink(c.Param("id"), ""))
}

func (s *server) showAgreement(c echo.Context) error {
	at := s.site(c.QueryParam("project")).under("/graders").scopeAt(c, "/agreement")
	agreement, err := s.reviews.GetAgreement(c.Request().Context(), &pb.GetAgreementRequest{Project: at.project, Query: at.search()})
	searchFault, err := mistake(err)
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, agreementPage(at, agreement, searchFault))
}

// labelWords says what a label says, apart from its verdict and its note.
func labelWords(l *pb.Label) string {
	who := label(l.GetAuthor())
	if l.GetSource() == pb.LabelSource_LABEL_SOURCE_USER {
		who = joinTerms("User", who)
	}
	parts := []string{cmp.Or(who, "A reviewer"), label(l.GetCategory())}
	switch {
	case l.GetName() == reviewRequested:
		parts[0] += " asked for a review"
	case l.GetWrongFinding() != "":
		parts[0] += " says that “" + words(l.GetWrongFinding()) + "” is wrong"
	default:
		parts = append(parts, graderTitle(l.GetGrader()), joinTerms(label(l.GetName()), optional(l.Score, decimal)))
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " · ")
}
