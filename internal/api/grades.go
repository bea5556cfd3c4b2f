package api

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/importer"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	maxBatchItems = 1000
	// batchWorkers is how many runs of a batch are in memory at once.
	batchWorkers = 4
)

type gradeService struct {
	pb.UnimplementedGradeServiceServer
	*loader
}

// Report returns a report as the API gives it.
func Report(report grading.Report) *pb.GradeResponse { return wire.Report(report) }

func (s *gradeService) GradeRun(ctx context.Context, request *pb.GradeRunRequest) (*pb.GradeResponse, error) {
	policy, err := s.policyOf(request.GetPolicy())
	if err != nil {
		return nil, err
	}
	return s.grade(ctx, request.GetProject(), &pb.GradeItem{Id: request.GetId(), Reference: request.GetReference()}, policy)
}

func (s *gradeService) GradeTranscript(ctx context.Context, request *pb.GradeTranscriptRequest) (*pb.GradeResponse, error) {
	policy, err := s.policyOf(request.GetPolicy())
	if err != nil {
		return nil, err
	}
	if request.GetTranscript() == nil {
		return nil, invalid("the request has no transcript, and so no messages")
	}
	return s.grade(ctx, "", &pb.GradeItem{Transcript: request.GetTranscript(), Reference: request.GetReference()}, policy)
}

func (s *gradeService) GradeBatch(ctx context.Context, request *pb.GradeBatchRequest) (*pb.GradeBatchResponse, error) {
	items := request.GetItems()
	if err := checkBatchSize(len(items)); err != nil {
		return nil, invalid("%v", err)
	}
	if _, err := s.projects(request.GetProject()); err != nil {
		return nil, err
	}
	policy, err := s.policyOf(request.GetPolicy())
	if err != nil {
		return nil, err
	}
	results := make([]*pb.GradeResult, len(items))
	var workers errgroup.Group
	workers.SetLimit(batchWorkers)
	for i, item := range items {
		workers.Go(func() error {
			if ctx.Err() == nil {
				results[i] = s.gradeItem(ctx, request.GetProject(), item, policy)
			}
			return ctx.Err()
		})
	}
	if err := workers.Wait(); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	return &pb.GradeBatchResponse{Results: results}, nil
}

func checkBatchSize(items int) error {
	if items > maxBatchItems {
		return fmt.Errorf("the batch has %d items, and the limit is %d", items, maxBatchItems)
	}
	return nil
}

func (s *gradeService) gradeItem(ctx context.Context, project string, item *pb.GradeItem, policy *grading.Policy) (result *pb.GradeResult) {
	result = &pb.GradeResult{Id: item.GetId()}
	fail := func(err error) {
		failure := status.Convert(err).Proto()
		result.Error = wire.Valid(&pb.GradeError{Code: failure.GetCode(), Message: failure.GetMessage()})
	}
	// Outside the request's own goroutine, a panic would end the server.
	defer func() {
		if cause := recover(); cause != nil {
			s.Logger.Error("grading an item panicked", "cause", cause)
			fail(status.Error(codes.Internal, "the run could not be read; the server's log has the cause"))
		}
	}()
	switch fault := unreadable(item); {
	case fault != "":
		fail(invalid("%s", fault))
	case item.GetId() == "" && item.GetTranscript() == nil:
		fail(invalid("the item has neither the id of a run nor a transcript"))
	default:
		report, err := s.grade(ctx, project, item, policy)
		if result.Verdict, result.Grades, result.FirstFault = report.GetVerdict(), report.GetGrades(), report.GetFirstFault(); err != nil {
			fail(err)
		}
	}
	return result
}

// policyOf returns the policy that a request gave, or else the server's.
func (s *gradeService) policyOf(text string) (*grading.Policy, error) {
	if text == "" {
		return s.Policy, nil
	}
	policy, err := grading.ParsePolicy("policy", []byte(text))
	if err != nil {
		return nil, invalid("%v", err)
	}
	return policy, nil
}

func (s *gradeService) grade(ctx context.Context, project string, item *pb.GradeItem, policy *grading.Policy) (*pb.GradeResponse, error) {
	reference, err := wire.ReferenceOf(item.GetReference())
	if err != nil {
		return nil, invalid("%v", err)
	}
	if item.GetTranscript() != nil {
		run, err := s.transcriptRun(item.GetTranscript())
		if err != nil {
			return nil, err
		}
		return wire.Report((&store.Trace{}).Grade(run, grading.Options{Reference: reference, Policy: policy})), nil
	}
	r, err := s.load(ctx, project, item.GetId())
	if err != nil {
		return nil, err
	}
	run := r.run
	if redacted := s.redactedReference(r.project, item.GetReference()); !proto.Equal(redacted, item.GetReference()) {
		if reference, err = wire.ReferenceOf(redacted); err != nil {
			return nil, invalid("once it is redacted, %v", err)
		}
		// The run may be older than the project's settings.
		run = s.Assemble(s.Redactor.Copy(r.project, &r.trace.Trace), true, policy)
	} else if !run.Finished || policy != s.Policy {
		// It is graded as finished, with the tools of the given policy and no other's.
		run = s.Assemble(&r.trace.Trace, true, policy)
	}
	return wire.Report(r.trace.Grade(run, grading.Options{Reference: reference, Policy: policy})), nil
}

func (s *gradeService) transcriptRun(transcript *pb.Transcript) (*trajectory.Run, error) {
	text := transcript.GetJson()
	if text == "" {
		data, err := protojson.Marshal(transcript)
		if err != nil {
			return nil, invalid("transcript: %v", err)
		}
		text = string(data)
	} else if !proto.Equal(transcript, &pb.Transcript{Json: text}) {
		return nil, invalid("transcript.json stands for the whole transcript, so give no other field beside it")
	}
	value, err := canon.Parse(strings.TrimPrefix(text, "\uFEFF"))
	if err != nil {
		return nil, invalid("transcript.json is not JSON: %v", err)
	}
	if objectOf(value) == nil {
		return nil, invalid("transcript.json must be a JSON object with messages")
	}
	run, err := importer.Transcript(objectOf(value))
	if err != nil {
		return nil, invalid("%v", err)
	}
	s.Price(run)
	return run, nil
}

func (*gradeService) ListGraders(context.Context, *pb.ListGradersRequest) (*pb.ListGradersResponse, error) {
	response := &pb.ListGradersResponse{}
	for _, g := range grading.Graders() {
		grader := &pb.Grader{Name: g.Name, Version: wire.Count(g.Version), Asks: g.Asks}
		for _, c := range g.Codes {
			grader.Codes = append(grader.Codes, &pb.FindingCode{
				Name: c.Name, Meaning: c.Meaning, Severity: c.Severity, Example: c.Example, Remedy: c.Remedy, Caveat: c.Caveat,
			})
		}
		response.Graders = append(response.Graders, grader)
	}
	return response, nil
}
