package web

import (
	"context"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// A tree of forks reaches up to maxAncestors runs above the one shown, and holds maxTreeForks in all.
const maxAncestors, maxTreeForks = 20, 200

// forksOfReplay is how many forks of one replay are drawn, besides those that lead somewhere.
const forksOfReplay = 4

// branch is a run with its forks, grouped by the replay that made them.
type branch struct {
	run     *pb.Run
	replays []*branching
}

type branching struct {
	// replay is nil if it is no longer listed.
	replay *pb.Replay
	id     string
	forks  []*branch
}

func (s *server) showForkTree(c echo.Context) error {
	return s.showView(c, "/forks", func(v *runView, _ surroundings) (templ.Component, error) {
		root := v.run
		for i := 0; i < maxAncestors && root.GetFork() != nil; i++ {
			parent, err := s.runs.GetRun(c.Request().Context(), &pb.GetRunRequest{Project: v.project, Id: root.GetFork().GetParentRunId()})
			if err != nil {
				break // What is left of the tree is still worth showing.
			}
			root = parent
		}
		tree, isWhole, err := s.growTree(c.Request().Context(), v.project, root)
		return forkTree(v, tree, isWhole), err
	})
}

// growTree reads a generation at a time.
func (s *server) growTree(ctx context.Context, project string, root *pb.Run) (tree *branch, isWhole bool, _ error) {
	tree = &branch{run: root}
	byID, parents := map[string]*branch{root.GetId(): tree}, root.GetId()
	for parents != "" {
		room := int32(maxTreeForks + 1 - len(byID)) //nolint:gosec // It is small.
		forks, err := s.runs.ListRuns(ctx, &pb.ListRunsRequest{Project: project, Query: "parent:" + parents, OrderBy: "oldest", PageSize: max(room, 1)})
		if err != nil {
			return nil, false, err
		}
		parents = ""
		for _, fork := range first(forks.GetRuns(), int(room)) {
			parent := byID[fork.GetFork().GetParentRunId()]
			if parent == nil || byID[fork.GetId()] != nil {
				continue
			}
			if parents != "" {
				parents += ","
			}
			byID[fork.GetId()], parents = &branch{run: fork}, parents+fork.GetId()
			parent.add(byID[fork.GetId()])
		}
		if isWhole = forks.GetTotalSize() <= room; !isWhole {
			break
		}
	}
	for id, b := range byID {
		if len(b.replays) == 0 {
			continue
		}
		list, err := s.replays.ListReplays(ctx, &pb.ListReplaysRequest{Project: project, RunId: id})
		if err != nil {
			return nil, false, err
		}
		for _, replay := range list.GetReplays() {
			if made := b.madeBy(replay.GetId()); made != nil {
				made.replay = replay
			}
		}
	}
	return tree, isWhole, nil
}

func (b *branch) madeBy(replayID string) *branching {
	for _, made := range b.replays {
		if made.id == replayID {
			return made
		}
	}
	return nil
}

func (b *branch) add(fork *branch) {
	id := fork.run.GetFork().GetReplayId()
	if b.madeBy(id) == nil {
		b.replays = append(b.replays, &branching{id: id})
	}
	made := b.madeBy(id)
	made.forks = append(made.forks, fork)
}

func (b *branching) title() string {
	switch {
	case b.replay == nil:
		return "A replay"
	case b.replay.GetBlame() != nil:
		return "Search for the step to blame"
	}
	return editSummary(b.replay.GetRequest().GetEdit())
}

func (b *branching) isControl(fork *branch) bool {
	for _, result := range b.replay.GetForks() {
		if result.GetRunId() == fork.run.GetId() {
			return result.GetControl()
		}
	}
	return false
}
