package api

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	defaultSpanPage = 500
	maxSpanPage     = 10_000
)

type runService struct {
	pb.UnimplementedRunServiceServer
	*loader
}

func (s *runService) ListRuns(ctx context.Context, request *pb.ListRunsRequest) (*pb.ListRunsResponse, error) {
	query, err := s.query(ctx, request)
	if err != nil {
		return nil, err
	}
	page, err := s.Store.Runs(ctx, query)
	if err != nil {
		return nil, s.storeError(err)
	}
	response := &pb.ListRunsResponse{NextPageToken: page.NextPageToken, TotalSize: wire.Count(page.Total), Project: query.Project}
	for _, summary := range page.Runs {
		response.Runs = append(response.Runs, wire.Summary(summary))
	}
	return response, nil
}

func (s *runService) GetRun(ctx context.Context, request *pb.GetRunRequest) (*pb.Run, error) {
	r, err := s.load(ctx, request.GetProject(), request.GetId())
	if err != nil {
		return nil, err
	}
	return r.graded(), nil
}

func (s *runService) GetStep(ctx context.Context, request *pb.GetStepRequest) (*pb.Step, error) {
	r, err := s.load(ctx, request.GetProject(), request.GetRunId())
	if err != nil {
		return nil, err
	}
	step, err := r.step(request.GetId())
	if err != nil {
		return nil, err
	}
	return wire.WholeStep(r.run, step), nil
}

func (s *runService) GetModelRequest(ctx context.Context, request *pb.GetModelRequestRequest) (*pb.ModelRequest, error) {
	r, err := s.load(ctx, request.GetProject(), request.GetRunId())
	if err != nil {
		return nil, err
	}
	step, err := r.step(request.GetStepId())
	if err != nil {
		return nil, err
	}
	if step.ModelCall == nil || len(step.ModelCall.Input) == 0 {
		return nil, status.Error(codes.FailedPrecondition, "this step holds no prompt")
	}
	call, api := *step.ModelCall, modelapi.Chat
	if held := modelapi.HeldState(&call); held != "" {
		api = holderOf(held)
	} else if strings.EqualFold(call.Provider, "anthropic") {
		api = modelapi.Anthropic
	}
	call.Model = cmp.Or(call.Model, call.ResponseModel)
	body, err := api.WriteRequest(&call)
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return wire.Valid(&pb.ModelRequest{Api: string(api), Body: string(body)}), nil
}

func (s *runService) GetMedia(ctx context.Context, request *pb.GetMediaRequest) (*pb.Media, error) {
	r, err := s.load(ctx, request.GetProject(), request.GetRunId())
	if err != nil {
		return nil, err
	}
	if media := wire.Media(r.run, request.GetId()); media != nil {
		return media, nil
	}
	return nil, notFound("run %s holds no readable media %q", r.run.ID, text.Line(request.GetId(), 60))
}

func (s *runService) ListSpans(ctx context.Context, request *pb.ListSpansRequest) (*pb.ListSpansResponse, error) {
	first, err := strconv.Atoi(cmp.Or(request.GetPageToken(), "0"))
	if err != nil || first < 0 {
		return nil, s.storeError(store.ErrBadPageToken)
	}
	if request.GetPageSize() < 0 {
		return nil, invalid("page_size is negative")
	}
	r, err := s.load(ctx, request.GetProject(), request.GetRunId())
	if err != nil {
		return nil, err
	}
	spans := r.spans()
	first = min(first, len(spans))
	end := min(len(spans), first+min(cmp.Or(int(request.GetPageSize()), defaultSpanPage), maxSpanPage))
	response := &pb.ListSpansResponse{TotalSize: wire.Count(len(spans))}
	for _, span := range spans[first:end] {
		response.Spans = append(response.Spans, wire.Span(span))
	}
	if end < len(spans) {
		response.NextPageToken = strconv.Itoa(end)
	}
	return response, nil
}

func (s *runService) GetSpan(ctx context.Context, request *pb.GetSpanRequest) (*pb.Span, error) {
	r, err := s.load(ctx, request.GetProject(), request.GetRunId())
	if err != nil {
		return nil, err
	}
	spans := r.spans()
	i := slices.IndexFunc(spans, func(span dialect.TreeSpan) bool { return span.ID == request.GetId() })
	if i < 0 {
		return nil, notFound("run %s has no span %q", r.run.ID, text.Line(request.GetId(), 60))
	}
	return wire.WholeSpan(spans[i]), nil
}
