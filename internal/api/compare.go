package api

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/backstep-dev/backstep/internal/align"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	defaultRowPage = 1000
	maxRowPage     = 10_000
)

func (s *runService) CompareRuns(ctx context.Context, request *pb.CompareRunsRequest) (*pb.Comparison, error) {
	first, err := strconv.Atoi(cmp.Or(request.GetPageToken(), "0"))
	if err != nil || first < 0 {
		return nil, s.storeError(store.ErrBadPageToken)
	}
	if request.GetPageSize() < 0 {
		return nil, invalid("page_size is negative")
	}
	var sides [2]wire.Compared
	for i, id := range []string{request.GetId(), request.GetOtherId()} {
		r, err := s.load(ctx, request.GetProject(), id)
		if err != nil {
			return nil, err
		}
		sides[i] = wire.Compared{Run: r.run, Graded: r.graded(), LikeForLike: s.likeForLike(r.run)}
	}
	return wire.Comparison(sides[0], sides[1], align.Runs(sides[0].Run, sides[1].Run), wire.RowPage{
		First: first, Size: min(cmp.Or(int(request.GetPageSize()), defaultRowPage), maxRowPage), OnlyDifferences: request.GetOnlyDifferences(),
	}), nil
}

// likeForLike totals a run as if a fork's copied calls had been made again.
func (s *runService) likeForLike(run *trajectory.Run) trajectory.Totals {
	if run.Fork == nil {
		return run.Totals()
	}
	whole := &trajectory.Run{Steps: slices.Clone(run.Steps), ReportedUsage: run.ReportedUsage}
	for i, step := range whole.Steps {
		if call := step.ModelCall; call != nil {
			made := *step
			made.ModelCall = new(*call)
			// A reply that an edit wrote, with no usage, was never any model's.
			if step.Origin == trajectory.OriginRecorded || step.Origin == trajectory.OriginEdited && call.Usage != (trajectory.Usage{}) {
				made.Origin, made.ModelCall.CostUSD = "", nil
			}
			whole.Steps[i] = &made
		}
	}
	s.Price(whole)
	return whole.Totals()
}
