package api

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/backstep-dev/backstep/internal/access"
	"github.com/backstep-dev/backstep/internal/observe"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// scopeOfMethod has what each method needs in its request's project. A method that is not here is refused.
var scopeOfMethod = func() map[string]access.Scope {
	scopes := map[string]access.Scope{}
	for scope, methods := range map[access.Scope]string{
		access.Read: `ListRuns GetRun GetStep GetModelRequest GetMedia ListSpans GetSpan CompareRuns GradeRun GradeTranscript GradeBatch ListGraders
			GetReplay ListReplays DraftPolicy TryPolicy ListDatasets GetDataset GetExperiment ListExperiments GateExperiment
			ListLabels GetReviewQueue GetAgreement MeasureRuns ListFacets ListViews ListAlerts ListProjects`,
		access.Ingest: `PlanExperiment ReportTrial`,
		access.Review: `PutLabel DeleteLabel ChangeDataset PutView DeleteView`,
		access.Replay: `CheckReplay CreateReplay CancelReplay ResumeReplay BlameRun JudgeRun ClaimFork ReportFork`,
		access.Admin:  `RegradeRuns DeleteDataset DeleteRuns CreateKey ListKeys RevokeKey ListAuditEvents`,
	} {
		for method := range strings.FieldsSeq(methods) {
			scopes[method] = scope
		}
	}
	return scopes
}()

// guard stands before every method, whether it is called by gRPC, by REST or by a page.
func (s *Server) guard(ctx context.Context, given any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
	ctx, end := observe.Start(ctx, strings.TrimPrefix(info.FullMethod, "/"))
	defer func() { end(err) }()
	scope, hasRule := scopeOfMethod[path.Base(info.FullMethod)]
	request, isMessage := given.(proto.Message)
	if !hasRule || !isMessage {
		return nil, status.Errorf(codes.PermissionDenied, "%s has no rule for who may call it", info.FullMethod)
	}
	if s.coordinator != nil && isCoordinated(path.Base(info.FullMethod)) {
		return s.coordinator.call(ctx, info.FullMethod, request)
	}
	named := projectOf(request)
	// The default must not be filled in for this.
	if deletion, is := request.(*pb.DeleteRunsRequest); is && deletion.GetWholeProject() && named == "" {
		return nil, invalid("whole_project needs the project's name in project")
	}
	project, err := s.gate.Authorize(ctx, named, scope)
	if err != nil {
		return nil, err
	}
	if project != named {
		setProject(request, project)
	}
	if put, is := request.(*pb.PutLabelRequest); is && put.GetLabel() != nil {
		if who, _ := s.gate.Identify(ctx); who.IsPerson {
			put.Label = proto.CloneOf(put.GetLabel())
			put.Label.Author = who.Name
		}
	}
	reply, err := handler(ctx, request)
	if message, is := reply.(proto.Message); is && err == nil {
		if action, detail := auditEntry(request, message); action != "" {
			s.gate.Record(ctx, cmp.Or(projectOf(message), project), action, detail)
		}
	}
	return reply, err
}

// filtered is a request that names its project in a list's filter.
type filtered interface{ GetFilter() *pb.ListRunsRequest }

func projectOf(message proto.Message) string {
	switch m := message.(type) {
	case filtered:
		return m.GetFilter().GetProject()
	case interface{ GetProject() string }:
		return m.GetProject()
	}
	return ""
}

func setProject(request proto.Message, project string) {
	holder := request.ProtoReflect()
	if f, is := request.(filtered); is {
		// A caller in this process still owns the filter.
		filter := proto.CloneOf(cmp.Or(f.GetFilter(), &pb.ListRunsRequest{})).ProtoReflect()
		holder.Set(holder.Descriptor().Fields().ByName("filter"), protoreflect.ValueOfMessage(filter))
		holder = filter
	}
	if field := holder.Descriptor().Fields().ByName("project"); field != nil {
		holder.Set(field, protoreflect.ValueOfString(project))
	}
}

// auditEntry says what a call did, if that belongs in the audit log. It holds no id of an end user, since the log outlives their data.
func auditEntry(request, reply proto.Message) (action, detail string) {
	replay, _ := reply.(*pb.Replay)
	key, _ := reply.(*pb.Key)
	ofKey := fmt.Sprintf("%s (%s): %s", key.GetName(), key.GetId(), strings.Join(key.GetScopes(), ", "))
	switch r := request.(type) {
	case *pb.CreateKeyRequest:
		return "key.create", ofKey
	case *pb.RevokeKeyRequest:
		return "key.revoke", ofKey
	case *pb.CreateReplayRequest, *pb.ResumeReplayRequest:
		// A check takes the same request, and starts nothing.
		if replay == nil {
			return "", ""
		} else if n := len(replay.GetRequest().GetParentRunIds()); n > 0 {
			return "replay.start", fmt.Sprintf("replay %s of %d runs", replay.GetId(), n)
		}
		return "replay.start", fmt.Sprintf("replay %s of run %s", replay.GetId(), replay.GetRunId())
	case *pb.BlameRunRequest:
		if !r.GetCheckOnly() {
			return "replay.blame", fmt.Sprintf("replay %s of run %s", replay.GetId(), r.GetRunId())
		}
	case *pb.CancelReplayRequest:
		return "replay.cancel", "replay " + r.GetId()
	case *pb.JudgeRunRequest:
		return "judge", "run " + r.GetRunId()
	case *pb.RegradeRunsRequest:
		if page, _ := reply.(*pb.Regrading); r.GetFilter().GetPageToken() == "" {
			return "policy.regrade", fmt.Sprintf("%d runs, with the policy %s", page.GetTotalSize(), cmp.Or(page.GetPolicyVersion(), "none"))
		}
	case *pb.DeleteDatasetRequest:
		return "delete.dataset", r.GetName()
	case *pb.DeleteRunsRequest:
		if deletion, _ := reply.(*pb.Deletion); !r.GetDryRun() {
			return deletionEntry(r, deletion)
		}
	}
	return "", ""
}

func deletionEntry(r *pb.DeleteRunsRequest, deletion *pb.Deletion) (action, detail string) {
	if detail = fmt.Sprintf("runs: %d", deletion.GetRunCount()); r.GetDatasetCopies() {
		detail += fmt.Sprintf(", tasks: %d", deletion.GetTaskCount())
	}
	switch {
	case r.GetWholeProject():
		return "delete.project", detail
	case r.GetUserId() != "":
		return "delete.user", detail
	case r.GetConversationId() != "":
		return "delete.conversation", detail
	}
	return "delete.run", r.GetRunId() + ", " + detail
}

// guarded is guard for a route that is no method. It records the attempt, since a download can be cut short.
// A route about the whole server names [access.AllProjects], and any other reads the parameter project.
func (s *Server) guarded(project string, scope access.Scope, action string, next http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		allowed, err := s.gate.Authorize(r.Context(), cmp.Or(project, query.Get("project")), scope)
		if err != nil {
			serveStream(w, func(io.Writer) error { return err })
			return
		}
		if project == "" {
			query.Set("project", allowed)
			r.URL.RawQuery = query.Encode()
		}
		// A search is left out, as it may name an end user.
		s.gate.Record(r.Context(), allowed, action, strings.Join(strings.Fields(query.Get("format")+" "+r.PathValue("id")+" "+strings.Join(query["run"], " ")), " "))
		w.Header().Set("Cache-Control", "no-store")
		next(w, r)
	})
}
