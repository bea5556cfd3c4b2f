package web

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/backstep-dev/backstep/internal/access"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

var (
	scopeMeanings = []choice{
		{"ingest", "Send traces and trials"}, {"read", "Read and export"}, {"review", "Read, label and edit datasets"},
		{"replay", "Read, replay and ask the judge, which costs money"}, {"admin", "Everything, keys and deletion included"},
	}
	deletables = []choice{{"run", "A run, by its id"}, {"conversation", "A conversation, by its id"}, {"user", "An end user's runs, by their id"}, {"project", "The whole project"}}
)

func (s *server) settingsSite(c echo.Context) site {
	return s.site(c.QueryParam("project")).under("/settings")
}

func (s *server) listProjects(c echo.Context) error {
	list, err := s.access.ListProjects(c.Request().Context(), &pb.ListProjectsRequest{})
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, projectsPage(s.settingsSite(c), list.GetProjects()))
}

type keysView struct {
	site
	keys []*pb.Key
	// made is the key that has just been made, with its secret. problem says why none was.
	made       *pb.Key
	problem    string
	isRequired bool
}

// renderKeys lists every key to an admin of all projects.
func (s *server) renderKeys(c echo.Context, code int, v keysView) error {
	ctx := c.Request().Context()
	v.site, v.isRequired = s.settingsSite(c), s.Gate.Required()
	request := &pb.ListKeysRequest{Project: v.project}
	if visitorIn(ctx).Allows(access.AllProjects, access.Admin) {
		request.Project = access.AllProjects
	}
	// A new key's secret is shown whatever else fails.
	list, err := s.access.ListKeys(ctx, request)
	if v.keys = list.GetKeys(); err != nil && v.made == nil {
		return err
	}
	return render(c, code, keysPage(v))
}

func (s *server) showKeys(c echo.Context) error { return s.renderKeys(c, http.StatusOK, keysView{}) }

func (s *server) createKey(c echo.Context) error {
	form, err := readForm(c)
	if err != nil {
		return err
	}
	made, err := s.access.CreateKey(c.Request().Context(), &pb.CreateKeyRequest{Project: cmp.Or(form.Get("for"), c.QueryParam("project")), Name: form.Get("name"), Scopes: form["scope"]})
	if err != nil {
		f := s.explain(c, err)
		return s.renderKeys(c, f.status, keysView{problem: f.message})
	}
	return s.renderKeys(c, http.StatusOK, keysView{made: made})
}

func (s *server) revokeKey(c echo.Context) error {
	if _, err := s.access.RevokeKey(c.Request().Context(), &pb.RevokeKeyRequest{Project: c.QueryParam("for"), Id: c.QueryParam("id")}); err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, s.settingsSite(c).link("/settings"))
}

func (s *server) showAuditLog(c echo.Context) error {
	at := s.settingsSite(c).at(c, "/settings/audit-log", "for")
	log, err := s.access.ListAuditEvents(c.Request().Context(), &pb.ListAuditEventsRequest{Project: cmp.Or(at.params.Get("for"), at.project), PageToken: c.QueryParam("page")})
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, auditPage(at, log))
}

// deletionForm counts what would be deleted, and deletes it once that is confirmed.
type deletionForm struct {
	site
	sheet
	// counted is what the form would delete, and deleted what it did.
	counted, deleted *pb.Deletion
	problem          string
}

func (f *deletionForm) inputs() []input {
	return []input{
		f.input(choiceInput, "what", "Delete", deletables...), f.line("id", "Its id, or the project's name"),
		f.tick("dataset_copies", "Also remove the tasks that were made from these runs"),
	}
}

func (f *deletionForm) request(dryRun bool) (*pb.DeleteRunsRequest, error) {
	in := f.inputs()
	request, id := &pb.DeleteRunsRequest{Project: f.projectName(), DatasetCopies: in[2].changed(), DryRun: dryRun}, in[1].value
	switch in[0].value {
	case "conversation":
		request.ConversationId = id
	case "user":
		request.UserId = id
	case "project":
		if request.WholeProject = true; id != f.projectName() {
			f.refuse(in[1], "“"+f.projectName()+"”")
		}
	default:
		request.RunId = strings.ToLower(id)
	}
	return request, f.err
}

// deleteData takes ids in a body, which keeps an end user's out of the browser's history.
func (s *server) deleteData(c echo.Context) error {
	posted, err := readForm(c)
	if err != nil {
		return err
	}
	f, code := &deletionForm{site: s.settingsSite(c), sheet: sheet{typed: posted}}, http.StatusOK
	f.recorded = map[string][]string{"what": {"run"}, "id": {c.QueryParam("run")}}
	if f.inputs()[1].value == "" {
		return render(c, code, deletionPage(f))
	}
	request, err := f.request(!posted.Has("confirmed"))
	if err == nil {
		f.counted, err = s.data.DeleteRuns(c.Request().Context(), request)
	}
	if err != nil {
		failure := s.explain(c, err)
		f.problem, code = failure.message, failure.status
	} else if !request.GetDryRun() {
		f.deleted, f.counted, f.typed = f.counted, nil, nil
	}
	return render(c, code, deletionPage(f))
}
