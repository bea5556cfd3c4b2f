package api

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	longestClaimWait = 25 * time.Second
	// A fork fails after silenceLimit without a report. Once it has halted, the runner has haltGrace to end the agent.
	silenceLimit, haltGrace = 30 * time.Second, 15 * time.Second
	maxWaitingRunners       = 1024
	maxFailureBytes         = 8 << 10
)

// runnerService hands forks to runners, and their agents' requests to the forks' sessions.
type runnerService struct {
	pb.UnimplementedRunnerServiceServer
	*loader
	// stopping is closed when the server begins to shut down.
	stopping <-chan struct{}

	mu sync.Mutex
	// offers wait for a runner, oldest first, and seekers for a fork.
	offers  []*offer
	seekers []*seeker
	claimed map[string]*offer
}

// offer is a fork that needs a runner.
type offer struct {
	project string
	claim   *pb.ClaimForkResponse
	// start begins the fork's session, once, and closes taken.
	start func() *replay.Session
	taken chan struct{}
	heard chan struct{}
	ended chan *pb.ReportForkRequest
}

// seeker is a runner that waits for a fork.
type seeker struct {
	projects, agents []string
	found            chan *offer
}

func (s *seeker) wants(project, agent string) bool {
	return slices.Contains(s.projects, project) && (len(s.agents) == 0 || slices.Contains(s.agents, agent))
}

// present reports whether a runner waits for the agent's forks, or is running one.
func (s *runnerService) present(project, agent string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.claimed {
		if o.project == project && o.claim.GetAgent() == agent {
			return true
		}
	}
	return slices.ContainsFunc(s.seekers, func(runner *seeker) bool { return runner.wants(project, agent) })
}

// pair gives waiting forks to waiting runners.
func (s *runnerService) pair() {
	s.offers = slices.DeleteFunc(s.offers, func(o *offer) bool {
		i := slices.IndexFunc(s.seekers, func(runner *seeker) bool { return runner.wants(o.project, o.claim.GetAgent()) })
		if i >= 0 {
			s.seekers[i].found <- o
			s.seekers, s.claimed[o.claim.GetToken()] = slices.Delete(s.seekers, i, i+1), o
		}
		return i >= 0
	})
}

func (s *runnerService) ClaimFork(ctx context.Context, request *pb.ClaimForkRequest) (*pb.ClaimForkResponse, error) {
	projects, err := s.projects(request.GetProject())
	if err != nil {
		return nil, err
	}
	runner := &seeker{projects: projects, agents: request.GetAgents(), found: make(chan *offer, 1)}
	s.mu.Lock()
	if len(s.seekers) >= maxWaitingRunners {
		s.mu.Unlock()
		return nil, status.Errorf(codes.ResourceExhausted, "%d runners are waiting, which is the limit", maxWaitingRunners)
	}
	s.seekers = append(s.seekers, runner)
	s.pair()
	s.mu.Unlock()

	var o *offer
	select {
	case o = <-runner.found:
	case <-time.After(min(request.GetWait().AsDuration(), longestClaimWait)):
	case <-ctx.Done():
	case <-s.stopping:
	}
	s.mu.Lock()
	s.seekers = slices.DeleteFunc(s.seekers, func(other *seeker) bool { return other == runner })
	s.mu.Unlock()
	if o == nil && len(runner.found) > 0 {
		o = <-runner.found
	}
	switch {
	case o != nil:
		claim := proto.CloneOf(o.claim)
		claim.Input = o.start().Input()
		return wire.Valid(claim), nil
	case isClosed(s.stopping):
		return nil, status.Error(codes.Unavailable, "the server is shutting down")
	}
	return &pb.ClaimForkResponse{}, nil
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func (s *runnerService) find(token string) *offer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.claimed[token]
}

const noSuchFork = "no fork is running under this token; it has ended, or the server was restarted"

func (s *runnerService) ReportFork(_ context.Context, request *pb.ReportForkRequest) (*pb.ReportForkResponse, error) {
	o := s.find(request.GetToken())
	if o == nil {
		return nil, notFound(noSuchFork)
	}
	select {
	case o.heard <- struct{}{}:
	default:
	}
	if request.GetEnded() {
		// A value that is cut is not found, and lastOf cuts.
		request = proto.CloneOf(request)
		request.Failure = s.Redactor.Text(o.project, request.GetFailure())
		select {
		case o.ended <- request:
		default:
		}
	}
	if cause := o.start().Cause(); cause != nil && !request.GetEnded() {
		return wire.Valid(&pb.ReportForkResponse{Stop: cause.Error()}), nil
	}
	return &pb.ReportForkResponse{}, nil
}

// serveFork serves the routes under a fork's own URL, whose token is the path value of that name.
func (s *Server) serveFork(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	token := r.PathValue("token")
	o := s.runners.find(token)
	if o == nil {
		modelapi.Chat.WriteError(w, http.StatusNotFound, "Backstep: "+noSuchFork)
		return
	}
	before, _, _ := strings.Cut(r.URL.Path, token)
	http.StripPrefix(before+token, o.start()).ServeHTTP(w, r)
}

// runProgram has a runner start the agent for one fork, and waits for its end.
func (j *job) runProgram(ctx context.Context, s *subject, plan *replay.Plan, world replay.World) (*trajectory.Run, error) {
	o := &offer{
		project: j.request.GetProject(), taken: make(chan struct{}), heard: make(chan struct{}, 1), ended: make(chan *pb.ReportForkRequest, 1),
		claim: &pb.ClaimForkResponse{Token: rand.Text(), ReplayId: j.id, ParentRunId: s.runID, StepId: s.stepID, Agent: s.agent},
	}
	o.start = sync.OnceValue(func() *replay.Session {
		defer close(o.taken)
		return plan.Session(ctx, world)
	})
	runners := j.service.runners
	runners.mu.Lock()
	runners.offers = append(runners.offers, o)
	runners.pair()
	runners.mu.Unlock()
	defer runners.withdraw(o)

	j.unclaimed.Add(1)
	select {
	case <-o.taken:
	case <-ctx.Done():
	}
	if j.unclaimed.Add(-1); !isClosed(o.taken) {
		return nil, context.Cause(ctx)
	}
	j.claimed.Add(1)
	defer j.claimed.Add(-1)
	session := o.start()
	return session.Finish(o.await(session, runners.stopping))
}

func (s *runnerService) withdraw(o *offer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offers = slices.DeleteFunc(s.offers, func(other *offer) bool { return other == o })
	delete(s.claimed, o.claim.GetToken())
}

// await returns how the agent's process failed, once it has ended or its runner is given up on.
func (o *offer) await(session *replay.Session, stopping <-chan struct{}) (failure string) {
	halted := session.Halted()
	var grace <-chan time.Time
	for {
		select {
		case report := <-o.ended:
			if report.GetInterrupted() {
				session.Halt(errors.New("the runner was stopped, or could not start the agent: " + lastOf(report.GetFailure())))
			}
			return lastOf(report.GetFailure())
		case <-o.heard:
		case <-halted:
			halted, grace = nil, time.After(haltGrace)
		case <-grace:
			return ""
		case <-stopping:
			session.Halt(errShutdown)
			return ""
		case <-time.After(silenceLimit):
			session.Halt(fmt.Errorf("the runner has not reported for %s", silenceLimit))
			return ""
		}
	}
}

// lastOf keeps the start of a failure, which says how the process ended, and the end of its output.
func lastOf(failure string) string {
	if len(failure) <= maxFailureBytes {
		return failure
	}
	return failure[:maxFailureBytes/8] + "\n…\n" + failure[len(failure)-maxFailureBytes*7/8:]
}
