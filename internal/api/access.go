package api

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/backstep-dev/backstep/internal/access"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	maxProjects                    = 10_000
	defaultAuditPage, maxAuditPage = 100, 1000
)

type accessService struct {
	pb.UnimplementedAccessServiceServer
	*loader
}

func (s *accessService) ListProjects(ctx context.Context, _ *pb.ListProjectsRequest) (*pb.ListProjectsResponse, error) {
	who, err := s.Gate.Identify(ctx)
	if err != nil {
		return nil, err
	}
	names, err := s.Store.Projects(ctx, maxProjects)
	if err != nil {
		return nil, s.storeError(err)
	}
	names = slices.Concat(names, who.Projects(), []string{store.DefaultProject})
	slices.Sort(names)
	return &pb.ListProjectsResponse{Projects: slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !who.Allows(name, access.Read) })}, nil
}

func describeKey(key *access.Key) *pb.Key {
	described := &pb.Key{Id: key.ID(), Name: key.Name, Project: key.Project, CreateTime: timestamppb.New(key.Created), CreatedBy: key.CreatedBy}
	for _, scope := range key.Scopes {
		described.Scopes = append(described.Scopes, string(scope))
	}
	return described
}

func (s *accessService) CreateKey(ctx context.Context, request *pb.CreateKeyRequest) (*pb.Key, error) {
	key, secret, err := s.Gate.CreateKey(ctx, cmp.Or(request.GetProject(), store.DefaultProject), request.GetName(), request.GetScopes())
	if err != nil {
		return nil, err
	}
	described := describeKey(key)
	described.Secret = secret
	return described, nil
}

func (s *accessService) ListKeys(ctx context.Context, request *pb.ListKeysRequest) (*pb.ListKeysResponse, error) {
	keys, err := s.Gate.Keys(ctx, cmp.Or(request.GetProject(), store.DefaultProject))
	response := &pb.ListKeysResponse{}
	for _, key := range keys {
		response.Keys = append(response.Keys, describeKey(key))
	}
	return response, err
}

func (s *accessService) RevokeKey(ctx context.Context, request *pb.RevokeKeyRequest) (*pb.Key, error) {
	key, err := s.Gate.RevokeKey(ctx, cmp.Or(request.GetProject(), store.DefaultProject), request.GetId())
	if err != nil {
		return nil, err
	}
	return describeKey(key), nil
}

func (s *accessService) ListAuditEvents(ctx context.Context, request *pb.ListAuditEventsRequest) (*pb.ListAuditEventsResponse, error) {
	size := int(min(cmp.Or(request.GetPageSize(), defaultAuditPage), maxAuditPage))
	before, err := strconv.ParseInt(cmp.Or(request.GetPageToken(), "0"), 10, 64)
	if err != nil || size < 0 {
		return nil, invalid("page_size is negative, or page_token is not one that this list returned")
	}
	query := store.AuditQuery{Before: before, Limit: size + 1}
	if request.GetProject() != access.AllProjects {
		if query.Project, err = s.ownProject(request.GetProject()); err != nil {
			return nil, err
		}
	}
	events, err := s.Store.AuditEvents(ctx, query)
	if err != nil {
		return nil, s.storeError(err)
	}
	response := &pb.ListAuditEventsResponse{}
	if len(events) > size {
		events, response.NextPageToken = events[:size], strconv.FormatInt(events[size-1].Time.UnixNano(), 10)
	}
	for _, e := range events {
		response.Events = append(response.Events, &pb.AuditEvent{Time: timestamppb.New(e.Time), Project: e.Project, Actor: e.Actor, Address: e.Address, Action: e.Action, Detail: e.Detail})
	}
	return wire.Valid(response), nil
}
