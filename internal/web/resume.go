package web

import (
	"context"

	"github.com/labstack/echo/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// maxPauses is how many paused forks are passed over on the way to the run from which they set out.
const maxPauses = 20

// pausedAtSelection reports whether a run is a fork that waited for an answer at the selected step.
func (v *runView) pausedAtSelection() bool {
	if v.run.GetFork() == nil || v.run.GetStopReason() != "needs_input" || v.selected < 0 {
		return false
	}
	approval := v.step().GetApproval()
	return v.step().GetToolCall().GetResultUnknown() || approval != nil && approval.Granted == nil
}

// beforePauses goes back through paused forks, as far as their parents can be read.
func (s *server) beforePauses(ctx context.Context, v *runView) *runView {
	for n := 0; n < maxPauses && v.pausedAtSelection(); n++ {
		parent, err := s.loadRun(ctx, v.project, v.run.GetFork().GetParentRunId())
		if err != nil {
			break
		}
		parent.selected = parent.indexOf(v.run.GetFork().GetParentStepId())
		v = parent
	}
	return v
}

func (v *replayView) pausedForks() int {
	n := 0
	for _, fork := range v.replay.GetForks() {
		if fork.GetStatus() == needsInput {
			n++
		}
	}
	return n
}

// openStep is the call or the approval at which the shown fork paused, or nil.
func (v *replayView) openStep() *pb.Step {
	if v.comparison == nil || v.fork().GetStatus() != needsInput {
		return nil
	}
	fork := v.comparison.right
	if i := fork.indexOf(v.fork().GetOpenStepId()); i >= 0 {
		return fork.run.GetSteps()[i]
	}
	return nil
}

func (v *replayView) answerEdit() (*pb.Edit, error) {
	if v.openStep().GetApproval() != nil {
		edit := v.answer.readEdit([]editor{approvalEditor})
		if edit.ApprovalGranted == nil {
			return nil, status.Error(codes.InvalidArgument, "choose whether the approval is granted or denied")
		}
		return edit, nil
	}
	edit, result := v.answer.readEdit([]editor{toolErrorEditor}), v.answer.text("tool_result", "")
	if edit.ToolError == nil {
		edit.ToolResult = &result.value
	} else if result.changed() {
		return nil, status.Error(codes.InvalidArgument, "give a result or an error, not both")
	}
	return edit, v.answer.err
}

func (s *server) resumeReplay(c echo.Context) error {
	posted, err := readForm(c)
	if err != nil {
		return err
	}
	var v *replayView
	replay, err := s.getReplay(c)
	if err == nil {
		v, err = s.loadReplay(c, replay)
	}
	if err == nil && v.openStep() == nil {
		err = status.Error(codes.FailedPrecondition, "this fork is not waiting for an answer")
	}
	if err != nil {
		return s.showUnsent(c, err, posted)
	}
	v.answer.typed = posted
	edit, err := v.answerEdit()
	if err == nil {
		replay, err = s.replays.ResumeReplay(c.Request().Context(),
			&pb.ResumeReplayRequest{Id: replay.GetId(), ForkRunId: v.fork().GetRunId(), Edit: edit, Project: v.project})
	}
	if err != nil {
		f := s.explain(c, err)
		v.problem = f.message
		return render(c, f.status, v.page())
	}
	return s.goToReplay(c, replay)
}
