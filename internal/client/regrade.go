package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"google.golang.org/protobuf/proto"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// regradePage is small enough for steady progress, and for little to be lost by an interruption.
const regradePage = 100

const gradingTimeout = 30 * time.Minute

// runFilter selects runs as the list does.
type runFilter struct {
	Verdict string `enum:",pass,fail,not_enough_data,error" default:"" placeholder:"VERDICT" help:"Only runs listed with this verdict: pass, fail, not_enough_data or error."`
	Agent   string `placeholder:"NAME" help:"Only runs of this agent."`
	Search  string `placeholder:"SEARCH" help:"Only runs that this search finds, such as conversation:ID or since:7d."`
}

func (f runFilter) request(project string) *pb.ListRunsRequest {
	return &pb.ListRunsRequest{
		Project: project, Verdict: pb.Verdict(pb.Verdict_value["VERDICT_"+strings.ToUpper(f.Verdict)]),
		Agent: f.Agent, Query: f.Search,
	}
}

// Regrade is the command that grades stored runs again.
type Regrade struct {
	Filter runFilter   `embed:""`
	Forks  bool        `negatable:"" default:"true" help:"Include the runs that replays made (default: yes)."`
	Server serverFlags `embed:""`
}

// Run exits with 1 if some runs could not be read.
func (c *Regrade) Run(ctx context.Context) error {
	return finish(ctx, c.run(ctx, os.Stdout, os.Stderr))
}

func (c *Regrade) run(ctx context.Context, stdout, stderr io.Writer) error {
	filter := c.Filter.request(c.Server.Project)
	filter.IncludeForks = c.Forks
	r := &regrading{stdout: stdout, stderr: stderr}
	if err := r.run(ctx, c.Server, "Regrading", "runs:regrade", &pb.RegradeRunsRequest{Filter: filter}, 0); err != nil {
		if r.graded > 0 {
			fmt.Fprintf(stderr, "Stopped after %s, which keep their new grades. It is safe to start again.\n", count(r.graded, "run"))
		}
		return err
	}
	policy := "no policy"
	if r.policyVersion != "" {
		policy = "policy " + r.policyVersion
	}
	if err := r.conclude(fmt.Sprintf("Regraded %s under %s", count(r.graded, "run"), policy)); err != nil || r.skipped == 0 {
		return err
	}
	return errIncomplete
}

// regrading asks for page after page of runs to be graded again, and reports what changes.
type regrading struct {
	stdout, stderr io.Writer

	graded, failing, cleared, broken, otherwise, skipped int
	codes                                                map[string]*pb.CodeChange
	policyVersion                                        string
	writeErr                                             error
}

type pagedRequest interface {
	proto.Message
	GetFilter() *pb.ListRunsRequest
}

// run stops after the newest limit runs, unless that is zero.
func (r *regrading) run(ctx context.Context, flags serverFlags, activity, path string, request pagedRequest, limit int) error {
	server, err := flags.connectForGrading()
	if err != nil {
		return err
	}
	defer server.client.CloseIdleConnections()
	var progress *progressbar.ProgressBar
	for filter := request.GetFilter(); ; {
		if filter.PageSize = regradePage; limit > 0 {
			filter.PageSize = int32(min(regradePage, limit-r.graded-r.skipped)) //nolint:gosec // At most a page.
		}
		page := &pb.Regrading{}
		if err := server.exchange(ctx, path, request, page); err != nil {
			clearProgress(r.stderr)
			return err
		}
		if progress == nil {
			total := int(page.GetTotalSize())
			progress = newProgress(r.stderr, activity, int64(min(total, cmp.Or(limit, total))))
		}
		r.add(page)
		_ = progress.Set(r.graded + r.skipped)
		if page.GetNextPageToken() == "" || limit > 0 && r.graded+r.skipped >= limit || r.writeErr != nil {
			_ = progress.Finish()
			clearProgress(r.stderr)
			if r.graded+r.skipped == 0 {
				return fmt.Errorf("the project %q has no run that matches", page.GetProject())
			}
			return r.writeErr
		}
		filter.Project, filter.PageToken = page.GetProject(), page.GetNextPageToken()
	}
}

func (r *regrading) printf(format string, args ...any) {
	_, err := fmt.Fprintf(r.stdout, format, args...)
	r.writeErr = cmp.Or(r.writeErr, err)
}

func (r *regrading) add(page *pb.Regrading) {
	const nameLength, messageLength = 60, 400
	clearProgress(r.stderr)
	r.graded, r.skipped, r.policyVersion = r.graded+int(page.GetRunCount()), r.skipped+len(page.GetSkipped()), page.GetPolicyVersion()
	for _, skipped := range page.GetSkipped() {
		fmt.Fprintf(r.stderr, "run %s was left out: %s\n", printable(skipped.GetRunId()), plainLine(skipped.GetReason(), messageLength))
	}
	for _, change := range page.GetChanges() {
		r.printf("%-8s %s  %s  (%s -> %s)\n", r.classify(change), printable(change.GetRunId()), plainLine(change.GetAgent(), nameLength),
			enumWord(change.GetBefore()), enumWord(change.GetAfter()))
		if f := change.GetFinding(); f != nil {
			r.printf("         %s\n", plainLine(f.GetCode()+" at step "+f.GetStepId()+": "+f.GetMessage(), messageLength))
		}
		if change.GetError() != "" {
			r.printf("         %s\n", plainLine(change.GetError(), messageLength))
		}
	}
	for _, change := range page.GetCodes() {
		if r.codes == nil {
			r.codes = map[string]*pb.CodeChange{}
		}
		key := enumWord(change.GetSeverity()) + " " + plainLine(change.GetCode(), nameLength)
		r.codes[key] = &pb.CodeChange{Gained: r.codes[key].GetGained() + change.GetGained(), Lost: r.codes[key].GetLost() + change.GetLost()}
	}
}

func (r *regrading) classify(change *pb.VerdictChange) string {
	failed, fails := change.GetBefore() == pb.Verdict_VERDICT_FAIL, change.GetAfter() == pb.Verdict_VERDICT_FAIL
	switch {
	case fails && !failed:
		r.failing++
		return "FAILS"
	case change.GetError() != "" || change.GetAfter() == pb.Verdict_VERDICT_ERROR:
		r.broken++
		return "ERROR"
	case failed:
		r.cleared++
		return "CLEARED"
	}
	r.otherwise++
	return "CHANGED"
}

// enumWord turns VERDICT_NOT_ENOUGH_DATA into not_enough_data.
func enumWord(value fmt.Stringer) string {
	_, word, _ := strings.Cut(value.String(), "_")
	return strings.ToLower(word)
}

func (r *regrading) conclude(heading string) error {
	if r.failing+r.cleared+r.broken+r.otherwise > 0 {
		r.printf("\n")
	}
	r.printf("%s: %d newly failed, %d cleared", heading, r.failing, r.cleared)
	for _, other := range []struct {
		runs int
		what string
	}{{r.broken, "with a new grader error"}, {r.otherwise, "changed otherwise"}, {r.skipped, "left out"}} {
		if other.runs > 0 {
			r.printf(", %d %s", other.runs, other.what)
		}
	}
	r.printf(".\n")
	for _, key := range slices.Sorted(maps.Keys(r.codes)) {
		r.printf("  %s: new in %s, gone from %d\n", key, count(int(r.codes[key].GetGained()), "run"), r.codes[key].GetLost())
	}
	return r.writeErr
}

// connectForGrading waits longer for a reply, which comes only after many runs are read and graded.
func (f serverFlags) connectForGrading() (*server, error) {
	s, err := f.connect()
	if err != nil {
		return nil, err
	}
	if transport, ok := s.client.Transport.(*http.Transport); ok {
		transport.ResponseHeaderTimeout = gradingTimeout
	}
	return s, nil
}
