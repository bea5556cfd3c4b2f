package api

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/backstep-dev/backstep/internal/dataset"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const maxSourceRuns = 1000

var datasetName = regexp.MustCompile(`^[\w-]{1,100}$`)

type datasetService struct {
	pb.UnimplementedDatasetServiceServer
	*loader
	// changing is held from reading a dataset to writing its next version.
	changing sync.Mutex
	// copying is shared from reading runs to storing their tasks, so that a deletion can wait for those. Take it first.
	copying sync.RWMutex
}

// ownProject is the project of what a user makes, which is never the demo's unless they say so.
func (l *loader) ownProject(requested string) (string, error) {
	projects, err := l.projects(requested)
	if err != nil {
		return "", err
	}
	return projects[0], nil
}

func (s *datasetService) ListDatasets(ctx context.Context, request *pb.ListDatasetsRequest) (*pb.ListDatasetsResponse, error) {
	project, err := s.ownProject(request.GetProject())
	if err != nil {
		return nil, err
	}
	heads, err := s.Store.DatasetHeads(ctx, project)
	response := &pb.ListDatasetsResponse{}
	for _, head := range heads {
		listed := &pb.Dataset{}
		response.Datasets, err = append(response.Datasets, listed), cmp.Or(err, proto.Unmarshal(head, listed))
	}
	if err != nil {
		return nil, s.storeError(err)
	}
	return response, nil
}

// version returns a dataset as it was at a version, or at the latest for 0. One that does not exist has version 0.
func (s *datasetService) version(ctx context.Context, requested, name string, version int32) (*pb.Dataset, *dataset.Tasks, error) {
	project, err := s.ownProject(requested)
	if err != nil {
		return nil, nil, err
	}
	if !datasetName.MatchString(name) {
		return nil, nil, invalid("%.120q is not a dataset's name, which is 1 to 100 letters, digits, _ and -", name)
	}
	found, tasks := &pb.Dataset{Name: name, Project: project}, &dataset.Tasks{}
	err = s.Store.EachDatasetVersion(ctx, project, name, func(stored store.DatasetVersion) error {
		if version > 0 && found.GetVersion() == version {
			return nil
		}
		head, change := &pb.Dataset{}, &pb.ChangeDatasetRequest{}
		err := cmp.Or(proto.Unmarshal(stored.Head, head), proto.Unmarshal(stored.Change, change))
		head.Changes = append(found.GetChanges(), head.GetChanges()...)
		found = head
		tasks.Apply(change)
		return err
	})
	if err != nil {
		return nil, nil, s.storeError(err)
	}
	return found, tasks, nil
}

func (s *datasetService) GetDataset(ctx context.Context, request *pb.GetDatasetRequest) (*pb.Dataset, error) {
	found, tasks, err := s.version(ctx, request.GetProject(), request.GetName(), request.GetVersion())
	switch wanted := request.GetVersion(); {
	case err != nil:
		return nil, err
	case found.GetVersion() == 0:
		return nil, notFound("there is no dataset %s in the project %q", found.GetName(), found.GetProject())
	case wanted != 0 && wanted != found.GetVersion():
		return nil, notFound("the dataset %s has versions 1 to %d, and not %d", found.GetName(), found.GetVersion(), wanted)
	}
	found.Tasks = tasks.All()
	return found, nil
}

func (s *datasetService) ChangeDataset(ctx context.Context, given *pb.ChangeDatasetRequest) (*pb.Dataset, error) {
	request := proto.CloneOf(given)
	s.copying.RLock()
	defer s.copying.RUnlock()
	drafts, err := s.drafts(ctx, request)
	if err != nil {
		return nil, err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	head, tasks, err := s.version(ctx, request.GetProject(), request.GetName(), 0)
	if err != nil {
		return nil, err
	}
	// A draft never takes the place of a reference that someone may have corrected.
	for _, draft := range drafts {
		if known := tasks.Get(draft.GetId()); known != nil && !request.GetReplace() {
			draft = proto.CloneOf(known)
		}
		request.Tasks = append(request.Tasks, draft)
	}
	for _, task := range request.GetTasks() {
		task.Tags = slices.Concat(task.GetTags(), request.GetTags())
	}
	if err := dataset.CompleteAll(request.GetTasks()); err != nil {
		return nil, invalid("%v", err)
	}
	change, counts, err := tasks.Difference(request)
	switch {
	case err != nil:
		return nil, invalid("%v", err)
	case proto.Size(change) == 0 && head.GetVersion() == 0:
		return nil, invalid("the request has no tasks, run_ids or query to make the dataset of")
	case proto.Size(change) == 0:
		head.Changes = nil
		return head, nil
	}
	tasks.Apply(change)
	all := tasks.All()
	if len(all) > dataset.MaxTasks || proto.Size(&pb.Dataset{Tasks: all}) > dataset.MaxBytes {
		return nil, invalid("a dataset may have at most %d tasks and %d MiB", dataset.MaxTasks, dataset.MaxBytes>>20)
	}
	head.Version, head.TaskCount, head.Changes = head.GetVersion()+1, wire.Count(len(all)), []*pb.DatasetChange{counts}
	counts.Version, counts.CreateTime = head.GetVersion(), timestamppb.Now()
	return head, s.write(ctx, head, change)
}

func (s *datasetService) write(ctx context.Context, head *pb.Dataset, change *pb.ChangeDatasetRequest) error {
	version, err := encodeVersion(head, change)
	if err == nil {
		err = s.Store.PutDatasetVersions(ctx, head.GetProject(), head.GetName(), map[int32]store.DatasetVersion{head.GetVersion(): version})
	}
	if err != nil {
		return s.storeError(err)
	}
	return nil
}

func encodeVersion(head *pb.Dataset, change *pb.ChangeDatasetRequest) (store.DatasetVersion, error) {
	headBytes, headErr := proto.Marshal(head)
	changeBytes, err := proto.Marshal(change)
	return store.DatasetVersion{Head: headBytes, Change: changeBytes}, cmp.Or(headErr, err)
}

// drafts makes a task of each run that a request names. Of runs with one input, the first stands.
func (s *datasetService) drafts(ctx context.Context, request *pb.ChangeDatasetRequest) ([]*pb.Task, error) {
	project, ids := request.GetProject(), request.GetRunIds()
	if len(ids) > maxSourceRuns {
		return nil, invalid("run_ids has %d runs, and the limit is %d", len(ids), maxSourceRuns)
	}
	if request.GetQuery() != "" {
		_, found, err := s.selection(ctx, project, request.GetQuery(), maxSourceRuns)
		if err != nil {
			return nil, err
		}
		ids = slices.Concat(ids, found)
	}
	var drafts []*pb.Task
	seen := map[string]bool{}
	for _, id := range ids {
		r, err := s.load(ctx, project, id)
		if err != nil {
			return nil, err
		}
		task, err := dataset.FromRun(r.run)
		if err != nil {
			return nil, status.Errorf(codes.FailedPrecondition, "run %s makes no task, so nothing was changed: %v", r.run.ID, err)
		}
		if !seen[task.GetId()] {
			drafts, seen[task.GetId()] = append(drafts, task), true
		}
	}
	return drafts, nil
}

func (s *datasetService) DeleteDataset(ctx context.Context, request *pb.DeleteDatasetRequest) (*pb.DeleteDatasetResponse, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	found, err := s.GetDataset(ctx, &pb.GetDatasetRequest{Name: request.GetName(), Project: request.GetProject(), Version: 1})
	if err != nil {
		return nil, err
	}
	if err := s.Store.DeleteDataset(ctx, found.GetProject(), found.GetName()); err != nil {
		return nil, s.storeError(err)
	}
	return &pb.DeleteDatasetResponse{}, nil
}
