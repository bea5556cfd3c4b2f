// Package api implements the services of proto/backstep/v1, over gRPC and REST.
package api

import (
	"context"
	"log/slog"
	"net/url"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/access"
	"github.com/backstep-dev/backstep/internal/alert"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/internal/store"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

// maxRequestBytes limits a request, over either transport.
const maxRequestBytes = 64 << 20

// Options wire the services to the rest of the server.
type Options struct {
	Store *store.Store
	Gate  *access.Gate
	// Policy and Assemble are the ones that the settler uses, so that pages and lists agree.
	Policy   *grading.Policy
	Assemble func(t *dialect.Trace, idle bool, policy *grading.Policy) *trajectory.Run
	// Price sets the costs of a run that was not assembled.
	Price       func(run *trajectory.Run)
	IdleTimeout time.Duration
	// Replay returns what the config lets a project's replays use.
	Replay func(project string) ReplayConfig
	// Judge is nil without one. It never reads the runs of DemoProject.
	Judge       *judge.Judge
	DemoProject string
	Alerts      *alert.Watcher
	// FallbackProject, if set, is read by requests that name no project and find nothing in the default one.
	FallbackProject string
	// PurgeDelay is how long after a deletion its bytes have left the disk.
	PurgeDelay time.Duration
	// OnRestore is called once a backup's rows are in, before the reply.
	OnRestore func(context.Context) error
	// MaxRunningReplays is for all projects together. Zero means 64.
	MaxRunningReplays int
	// QueryTime is the store's limit on a read, which errors quote.
	QueryTime time.Duration
	// Redactor takes out of forks, replays, references and labels what ingest takes out of spans. It may be nil.
	Redactor *redact.Redactor
	// Coordinator, if set, is the process to which this one leaves all that must happen in one place.
	Coordinator *url.URL
	// OnCommit is called after a fork is stored, and must not block.
	OnCommit func()
	Logger   *slog.Logger
}

// ReplayConfig is all that a replay may reach, and its defaults.
type ReplayConfig struct {
	// Provider returns the provider that serves a model, or nil.
	Provider func(model string) (name string, provider Provider)
	// Tools is nil if no tool may really run.
	Tools        replay.LiveTools
	ToolPolicies []replay.ToolPolicy
	// MaxCostUSD and MaxTokens cap a replay that states no cap. Zero means the built-in default.
	MaxCostUSD float64
	MaxTokens  int64
}

// Provider answers model calls through one API.
type Provider interface {
	replay.Model
	API() modelapi.API
}

// Server holds the services.
type Server struct {
	gate *access.Gate
	// coordinator is nil in the coordinator itself.
	coordinator *coordinator
	runs        *runService
	grades      *gradeService
	replays     *replayService
	runners     *runnerService
	policies    *policyService
	datasets    *datasetService
	experiments *experimentService
	reviews     *reviewService
	insights    *insightService
	data        *dataService
	sampler     sync.WaitGroup
}

// New returns the services. Replays that an earlier process left running are marked as failed, and
// new ones are cancelled when ctx ends.
func New(ctx context.Context, options Options) (*Server, error) {
	loader := newLoader(options)
	s := &Server{gate: options.Gate, runs: &runService{loader: loader}, grades: &gradeService{loader: loader}}
	jobs := newJobs(ctx)
	s.runners = &runnerService{loader: loader, stopping: jobs.working.Done(), claimed: map[string]*offer{}}
	s.replays = &replayService{loader: loader, jobs: jobs, runners: s.runners}
	s.policies = &policyService{runService: s.runs}
	s.datasets, s.experiments, s.reviews = &datasetService{loader: loader}, &experimentService{loader: loader}, &reviewService{loader: loader}
	s.insights = &insightService{loader: loader}
	s.data = &dataService{loader: loader, replays: s.replays, datasets: s.datasets, experiments: s.experiments}
	s.experiments.plans, _ = lru.New[[2]string, *plan](cachedPlans) // The size is positive.
	if options.Coordinator != nil {
		s.coordinator = newCoordinator(options)
		return s, nil
	}
	if options.Judge != nil {
		s.sampler.Go(func() { loader.sample(jobs.working) })
	}
	return s, s.replays.failAbandoned(ctx)
}

func (s *Server) register(to grpc.ServiceRegistrar) {
	pb.RegisterRunServiceServer(to, s.runs)
	pb.RegisterGradeServiceServer(to, s.grades)
	pb.RegisterReplayServiceServer(to, s.replays)
	pb.RegisterRunnerServiceServer(to, s.runners)
	pb.RegisterPolicyServiceServer(to, s.policies)
	pb.RegisterDatasetServiceServer(to, s.datasets)
	pb.RegisterExperimentServiceServer(to, s.experiments)
	pb.RegisterReviewServiceServer(to, s.reviews)
	pb.RegisterInsightServiceServer(to, s.insights)
	pb.RegisterDataServiceServer(to, s.data)
	pb.RegisterAccessServiceServer(to, &accessService{loader: s.runs.loader})
}

// Local returns a connection to every service, for calling in process. Its replies must not be changed.
func (s *Server) Local() grpc.ClientConnInterface { return s.local() }

func (s *Server) local() *localConn {
	conn := &localConn{guard: s.guard, methods: map[string]localMethod{}}
	s.register(conn)
	return conn
}

// GRPCServer returns a server with every service.
func (s *Server) GRPCServer(options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append(options, grpc.MaxRecvMsgSize(maxRequestBytes), grpc.UnaryInterceptor(s.guard))...)
	s.register(server)
	return server
}

// Close cancels the running replays and the judge, and waits until they have recorded that.
func (s *Server) Close() {
	s.replays.jobs.close()
	s.sampler.Wait()
}
