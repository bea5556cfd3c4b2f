package web

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"
	"github.com/zeebo/xxh3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/dataset"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const referenceExample = `tool_calls:
  - name: refund_order
    arguments: {order_id: ORD-10517}
outputs: [refunded]`

// taskForm edits one task of a dataset's latest version, or adds one.
type taskForm struct {
	site
	sheet
	dataset *pb.Dataset
	// task is nil for a new one.
	task    *pb.Task
	problem string
}

func (s *server) loadTaskForm(c echo.Context, posted url.Values) (*taskForm, error) {
	stored, err := s.loadDataset(c)
	if err != nil {
		return nil, err
	}
	f := &taskForm{site: s.datasetSite(c), dataset: stored}
	if id := c.QueryParam("id"); id != "" {
		if f.task = f.taskNamed(id); f.task == nil {
			return nil, status.Errorf(codes.NotFound, "the dataset has no task %q", label(id))
		}
	}
	f.sheet = sheet{typed: posted, recorded: url.Values{
		"id": {f.task.GetId()}, "tags": {strings.Join(f.task.GetTags(), ", ")},
		"input": {f.task.GetInput()}, "reference": {dataset.ReferenceYAML(f.task.GetReference())},
	}}
	return f, nil
}

func (f *taskForm) taskNamed(id string) *pb.Task {
	if i := slices.IndexFunc(f.dataset.GetTasks(), func(task *pb.Task) bool { return task.GetId() == id }); i >= 0 {
		return f.dataset.GetTasks()[i]
	}
	return nil
}

func (f *taskForm) address(suffix string) string {
	return f.datasetLink(f.dataset.GetName(), "/task"+suffix, "id", f.task.GetId())
}

// version changes with the stored task.
func (f *taskForm) version() string {
	return strconv.FormatUint(xxh3.HashString(f.recorded.Encode()), 36)
}

func (f *taskForm) inputs() []input {
	return []input{
		f.line("id", "Id").ifEmpty("Made from the input"), f.line("tags", "Tags").ifEmpty("refunds, hard"),
		f.text("input", "Input"), f.text("reference", "Reference, as YAML or JSON").ifEmpty(referenceExample),
	}
}

// reference reads an input that holds one.
func (s *sheet) reference(in input) *pb.Reference {
	reference, err := dataset.ReadReference(in.result())
	if err != nil && s.err == nil {
		s.err = status.Errorf(codes.InvalidArgument, "the reference cannot be read: %v", err)
	}
	return reference
}

func (f *taskForm) change() (*pb.ChangeDatasetRequest, error) {
	in := f.inputs()
	task := &pb.Task{Id: in[0].result(), Tags: f.task.GetTags(), Input: in[2].result(), Reference: f.reference(in[3]), SourceRunId: f.task.GetSourceRunId()}
	if in[1].changed() {
		task.Tags = commaList(in[1].value)
	}
	if f.typed.Get("seen") != f.version() {
		return nil, status.Error(codes.FailedPrecondition, "someone changed this task after you opened it; open it in another tab to see how, or save again to replace their change")
	} else if f.err != nil {
		return nil, f.err
	}
	if err := dataset.Complete(task); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	request := &pb.ChangeDatasetRequest{Project: f.project, Name: f.dataset.GetName(), Tasks: []*pb.Task{task}}
	if holder := f.taskNamed(task.GetId()); holder != nil && holder != f.task {
		return nil, status.Errorf(codes.InvalidArgument, "another task has the id %q; give this one its own", label(task.GetId()))
	} else if holder == nil && f.task != nil {
		request.RemoveTaskIds = []string{f.task.GetId()}
	}
	return request, nil
}

func (s *server) showTaskForm(c echo.Context) error {
	f, err := s.loadTaskForm(c, nil)
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, taskPage(f))
}

func (s *server) saveTask(c echo.Context) error {
	posted, err := readForm(c)
	if err != nil {
		return err
	}
	f, err := s.loadTaskForm(c, posted)
	if err != nil {
		return s.showUnsent(c, err, posted)
	}
	request, err := f.change()
	if err == nil {
		_, err = s.datasets.ChangeDataset(c.Request().Context(), request)
	}
	if err != nil {
		failure := s.explain(c, err)
		f.problem = failure.message
		return render(c, failure.status, taskPage(f))
	}
	return c.Redirect(http.StatusSeeOther, f.datasetLink(f.dataset.GetName(), ""))
}

func (s *server) deleteTask(c echo.Context) error {
	at, name := s.datasetSite(c), c.Param("name")
	request := &pb.ChangeDatasetRequest{Project: at.project, Name: name, RemoveTaskIds: []string{c.QueryParam("id")}}
	if _, err := s.datasets.ChangeDataset(c.Request().Context(), request); err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, at.datasetLink(name, ""))
}
