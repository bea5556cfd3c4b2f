package api

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// query checks the filters of a list.
func (l *loader) query(ctx context.Context, request *pb.ListRunsRequest) (store.RunQuery, error) {
	if request.GetPageSize() < 0 {
		return store.RunQuery{}, invalid("page_size is negative")
	}
	project, err := l.listedProject(ctx, request.GetProject())
	if err != nil {
		return store.RunQuery{}, err
	}
	query := store.RunQuery{
		Project: project, Verdict: wire.VerdictOf(request.GetVerdict()), Agent: request.GetAgent(),
		ConversationID: request.GetConversationId(), IncludeForks: request.GetIncludeForks(),
		PageSize: int(request.GetPageSize()), PageToken: request.GetPageToken(), SkipTotal: request.GetSkipTotal(),
	}
	if query.Search, err = search.Parse(request.GetQuery(), time.Now()); err != nil {
		return store.RunQuery{}, invalid("%v", err)
	}
	query.Search = l.redactedSearch(project, query.Search)
	if stored := l.Redactor.Text(project, query.ConversationID); stored != query.ConversationID {
		query.Search = append(query.Search, search.Term{Field: "conversation", Values: []search.Value{{Text: stored}, {Text: query.ConversationID}}})
		query.ConversationID = ""
	}
	query.Order = request.GetOrderBy()
	if err := store.CheckOrder(query.Order); err != nil {
		return store.RunQuery{}, invalid("%v", err)
	}
	if request.GetRunning() {
		query.Running = new(true)
	}
	if request.GetParentRunId() != "" {
		parent, err := parseRunID(request.GetParentRunId())
		if err != nil {
			return store.RunQuery{}, err
		}
		query.ParentRunID = parent.String()
	}
	return query, nil
}

// listedProject picks the first of a request's projects that has any run, or else the last.
func (l *loader) listedProject(ctx context.Context, requested string) (string, error) {
	projects, err := l.projects(requested)
	if err != nil {
		return "", err
	}
	for _, project := range projects[:len(projects)-1] {
		page, err := l.Store.Runs(ctx, store.RunQuery{Project: project, PageSize: 1, SkipTotal: true})
		if err != nil {
			return "", l.storeError(err)
		}
		if len(page.Runs) > 0 {
			return project, nil
		}
	}
	return projects[len(projects)-1], nil
}

// selection returns the ids of all the runs that a search selects, which must be 1 to most.
func (l *loader) selection(ctx context.Context, requested, selects string, most int32) (project string, ids []string, _ error) {
	query, err := l.query(ctx, &pb.ListRunsRequest{Project: requested, Query: selects, PageSize: most})
	if err != nil {
		return "", nil, err
	}
	switch page, err := l.Store.Runs(ctx, query); {
	case err != nil:
		return "", nil, l.storeError(err)
	case page.Total == 0 || page.Total > int(most):
		return "", nil, status.Errorf(codes.FailedPrecondition, "the search finds %d runs in the project %q, and this takes 1 to %d", page.Total, query.Project, most)
	default:
		return query.Project, idsOf(page.Runs), nil
	}
}
