package e2e

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/store/embedded"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

var (
	fullFaults = flag.Bool("faults.full", false, "run the fault suite at its full length")
	faultSeed  = flag.Uint64("faults.seed", 1, "the seed of the faults' order and moments, and of the load")
)

// byForm picks a value by whether the suite runs in its short form or in full.
func byForm[T any](short, full T) T {
	if *fullFaults {
		return full
	}
	return short
}

func seeded(stream int) *rand.Rand { return rand.New(rand.NewPCG(*faultSeed, uint64(stream))) }

func pauseUpTo(random *rand.Rand, longest time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(longest))))
}

// exportRefusal is an error reply to an export.
type exportRefusal struct {
	// retryable is set for 503 or UNAVAILABLE with a delay, which every exporter retries.
	retryable bool
	message   string
}

func (r exportRefusal) Error() string { return r.message }

func (t *trace) protobuf() []byte {
	body, _ := new(ptrace.ProtoMarshaler).MarshalTraces(t.Traces) // It fails for no input.
	return body
}

// exportOverHTTP returns nil for an acknowledgement, an exportRefusal, or the connection's error.
func (s *server) exportOverHTTP(ctx context.Context, project string, body []byte, headers ...string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.OTLP+"/v1/traces", bytes.NewReader(body))
	if err != nil {
		return err
	}
	for pair := range slices.Chunk(append(headers, "Content-Type", "application/x-protobuf", "Backstep-Project", project), 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return exportOutcome(response)
}

func exportOutcome(response *http.Response) error {
	reply, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode == http.StatusOK && len(reply) == 0:
		return nil
	case response.StatusCode == http.StatusOK:
		return exportRefusal{message: fmt.Sprintf("partial success: %q", reply)}
	}
	var failure statuspb.Status
	_ = proto.Unmarshal(reply, &failure) // A body that is no status leaves the message empty.
	delay, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	return exportRefusal{response.StatusCode == http.StatusServiceUnavailable && delay > 0, fmt.Sprint(response.StatusCode, " ", failure.GetMessage())}
}

// exportOverGRPC is like exportOverHTTP.
func (s *server) exportOverGRPC(ctx context.Context, project string, spans *trace, options ...grpc.CallOption) error {
	conn, err := grpc.NewClient(s.OTLPGRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx = metadata.AppendToOutgoingContext(ctx, "Backstep-Project", project)
	_, err = ptraceotlp.NewGRPCClient(conn).Export(ctx, ptraceotlp.NewExportRequestFromTraces(spans.Traces), options...)
	return grpcOutcome(err)
}

func grpcOutcome(err error) error {
	failure := status.Convert(err)
	hasDelay := slices.ContainsFunc(failure.Details(), func(detail any) bool {
		info, ok := detail.(*errdetails.RetryInfo)
		return ok && info.GetRetryDelay().AsDuration() > 0
	})
	// The client's own errors about the connection have no delay.
	if code := failure.Code(); code == codes.OK || code == codes.Canceled || code == codes.Unavailable && !hasDelay {
		return err
	}
	return exportRefusal{failure.Code() == codes.Unavailable, fmt.Sprint(failure.Code(), " ", failure.Message())}
}

// ledger sends runs to one project, and notes what the server acknowledged. Any refusal that an
// exporter would not retry fails the test.
type ledger struct {
	t       *testing.T
	project string
	// resultWords is the length of each run's tool result.
	resultWords int
	// pause is the longest that a sender waits before a request.
	pause  time.Duration
	target atomic.Pointer[server]
	// other, if set, takes turns with target, and dashboard answers in its place.
	other, dashboard atomic.Pointer[server]
	runs             atomic.Int64

	mu sync.Mutex
	// acknowledged has the spans that each run is owed, by the run's number.
	acknowledged map[int]int
	refusals     map[string]int
	broken       int
}

func newLedger(t *testing.T, s *server, project string) *ledger {
	l := &ledger{t: t, project: project, resultWords: 100, pause: 60 * time.Millisecond, acknowledged: map[int]int{}, refusals: map[string]int{}}
	l.target.Store(s)
	return l
}

// result is a text that only this run has, and long enough to be stored apart from its spans.
func (l *ledger) result(number int) string {
	random, text := seeded(-number), make([]byte, 0, 7*l.resultWords)
	for range l.resultWords {
		for range 6 {
			text = append(text, byte('a'+random.IntN(26)))
		}
		text = append(text, ' ')
	}
	return string(text)
}

// steps returns a new run's number, and its three spans below the root.
func (l *ledger) steps() (int, *trace) {
	number := int(l.runs.Add(1))
	return number, newTrace(number).addLookup(l.result(number), "It is on the way.")
}

// note records the outcome of a request after which a run has so many spans, and reports whether it succeeded.
func (l *ledger) note(number, spans int, outcome error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	refusal, refused := errors.AsType[exportRefusal](outcome)
	switch {
	case outcome == nil:
		l.acknowledged[number] = spans
	case !refused:
		l.broken++
	case !refusal.retryable:
		l.t.Errorf("an exporter would drop its batch on %v", refusal)
	default:
		l.refusals[refusal.message]++
	}
	return outcome == nil
}

// load sends runs over both transports until stop is called, which waits for the last replies. Some
// runs have their steps sent twice, some never get a root, and some are given up after a failure.
func (l *ledger) load(senders int) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	for sender := range senders {
		random := seeded(sender + 1)
		deliver := func(number, spans int, request *trace) bool {
			for !stopped.Load() {
				pauseUpTo(random, l.pause)
				var outcome error
				s := l.target.Load()
				if other := l.other.Load(); other != nil && random.IntN(2) == 0 {
					s = other
				}
				if sender%2 == 0 {
					outcome = s.exportOverHTTP(l.t.Context(), l.project, request.protobuf())
				} else {
					outcome = s.exportOverGRPC(l.t.Context(), l.project, request)
				}
				if done := l.note(number, spans, outcome); done || random.IntN(4) == 0 {
					return done
				}
			}
			return false
		}
		running.Go(func() {
			for !stopped.Load() {
				number, steps := l.steps()
				if deliver(number, 3, steps) && (random.IntN(4) > 0 || deliver(number, 3, steps)) && random.IntN(5) > 0 {
					deliver(number, 4, newTrace(number).addRoot())
				}
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		running.Wait()
	}
	l.t.Cleanup(stop)
	return stop
}

func (l *ledger) size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acknowledged)
}

// refused counts the refusals whose message has the words.
func (l *ledger) refused(words string) (count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for message, times := range l.refusals {
		if strings.Contains(message, words) {
			count += times
		}
	}
	return count
}

// awaitRuns waits until so many more runs are acknowledged.
func (l *ledger) awaitRuns(more int) {
	l.t.Helper()
	target := l.size() + more
	eventually(l.t, "runs are acknowledged", func() bool { return l.size() >= target })
}

func (l *ledger) awaitRefusal(words string) {
	l.t.Helper()
	before := l.refused(words)
	eventually(l.t, "an export is refused with "+strconv.Quote(words), func() bool { return l.refused(words) > before })
}

// wantGraded waits until every acknowledged run is listed as finished, and checks that nothing in it
// was counted twice. The load must have stopped.
func (l *ledger) wantGraded() {
	l.t.Helper()
	var listed map[string]*pb.Run
	eventually(l.t, "every acknowledged run is graded", func() bool {
		listed = map[string]*pb.Run{}
		for _, run := range cmp.Or(l.dashboard.Load(), l.target.Load()).runs(l.t, "project="+l.project) {
			if listed[run.GetId()] != nil {
				l.t.Errorf("run %s is listed twice", run.GetId())
			}
			listed[run.GetId()] = run
		}
		for number, spans := range l.acknowledged {
			if run := listed[newTrace(number).id.String()]; run.GetRunning() || int(run.GetSpanCount()) < spans {
				return false
			}
		}
		return true
	})
	for number := range l.acknowledged {
		// A root that was not acknowledged may have been stored.
		if run := listed[newTrace(number).id.String()]; run.GetSpanCount() > 4 || run.GetModelCalls() != 2 || run.GetInputTokens() != 30 || run.GetVerdict() != pb.Verdict_VERDICT_PASS {
			l.t.Fatalf("the run is %v", run)
		}
	}
	l.t.Logf("%s: %d runs acknowledged and graded; %d requests refused, %d broken off", l.project, len(l.acknowledged), l.refused(""), l.broken)
}

// wantStored reads every acknowledged span back, since a summary would outlive the loss of its spans.
func (l *ledger) wantStored(dsn string) {
	l.t.Helper()
	stored, err := store.Open(l.t.Context(), store.Options{DSN: dsn})
	must(l.t, err)
	defer stored.Close()
	numbers := map[store.TraceKey]int{}
	for number := range l.acknowledged {
		numbers[store.TraceKey{Project: l.project, ID: newTrace(number).id}] = number
	}
	must(l.t, stored.Traces(l.t.Context(), slices.Collect(maps.Keys(numbers)), func(key store.TraceKey, got *store.Trace, err error) {
		number := numbers[key]
		copies, result := map[pcommon.SpanID]int{}, ""
		for _, span := range got.Spans {
			copies[span.SpanID()]++
			if value, ok := span.Attributes().Get("gen_ai.tool.call.result"); ok {
				result = value.Str()
			}
		}
		for n := 5 - l.acknowledged[number]; n <= 4; n++ {
			if err != nil || copies[spanID(n)] != 1 || result != l.result(number) {
				l.t.Fatalf("run %d has span %d %d times, and the result %.40q (%v)", number, n, copies[spanID(n)], result, err)
			}
		}
	}))
}

// auditFolder checks ledgers against a server, and then against its data with a fresh engine, which
// is when broken parts show.
func auditFolder(t *testing.T, s *server, data string, ledgers ...*ledger) {
	t.Helper()
	for _, l := range ledgers {
		l.wantGraded()
	}
	s.logMemory(t)
	s.stop(t)
	engine, err := embedded.Start(t.Context(), embedded.Options{Dir: filepath.Join(data, "clickhouse"), Library: os.Getenv("BACKSTEP_ENGINE"), Schema: store.LatestSchema()})
	must(t, err)
	defer engine.Close()
	for _, l := range ledgers {
		l.wantStored(engine.DSN())
	}
}
