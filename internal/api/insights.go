package api

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	maxGroupings             = 3
	defaultGroups, maxGroups = 100, 20_000
	defaultFacets, maxFacets = 10, 1000
	maxViews, maxViewName    = 200, 100
)

type insightService struct {
	pb.UnimplementedInsightServiceServer
	*loader
}

func (s *insightService) MeasureRuns(ctx context.Context, request *pb.MeasureRunsRequest) (*pb.MeasureRunsResponse, error) {
	period := request.GetPeriod().AsDuration()
	switch err := store.CheckGrouping(request.GetGroupBy()...); {
	case err != nil:
		return nil, invalid("%v", err)
	case len(request.GetGroupBy()) > maxGroupings:
		return nil, invalid("group_by has %d fields, and takes at most %d", len(request.GetGroupBy()), maxGroupings)
	case request.GetLimit() < 0:
		return nil, invalid("limit is negative")
	case period != 0 && period < time.Second:
		return nil, invalid("period must be a second or more")
	}
	by := store.Grouping{Fields: request.GetGroupBy(), Period: period, Limit: min(cmp.Or(int(request.GetLimit()), defaultGroups), maxGroups)}
	for _, part := range request.GetSkip() {
		skip := map[string]*bool{"run_times": &by.SkipRunTimes, "tool_times": &by.SkipToolTimes, "examples": &by.SkipExamples}[part]
		if skip == nil {
			return nil, invalid("skip has %q; it takes run_times, tool_times and examples", text.Line(part, 40))
		}
		*skip = true
	}
	query, err := s.query(ctx, &pb.ListRunsRequest{Project: request.GetProject(), Query: request.GetQuery()})
	if err != nil {
		return nil, err
	}
	groups, err := s.Store.Measure(ctx, query, by)
	if err != nil {
		return nil, s.storeError(err)
	}
	response := &pb.MeasureRunsResponse{Project: query.Project}
	for _, group := range groups {
		response.Groups = append(response.Groups, wire.Group(group))
	}
	return response, nil
}

func (s *insightService) ListFacets(ctx context.Context, request *pb.ListFacetsRequest) (*pb.ListFacetsResponse, error) {
	fields := slices.Compact(slices.Sorted(slices.Values(request.GetFields())))
	switch err := store.CheckGrouping(fields...); {
	case err != nil:
		return nil, invalid("%v", err)
	case len(fields) == 0:
		return nil, invalid("fields is empty; name one or more, such as agent or tool")
	case request.GetLimit() < 0:
		return nil, invalid("limit is negative")
	}
	query, err := s.query(ctx, &pb.ListRunsRequest{Project: request.GetProject(), Query: request.GetQuery()})
	if err != nil {
		return nil, err
	}
	facets, err := s.Store.Facets(ctx, query, fields, request.GetContaining(), min(cmp.Or(int(request.GetLimit()), defaultFacets), maxFacets))
	if err != nil {
		return nil, s.storeError(err)
	}
	response := &pb.ListFacetsResponse{}
	for _, f := range facets {
		response.Facets = append(response.Facets, &pb.Facet{Field: f.Field, Value: f.Value, Runs: int32(f.Runs)}) //nolint:gosec // It counts rows.
	}
	return response, nil
}

func (s *insightService) ListViews(ctx context.Context, request *pb.ListViewsRequest) (*pb.ListViewsResponse, error) {
	project, err := s.ownProject(request.GetProject())
	if err != nil {
		return nil, err
	}
	bodies, err := s.Store.Shelved(ctx, store.Views, project, maxViews)
	response := &pb.ListViewsResponse{}
	for _, body := range slices.Backward(bodies) {
		view := &pb.View{}
		response.Views, err = append(response.Views, view), cmp.Or(err, proto.Unmarshal(body, view))
	}
	if err != nil {
		return nil, s.storeError(err)
	}
	return response, nil
}

func (s *insightService) PutView(ctx context.Context, request *pb.PutViewRequest) (*pb.View, error) {
	given := request.GetView()
	view := wire.Valid(&pb.View{Name: strings.TrimSpace(given.GetName()), Query: given.GetQuery(), OrderBy: given.GetOrderBy()})
	if view.GetName() == "" || len(view.GetName()) > maxViewName {
		return nil, invalid("a view's name must have 1 to %d bytes", maxViewName)
	}
	query, err := s.query(ctx, &pb.ListRunsRequest{Project: cmp.Or(request.GetProject(), store.DefaultProject), Query: view.GetQuery(), OrderBy: view.GetOrderBy()})
	if err != nil {
		return nil, err
	}
	known, err := s.ListViews(ctx, &pb.ListViewsRequest{Project: query.Project})
	if err != nil {
		return nil, err
	}
	if len(known.GetViews()) >= maxViews && !hasView(known, view.GetName()) {
		return nil, invalid("a project may have at most %d views; delete one first", maxViews)
	}
	body, err := proto.Marshal(view)
	if err = cmp.Or(err, s.Store.Shelve(ctx, store.Views, query.Project, view.GetName(), body)); err != nil {
		return nil, s.storeError(err)
	}
	return view, nil
}

func (s *insightService) DeleteView(ctx context.Context, request *pb.DeleteViewRequest) (*pb.DeleteViewResponse, error) {
	project, err := s.ownProject(request.GetProject())
	if err != nil {
		return nil, err
	}
	known, err := s.ListViews(ctx, &pb.ListViewsRequest{Project: project})
	if err != nil {
		return nil, err
	}
	name := strings.TrimSpace(request.GetName())
	if !hasView(known, name) {
		return nil, notFound("there is no view %q in the project %q", text.Line(name, maxViewName), project)
	}
	if err := s.Store.Shelve(ctx, store.Views, project, name, nil); err != nil {
		return nil, s.storeError(err)
	}
	return &pb.DeleteViewResponse{}, nil
}

func hasView(known *pb.ListViewsResponse, name string) bool {
	return slices.ContainsFunc(known.GetViews(), func(v *pb.View) bool { return v.GetName() == name })
}

func (s *insightService) ListAlerts(ctx context.Context, request *pb.ListAlertsRequest) (*pb.ListAlertsResponse, error) {
	project, err := s.ownProject(request.GetProject())
	if err != nil {
		return nil, err
	}
	response, err := s.Alerts.List(ctx, s.Store, project)
	if err != nil {
		return nil, s.storeError(err)
	}
	return wire.Valid(response), nil
}
