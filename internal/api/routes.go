package api

import (
	"context"
	_ "embed"
	"errors"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/backstep-dev/backstep/internal/access"
	gateway "github.com/backstep-dev/backstep/internal/api/internal/gateway"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

//go:embed openapi.swagger.json
var openAPI []byte

// Handler serves everything under /api/v1 but OTLP.
func (s *Server) Handler(ctx context.Context) (http.Handler, error) {
	methods, err := s.methodHandler(ctx)
	routes := http.NewServeMux()
	routes.Handle("/", methods)
	routes.Handle("GET /api/v1/runs/{id}/export", s.guarded("", access.Read, "export.runs", s.serveExport))
	routes.Handle("GET /api/v1/export", s.guarded("", access.Read, "export.runs", s.serveExport))
	routes.Handle("GET /api/v1/tool-calls", s.guarded("", access.Read, "export.tool_calls", s.serveToolCalls))
	routes.Handle("GET /api/v1/backup", s.coordinated(s.guarded(access.AllProjects, access.Admin, "backup", s.serveBackup)))
	routes.Handle("POST /api/v1/restore", s.coordinated(s.guarded(access.AllProjects, access.Admin, "restore", s.serveRestore)))
	routes.Handle("POST /api/internal/{service}/{method}", s.forwardedCalls())
	// A fork's token is its own key, since an agent sends only what its model's client does.
	routes.Handle("/api/v1/forks/{token}", s.coordinated(http.HandlerFunc(s.serveFork)))
	routes.Handle("/api/v1/forks/{token}/", s.coordinated(http.HandlerFunc(s.serveFork)))
	routes.HandleFunc("GET /api/v1/openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(openAPI)
	})
	return routes, err
}

// methodHandler serves the services as REST.
func (s *Server) methodHandler(ctx context.Context) (http.Handler, error) {
	conn := s.Local()
	routes := runtime.NewServeMux(runtime.WithMarshalerOption(runtime.MIMEWildcard, &restJSON{runtime.JSONPb{
		MarshalOptions: protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true},
	}}))
	err := errors.Join(
		gateway.RegisterRunServiceHandlerClient(ctx, routes, pb.NewRunServiceClient(conn)),
		gateway.RegisterGradeServiceHandlerClient(ctx, routes, pb.NewGradeServiceClient(conn)),
		gateway.RegisterReplayServiceHandlerClient(ctx, routes, pb.NewReplayServiceClient(conn)),
		gateway.RegisterRunnerServiceHandlerClient(ctx, routes, pb.NewRunnerServiceClient(conn)),
		gateway.RegisterPolicyServiceHandlerClient(ctx, routes, pb.NewPolicyServiceClient(conn)),
		gateway.RegisterDatasetServiceHandlerClient(ctx, routes, pb.NewDatasetServiceClient(conn)),
		gateway.RegisterExperimentServiceHandlerClient(ctx, routes, pb.NewExperimentServiceClient(conn)),
		gateway.RegisterReviewServiceHandlerClient(ctx, routes, pb.NewReviewServiceClient(conn)),
		gateway.RegisterInsightServiceHandlerClient(ctx, routes, pb.NewInsightServiceClient(conn)),
		gateway.RegisterDataServiceHandlerClient(ctx, routes, pb.NewDataServiceClient(conn)),
		gateway.RegisterAccessServiceHandlerClient(ctx, routes, pb.NewAccessServiceClient(conn)),
	)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		// A stranger's body is not read.
		_, err := s.gate.Identify(r.Context())
		if err == nil && r.ContentLength > maxRequestBytes {
			err = &runtime.HTTPStatusError{HTTPStatus: http.StatusRequestEntityTooLarge, Err: status.Error(codes.ResourceExhausted, errBodyTooLarge.Error())}
		}
		if err != nil {
			_, marshaler := runtime.MarshalerForRequest(routes, r)
			runtime.HTTPError(r.Context(), routes, marshaler, w, r, err)
			return
		}
		// curl sends JSON as a form unless told otherwise, and the gateway would then read the body as one.
		r.Header.Del("Content-Type")
		r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes)
		routes.ServeHTTP(w, r)
	}), err
}
