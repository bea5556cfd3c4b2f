package api

import (
	"context"
	"encoding/json"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/backstep-dev/backstep/api/internal/wire"
	"github.com/backstep-dev/backstep/dialect"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

type gradeService struct {
	pb.UnimplementedGradeServiceServer
	*loader
}

func (s *gradeService) GradeRun(ctx context.Context, request *pb.GradeRunRequest) (*pb.GradeResponse, error) {
	reference, err := wire.ReferenceOf(request.GetReference())
	if err != nil {
		return nil, invalid("%v", err)
	}
	r, err := s.load(ctx, request.GetProject(), request.GetId())
	if err != nil {
		return nil, err
	}
	run := r.run
	if !run.Finished {
		run = s.Assemble(&r.trace.Trace, true)
	}
	return wire.Report(s.Evaluate(run, reference)), nil
}

func (s *gradeService) GradeTranscript(_ context.Context, request *pb.GradeTranscriptRequest) (*pb.GradeResponse, error) {
	reference, err := wire.ReferenceOf(request.GetReference())
	if err != nil {
		return nil, invalid("%v", err)
	}
	messages, err := jsonList(request.GetTranscript().GetMessages())
	if err != nil {
		return nil, invalid("transcript.messages: %v", err)
	}
	tools, err := jsonList(request.GetTranscript().GetTools())
	if err != nil {
		return nil, invalid("transcript.tools: %v", err)
	}
	run, err := dialect.Transcript(messages, tools)
	if err != nil {
		return nil, invalid("%v", err)
	}
	return wire.Report(s.Evaluate(run, reference)), nil
}

func jsonList(objects []*structpb.Struct) (string, error) {
	list := make([]map[string]any, len(objects))
	for i, object := range objects {
		list[i] = object.AsMap()
	}
	data, err := json.Marshal(list)
	return string(data), err
}
