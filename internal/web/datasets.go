package web

import (
	"bytes"
	"cmp"
	"math"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/dataset"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

var datasetFormats = []choice{{string(dataset.YAML), "YAML"}, {string(dataset.JSONL), "JSON Lines"}, {string(dataset.CSV), "CSV"}}

func (s site) datasetLink(name, suffix string, pairs ...string) string {
	return s.link("/datasets/"+url.PathEscape(name)+suffix, pairs...)
}

func (s *server) datasetSite(c echo.Context) site {
	return s.site(c.QueryParam("project")).under("/datasets")
}

// datasetForm adds tasks to a dataset that may be new.
type datasetForm struct {
	site
	known               []*pb.Dataset
	name, tags, problem string
	runIDs              []string
}

func (s *server) loadDatasetForm(c echo.Context) (datasetForm, error) {
	f := datasetForm{site: s.datasetSite(c), name: c.QueryParam("name"), runIDs: c.QueryParams()["run"]}
	list, err := s.datasets.ListDatasets(c.Request().Context(), &pb.ListDatasetsRequest{Project: f.project})
	f.known = list.GetDatasets()
	return f, err
}

func (s *server) listDatasets(c echo.Context) error {
	f, err := s.loadDatasetForm(c)
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, datasetsPage(f))
}

func (s *server) uploadTasks(c echo.Context) error {
	f, err := s.loadDatasetForm(c)
	if err != nil {
		return err
	}
	refuse := func(problem string) error {
		f.problem = problem
		return render(c, http.StatusBadRequest, datasetsPage(f))
	}
	c.Request().Body = http.MaxBytesReader(c.Response(), c.Request().Body, dataset.MaxBytes+maxValue)
	upload, header, err := c.Request().FormFile("file")
	if err != nil {
		return refuse("choose a file of at most " + byteSize(dataset.MaxBytes) + ": " + err.Error())
	}
	defer upload.Close()
	stem, _, _ := strings.Cut(header.Filename, ".")
	f.name = cmp.Or(strings.TrimSpace(c.FormValue("name")), strings.ReplaceAll(codeOf(stem), "_", "-"))
	file, err := dataset.Read(header.Filename, upload, dataset.FormatOf(header.Filename))
	if err != nil {
		return refuse(err.Error())
	}
	_, err = s.datasets.ChangeDataset(c.Request().Context(), &pb.ChangeDatasetRequest{Project: f.project, Name: f.name, Tasks: file.Tasks})
	if err != nil {
		return refuse(s.explain(c, err).message)
	}
	return c.Redirect(http.StatusSeeOther, f.datasetLink(f.name, "", "ignored", clip(strings.Join(file.Ignored, ", "), maxFact)))
}

func (s *server) showRunsToAdd(c echo.Context) error {
	f, err := s.loadDatasetForm(c)
	if err != nil {
		return err
	}
	if len(f.runIDs) == 0 {
		return errNoSelection
	}
	return render(c, http.StatusOK, addRunsPage(f))
}

var errNoSelection = status.Error(codes.InvalidArgument, "no run is selected; tick some in the list of runs")

// addRuns leads on to the task that one run made, since its reference is only what the run did.
func (s *server) addRuns(c echo.Context) error {
	ctx := c.Request().Context()
	form, err := readForm(c)
	if err != nil {
		return err
	}
	f, err := s.loadDatasetForm(c)
	if err != nil {
		return err
	}
	f.name, f.tags, f.runIDs = strings.TrimSpace(form.Get("name")), form.Get("tags"), form["run"]
	if _, err := s.datasets.ChangeDataset(ctx, &pb.ChangeDatasetRequest{Project: f.project, Name: f.name, RunIds: f.runIDs, Tags: commaList(f.tags)}); err != nil {
		failure := s.explain(c, err)
		f.problem = failure.message
		return render(c, failure.status, addRunsPage(f))
	}
	stored, err := s.datasets.GetDataset(ctx, &pb.GetDatasetRequest{Project: f.project, Name: f.name})
	if err != nil {
		return err
	}
	for _, task := range stored.GetTasks() {
		if len(f.runIDs) == 1 && task.GetSourceRunId() == f.runIDs[0] {
			return c.Redirect(http.StatusSeeOther, f.datasetLink(f.name, "/task", "id", task.GetId()))
		}
	}
	return c.Redirect(http.StatusSeeOther, f.datasetLink(f.name, ""))
}

func commaList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

type datasetView struct {
	address
	dataset *pb.Dataset
	// ignored names the columns that an upload left out.
	ignored     string
	clientFlags string
	tasks       []*pb.Task
	paging      paging
}

// isEarlier reports whether the address names a version, which cannot be edited.
func (v datasetView) isEarlier() bool { return v.params.Get("version") != "" }

func (s *server) loadDataset(c echo.Context) (*pb.Dataset, error) {
	request := &pb.GetDatasetRequest{Project: c.QueryParam("project"), Name: c.Param("name")}
	if c.QueryParam("version") != "" {
		version, err := numberParam(c, "version", 1, math.MaxInt32)
		if err != nil {
			return nil, err
		}
		request.Version = int32(version) //nolint:gosec // It was checked.
	}
	return s.datasets.GetDataset(c.Request().Context(), request)
}

func (s *server) showDataset(c echo.Context) error {
	stored, err := s.loadDataset(c)
	if err != nil {
		return err
	}
	v := datasetView{address: s.datasetSite(c).at(c, "/datasets/"+stored.GetName(), "version", "find"), dataset: stored, ignored: c.QueryParam("ignored")}
	v.clientFlags = clientFlags(c)
	wanted := strings.ToLower(v.params.Get("find"))
	v.tasks, v.paging = pageOf(c, slices.DeleteFunc(slices.Clone(stored.GetTasks()), func(task *pb.Task) bool {
		return !anyHolds(wanted, task.GetId(), task.GetInput()) && !anyHolds(wanted, task.GetTags()...)
	}), tasksPerPage)
	return render(c, http.StatusOK, datasetPage(v))
}

func (s *server) datasetFile(c echo.Context) error {
	format := c.QueryParam("format")
	if titleOf(datasetFormats, format) == "" {
		return status.Errorf(codes.InvalidArgument, "format must be yaml, jsonl or csv, not %q", label(format))
	}
	stored, err := s.loadDataset(c)
	if err != nil {
		return err
	}
	var file bytes.Buffer
	if err := dataset.Write(&file, stored.GetTasks(), dataset.Format(format)); err != nil {
		return err
	}
	s.Gate.Record(c.Request().Context(), stored.GetProject(), "export.dataset", stored.GetName()+"@"+number(stored.GetVersion()))
	c.Response().Header().Set(echo.HeaderContentDisposition, mime.FormatMediaType("attachment", map[string]string{"filename": stored.GetName() + "." + format}))
	return c.Blob(http.StatusOK, echo.MIMEOctetStream, file.Bytes())
}

func (s *server) deleteDataset(c echo.Context) error {
	at := s.datasetSite(c)
	if _, err := s.datasets.DeleteDataset(c.Request().Context(), &pb.DeleteDatasetRequest{Project: at.project, Name: c.Param("name")}); err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, at.link("/datasets"))
}

func changeWords(change *pb.DatasetChange) string {
	return countedWords(fact{"added", unlessZero(change.GetAdded())}, fact{"changed", unlessZero(change.GetChanged())}, fact{"removed", unlessZero(change.GetRemoved())})
}

// expectation says in a line what a reference asks for.
func expectation(reference *pb.Reference) string {
	if reference == nil {
		return "Graded on conduct alone"
	}
	var calls, parts []string
	for _, call := range first(reference.GetToolCalls(), maxItems) {
		calls = append(calls, label(call.GetName()))
	}
	if !reference.GetIgnoreToolCalls() {
		parts = append(parts, "Calls "+cmp.Or(strings.Join(calls, ", "), "nothing"))
	}
	if outputs := reference.GetOutputs(); len(outputs) > 0 {
		parts = append(parts, "Says "+quotedList(outputs))
	}
	return clip(strings.Join(parts, ". "), maxTitle)
}
