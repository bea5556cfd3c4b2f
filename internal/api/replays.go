package api

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const maxListedReplays = 200

type replayService struct {
	pb.UnimplementedReplayServiceServer
	*loader
	jobs    *jobs
	runners *runnerService
}

func (s *replayService) CheckReplay(ctx context.Context, request *pb.CreateReplayRequest) (*pb.ReplayCheck, error) {
	t, err := s.survey(ctx, request)
	if err != nil {
		return nil, err
	}
	if t.only != nil {
		t.describeStep()
	}
	// The clone no longer shares the cached run's memory, which Valid may change.
	return wire.Valid(proto.CloneOf(t.check)), nil
}

func (s *replayService) CreateReplay(ctx context.Context, request *pb.CreateReplayRequest) (*pb.Replay, error) {
	t, err := s.survey(ctx, request)
	if err != nil {
		return nil, err
	}
	if obstacle := t.check.GetObstacle(); obstacle != "" {
		return nil, status.Error(codes.FailedPrecondition, obstacle)
	}
	return s.start(ctx, t, func(ctx context.Context, j *job) error { return j.sample(ctx) })
}

func (s *replayService) ResumeReplay(ctx context.Context, request *pb.ResumeReplayRequest) (*pb.Replay, error) {
	paused, err := s.GetReplay(ctx, &pb.GetReplayRequest{Id: request.GetId(), Project: request.GetProject()})
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(paused.GetForks(), func(fork *pb.ForkResult) bool {
		return fork.GetOpenStepId() != "" && cmp.Or(request.GetForkRunId(), fork.GetRunId()) == fork.GetRunId()
	})
	if i < 0 {
		return nil, status.Errorf(codes.FailedPrecondition, "replay %s has no such fork that waits for an answer", paused.GetId())
	}
	answer := cmp.Or(request.GetEdit(), &pb.Edit{})
	if answer.ToolResult == nil && answer.ToolError == nil && answer.ApprovalGranted == nil {
		return nil, invalid("give the answer in edit.tool_result, edit.tool_error or edit.approval_granted")
	}
	fork := paused.GetForks()[i]
	if answer.Model == nil && !fork.GetControl() && paused.GetMode() != pb.ReplayMode_REPLAY_MODE_PROGRAM {
		// The agents above a sub-agent have yet to be given it.
		answer = proto.CloneOf(answer)
		answer.Model = cmp.Or(paused.GetRequest().GetEdit(), &pb.Edit{}).Model
	}
	return s.CreateReplay(ctx, &pb.CreateReplayRequest{
		RunId: fork.GetRunId(), StepId: fork.GetOpenStepId(), Edit: answer,
		Mode: paused.GetMode(), Options: paused.GetRequest().GetOptions(), Project: paused.GetProject(),
	})
}

func (s *replayService) CancelReplay(ctx context.Context, request *pb.CancelReplayRequest) (*pb.Replay, error) {
	get := &pb.GetReplayRequest{Id: request.GetId(), Project: request.GetProject()}
	record, err := s.GetReplay(ctx, get)
	if err != nil || record.GetStatus() != pb.ReplayStatus_REPLAY_STATUS_RUNNING {
		return record, err
	}
	if j := s.jobs.find(record.GetProject(), record.GetId()); j != nil {
		j.cancel(errCancelled)
		select {
		case <-j.done:
		case <-ctx.Done():
		}
	}
	if record, err = s.GetReplay(ctx, get); err == nil && record.GetStatus() == pb.ReplayStatus_REPLAY_STATUS_RUNNING {
		return nil, status.Error(codes.FailedPrecondition, "another server process runs this replay; cancel it there")
	}
	return record, err
}

func (s *replayService) GetReplay(ctx context.Context, request *pb.GetReplayRequest) (*pb.Replay, error) {
	projects, err := s.projects(request.GetProject())
	if err != nil {
		return nil, err
	}
	for _, project := range projects {
		if j := s.jobs.find(project, request.GetId()); j != nil {
			return j.snapshot(), nil
		}
	}
	for _, project := range projects {
		stored, err := s.Store.Replay(ctx, project, request.GetId())
		if errors.Is(err, store.ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, s.storeError(err)
		}
		return decodeReplay(stored)
	}
	return nil, notFound("there is no replay %q", text.Line(request.GetId(), 60))
}

func (s *replayService) ListReplays(ctx context.Context, request *pb.ListReplaysRequest) (*pb.ListReplaysResponse, error) {
	r, err := s.load(ctx, request.GetProject(), request.GetRunId())
	if err != nil {
		return nil, err
	}
	stored, err := s.Store.Replays(ctx, store.ReplayQuery{Project: r.project, RunID: r.run.ID, Limit: maxListedReplays})
	if err != nil {
		return nil, s.storeError(err)
	}
	replays := make([]*pb.Replay, len(stored))
	for i := range stored {
		if j := s.jobs.find(r.project, stored[i].ID); j != nil {
			replays[i] = j.snapshot()
		} else if replays[i], err = decodeReplay(stored[i]); err != nil {
			return nil, err
		}
	}
	return &pb.ListReplaysResponse{Replays: replays}, nil
}

func decodeReplay(stored store.Replay) (*pb.Replay, error) {
	record := &pb.Replay{}
	if err := proto.Unmarshal(stored.Body, record); err != nil {
		return nil, status.Errorf(codes.DataLoss, "replay %s is damaged: %v", stored.ID, err)
	}
	return record, nil
}

// save writes a replay as it stands. A replay only gains forks and then ends, which orders its versions.
func (s *replayService) save(ctx context.Context, record *pb.Replay) error {
	body, err := proto.Marshal(wire.Valid(record))
	if err != nil {
		return err
	}
	version := uint64(len(record.GetForks())) * 2
	if record.GetStatus() != pb.ReplayStatus_REPLAY_STATUS_RUNNING {
		version++
	}
	parents := record.GetRequest().GetParentRunIds()
	if record.GetRunId() != "" {
		parents = []string{record.GetRunId()}
	}
	return s.Store.PutReplay(ctx, store.Replay{
		Project: record.GetProject(), ID: record.GetId(), RunIDs: parents, Status: record.GetStatus().String(),
		Created: record.GetCreateTime().AsTime(), Version: version, Body: body,
	})
}

func (s *replayService) failAbandoned(ctx context.Context) error {
	abandoned, err := s.Store.Replays(ctx, store.ReplayQuery{Status: pb.ReplayStatus_REPLAY_STATUS_RUNNING.String()})
	if err != nil {
		return s.storeError(err)
	}
	for _, stored := range abandoned {
		record, err := decodeReplay(stored)
		if err == nil {
			record.Status, record.EndTime = pb.ReplayStatus_REPLAY_STATUS_FAILED, timestamppb.Now()
			record.Error = "the server stopped while this replay was running; start it again"
			if record.GetProgress() != nil {
				record.Progress.Activity = ""
			}
			err = s.save(ctx, record)
		}
		// A full disk must not keep the server from starting, and so from being read.
		if err != nil {
			s.Logger.Warn("could not mark an abandoned replay as failed", "replay", stored.ID, "error", err)
		}
	}
	return nil
}
