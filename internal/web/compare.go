package web

import (
	"context"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	// A comparison shows comparedRows rows at once, or fewer once they fill a pane. It reads rowsPerCall.
	comparedRows     = 50
	rowsPerCall      = 10_000
	maxSharedRows    = 30
	maxComparedValue = 600
	maxComparedParts = 8
	maxOwnFindings   = 6
	// fromDivergence stands for the row of the first divergence.
	fromDivergence = -1
)

// comparisonView is two runs, with some of the rows in which CompareRuns aligns them.
type comparisonView struct {
	left, right *runView
	*pb.Comparison
	// rows are those shown, from the index from on. nextDifference is the first after them that is not the same, or nil.
	from           int
	rows           []*pb.ComparisonRow
	nextDifference *pb.ComparisonRow
}

func (s *server) loadComparison(ctx context.Context, left *runView, rightID string, from int) (*comparisonView, error) {
	right, err := s.loadRun(ctx, left.project, rightID)
	if err != nil {
		return nil, err
	}
	v := &comparisonView{left: left, right: right, from: from}
	for token, size := "", 0; ; token = v.GetNextPageToken() {
		v.Comparison, err = s.runs.CompareRuns(ctx, &pb.CompareRunsRequest{
			Id: left.run.GetId(), OtherId: right.run.GetId(), Project: left.project, PageSize: rowsPerCall, PageToken: token,
		})
		if err != nil {
			return nil, err
		}
		if v.from == fromDivergence {
			v.from = v.shared()
		}
		for _, row := range v.GetRows() {
			switch index := int(row.GetIndex()); {
			case index < v.from:
			case index < v.from+comparedRows && size < paneBudget:
				v.rows, size = append(v.rows, row), size+proto.Size(row)
			case row.GetStatus() != pb.RowStatus_ROW_STATUS_SAME:
				v.nextDifference = row
				return v, nil
			}
		}
		if v.GetNextPageToken() == "" || v.from >= v.total() {
			return v, nil
		}
	}
}

func (v *comparisonView) total() int {
	c := v.GetCounts()
	return int(c.GetSame() + c.GetChanged() + c.GetMoved() + c.GetAdded() + c.GetRemoved())
}

// shared counts the rows before the first divergence.
func (v *comparisonView) shared() int {
	if v.GetFirstDivergence() == nil {
		return v.total()
	}
	return int(v.GetFirstDivergence().GetIndex())
}

// rowsLink shows the comparison from a row on.
func (v *comparisonView) rowsLink(index int) string {
	return v.left.link("/compare", "run", v.left.run.GetId(), "run", v.right.run.GetId(), "row", strconv.Itoa(index+1))
}

func (v *comparisonView) headline() string {
	row := v.GetFirstDivergence()
	if row == nil {
		return "The runs took the same steps"
	}
	return "The runs diverge at step " + number(row.GetIndex()+1)
}

// countWords says how many rows differ, and how.
func (v *comparisonView) countWords() string {
	c := v.GetCounts()
	return countedWords(
		fact{"changed", unlessZero(c.GetChanged())}, fact{"moved", unlessZero(c.GetMoved())},
		fact{"added", unlessZero(c.GetAdded())}, fact{"removed", unlessZero(c.GetRemoved())},
	)
}

// comparedFacts are one side's figures. Those of a fork count its recorded calls, and say what it spent besides.
func comparedFacts(run *pb.ComparedRun) []fact {
	usage := run.GetLikeForLike()
	if usage == nil {
		usage = &pb.RunUsage{}
	}
	facts := []fact{
		{"Steps", number(run.GetStepCount())},
		{"Model calls", number(run.GetModelCalls())},
		{"Tool calls", number(run.GetToolCalls())},
		{"Tokens", orUnknown(totalTokens(&pb.Run{InputTokens: usage.InputTokens, OutputTokens: usage.OutputTokens}))},
		{"Cost", orUnknown(dollars(usage.CostUsd))},
	}
	if spent := run.GetSpent(); run.GetFork() != nil && spent != nil {
		return append(facts, fact{"Of which live", dollars(spent.CostUsd)})
	}
	return append(facts, fact{"Duration", protoDuration(run.GetDuration())})
}

func gradeWords(verdict pb.Verdict, score *float64) string {
	if score == nil || *score == 0 || *score == 1 {
		return verdictWords(verdict)
	}
	return verdictWords(verdict) + ", " + decimal(*score)
}

func rowSlug(row *pb.ComparisonRow) string { return slug(row.GetStatus(), "ROW_STATUS_") }

// indexOfCompared finds a step in a run, which may have grown since it was compared.
func (v *runView) indexOfCompared(step *pb.ComparedStep) int {
	if step == nil {
		return -1
	}
	return v.indexOf(step.GetId())
}

func (v *runView) briefSource(step *pb.Step) *source {
	src := v.source(v.run.GetId(), "step", step.GetId())
	src.limit = maxComparedValue
	return src
}

var runInAddress = regexp.MustCompile(`/runs/([^/?#]+)`)

func (s *server) showComparison(c echo.Context) error {
	ctx := c.Request().Context()
	ids := slices.Clone(c.QueryParams()["run"])
	if len(ids) == 0 || len(ids) > 2 {
		return status.Errorf(codes.InvalidArgument, "a comparison takes two runs, not %d; tick them in the list of runs", len(ids))
	}
	for i, id := range ids {
		if found := runInAddress.FindStringSubmatch(id); found != nil {
			id = found[1]
		}
		ids[i] = strings.TrimSpace(id)
	}
	left, err := s.loadRun(ctx, c.QueryParam("project"), ids[0])
	if err != nil {
		return err
	}
	if len(ids) == 1 {
		return s.askForOther(c, left, http.StatusOK, "", "")
	}
	from := fromDivergence
	if c.QueryParam("row") != "" {
		n, err := numberParam(c, "row", 1, math.MaxInt32)
		if err != nil {
			return err
		}
		from = n - 1
	}
	v, err := s.loadComparison(ctx, left, ids[1], from)
	if code := status.Code(err); code == codes.NotFound || code == codes.InvalidArgument {
		f := s.explain(c, err)
		return s.askForOther(c, left, f.status, c.QueryParams()["run"][1], f.message)
	}
	if err != nil {
		return err
	}
	return render(c, http.StatusOK, comparePage(v))
}

// askForOther offers the newest runs of the same agent to compare with, and takes the id of any.
func (s *server) askForOther(c echo.Context, v *runView, code int, typed, problem string) error {
	newest, err := s.runs.ListRuns(c.Request().Context(), &pb.ListRunsRequest{Project: v.project, Agent: v.run.GetAgent(), PageSize: runsPerPage})
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(newest.GetRuns()), func(run *pb.Run) bool { return run.GetId() == v.run.GetId() })
	return render(c, code, otherRunPage(v, others, typed, problem))
}
