package api

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/review"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	defaultQueuePage, maxQueuePage = 20, 1000
	defaultSampleShare             = 0.25
	maxReviewedRuns                = 50_000
	maxLabelName                   = 512
)

type reviewService struct {
	pb.UnimplementedReviewServiceServer
	*loader
}

func (r *loaded) key() store.TraceKey { return store.TraceKey{Project: r.project, ID: r.trace.ID} }

func (s *reviewService) PutLabel(ctx context.Context, request *pb.PutLabelRequest) (*pb.Label, error) {
	r, err := s.load(ctx, request.GetProject(), request.GetRunId())
	if err != nil {
		return nil, err
	}
	label := wire.LabelOf(request.GetLabel())
	if err := checkLabel(&label, r); err != nil {
		return nil, err
	}
	for _, said := range []*string{&label.Note, &label.Category, &label.Name} {
		*said = s.Redactor.Text(r.project, *said)
	}
	// A reviewer signs with their own name, and an end user's id is as in their runs.
	if label.ByUser {
		label.Author = s.Redactor.Text(r.project, label.Author)
	}
	label.TraceKey, label.Created = r.key(), time.Now()
	if err := s.Store.PutLabels(ctx, []store.Label{label}); err != nil {
		return nil, s.storeError(err)
	}
	return wire.Label(label), nil
}

// checkLabel also gives a disputed finding its step, where there is only one such finding.
func checkLabel(l *store.Label, r *loaded) error {
	switch {
	case l.Verdict != "" && l.Verdict != grading.VerdictPass && l.Verdict != grading.VerdictFail:
		return invalid("a label's verdict must be pass or fail")
	case l.Score != nil && (math.IsNaN(*l.Score) || math.IsInf(*l.Score, 0)):
		return invalid("a label's score must be a number")
	case l.Score == nil && l.Name != store.ReviewRequested && string(l.Verdict)+l.Category+l.Note+l.WrongFinding == "":
		return invalid("the label says nothing; give a verdict, a category, a note, a score or a wrong_finding")
	case len(l.Note) > store.MaxNoteBytes:
		return invalid("the note is over the limit of %d KiB", store.MaxNoteBytes>>10)
	case max(len(l.Author), len(l.Category), len(l.Name)) > maxLabelName:
		return invalid("author, category and name may each have at most %d bytes", maxLabelName)
	}
	if n, err := strconv.Atoi(l.StepID); err == nil && n >= 1 && n <= len(r.run.Steps) && r.run.Step(l.StepID) == nil {
		l.StepID = r.run.Steps[n-1].ID
	} else if l.StepID != "" {
		if _, err := r.step(l.StepID); err != nil {
			return err
		}
	}
	grades := r.graded().GetGrades()
	if l.Grader != "" && !slices.ContainsFunc(grades, func(g *pb.Grade) bool { return g.GetGrader() == l.Grader }) {
		return invalid("run %s has no grade from %.60q; a rubric's is named judge.RUBRIC", r.run.ID, l.Grader)
	}
	if l.WrongFinding == "" {
		return nil
	}
	var steps []string
	for _, grade := range grades {
		for _, f := range grade.GetFindings() {
			if f.GetCode() == l.WrongFinding && (l.StepID == "" || l.StepID == f.GetStepId()) {
				steps = append(steps, f.GetStepId())
			}
		}
	}
	if steps == nil {
		return invalid("run %s has no finding %.60q there", r.run.ID, l.WrongFinding)
	} else if len(slices.Compact(steps)) == 1 {
		l.StepID = steps[0]
	}
	return nil
}

func (s *reviewService) labelsOf(ctx context.Context, project, runID string) ([]store.Label, error) {
	r, err := s.load(ctx, project, runID)
	if err != nil {
		return nil, err
	}
	labels, err := s.Store.Labels(ctx, r.key())
	if err != nil {
		return nil, s.storeError(err)
	}
	return labels[r.key()], nil
}

func (s *reviewService) ListLabels(ctx context.Context, request *pb.ListLabelsRequest) (*pb.ListLabelsResponse, error) {
	labels, err := s.labelsOf(ctx, request.GetProject(), request.GetRunId())
	response := &pb.ListLabelsResponse{}
	for _, label := range labels {
		response.Labels = append(response.Labels, wire.Label(label))
	}
	return response, err
}

func (s *reviewService) DeleteLabel(ctx context.Context, request *pb.DeleteLabelRequest) (*pb.DeleteLabelResponse, error) {
	labels, err := s.labelsOf(ctx, request.GetProject(), request.GetRunId())
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(labels, func(label store.Label) bool { return label.ID() == request.GetId() })
	if i < 0 {
		return nil, notFound("run %s has no label %.60q", request.GetRunId(), request.GetId())
	}
	labels[i].Removed, labels[i].Created, labels[i].Note = true, time.Now(), ""
	if err := s.Store.PutLabels(ctx, labels[i:i+1]); err != nil {
		return nil, s.storeError(err)
	}
	return &pb.DeleteLabelResponse{}, nil
}

func (s *reviewService) GetReviewQueue(ctx context.Context, request *pb.GetReviewQueueRequest) (*pb.ReviewQueue, error) {
	query, err := s.query(ctx, &pb.ListRunsRequest{Project: request.GetProject(), Query: request.GetQuery(), PageSize: request.GetPageSize()})
	if err != nil {
		return nil, err
	}
	size, share := min(cmp.Or(query.PageSize, defaultQueuePage), maxQueuePage), *cmp.Or(request.SampleShare, new(defaultSampleShare))
	if !(share >= 0 && share <= 1) {
		return nil, invalid("sample_share must be from 0 to 1")
	}
	queue, err := s.Store.Queue(ctx, query, size)
	if err != nil {
		return nil, s.storeError(err)
	}
	response := &pb.ReviewQueue{Project: query.Project, Flagged: wire.Count(queue.FlaggedCount), Passing: wire.Count(queue.PassingCount)}
	for _, run := range review.Mix(queue, size, share) {
		response.Items = append(response.Items, &pb.ReviewItem{Run: wire.Summary(run.Summary), Reason: run.Reason})
	}
	return response, nil
}

func (s *reviewService) GetAgreement(ctx context.Context, request *pb.GetAgreementRequest) (*pb.Agreement, error) {
	query, err := s.query(ctx, &pb.ListRunsRequest{Project: request.GetProject(), Query: request.GetQuery()})
	if err != nil {
		return nil, err
	}
	var keys []store.TraceKey
	reports := map[store.TraceKey]grading.Report{}
	err = s.Store.EachReviewedRun(ctx, query, maxReviewedRuns, func(run *store.Summary) {
		key := store.TraceKey{Project: run.Project, ID: run.ID}
		keys, reports[key] = append(keys, key), run.Report
	})
	if err != nil {
		return nil, s.storeError(err)
	}
	labels, err := s.Store.Labels(ctx, keys...)
	if err != nil {
		return nil, s.storeError(err)
	}
	var agreement review.Agreement
	for _, key := range keys {
		agreement.Add(reports[key], labels[key])
	}
	return agreement.Result(), nil
}
