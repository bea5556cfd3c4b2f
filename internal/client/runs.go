package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/backstep-dev/backstep/internal/dataset"
	"github.com/backstep-dev/backstep/internal/search"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// searchArguments are a search as a shell hands it over.
type searchArguments struct {
	Search []string `arg:"" optional:"" help:"Terms such as verdict:fail tool:refund 'cost>0.1' since:24h ORD-10517. Put -- before one that starts with -."`
}

// severalTerms tells a search from a phrase.
var severalTerms = regexp.MustCompile(`\s-?@?[\w.]+[:<>=]|\b(?:OR|NOT) |^\w+: `)

// query puts back the quotes that a shell took from one of several terms. A lone argument is the whole search.
func (a searchArguments) query() string {
	terms := make([]string, len(a.Search))
	for i, term := range a.Search {
		if terms[i] = term; len(terms) > 1 && strings.Contains(term, " ") && !strings.Contains(term, `"`) && !severalTerms.MatchString(term) {
			value := strings.IndexByte(term[:strings.IndexByte(term, ' ')], ':') + 1
			terms[i] = term[:value] + search.Quote(term[value:])
		}
	}
	return strings.Join(terms, " ")
}

// Runs is the command that searches runs.
type Runs struct {
	Search searchArguments `embed:""`
	Limit  int             `default:"20" placeholder:"N" help:"The most runs to list, or 0 for all (default: ${default})."`
	IDs    bool            `name:"ids" xor:"format" help:"Print only the ids, for another command to read."`
	JSON   bool            `name:"json" xor:"format" help:"Print the API's reply."`
	Server serverFlags     `embed:""`
}

// Run succeeds whether or not any run is found.
func (c *Runs) Run(ctx context.Context) error {
	server, err := c.Server.connect()
	if err != nil {
		return err
	}
	if c.Limit < 0 {
		return errors.New("--limit is negative")
	}
	list, err := server.search(ctx, c.Server.Project, c.Search.query(), "", c.Limit)
	switch {
	case err != nil:
		return finish(ctx, err)
	case c.JSON:
		return writeMessage(os.Stdout, list)
	case c.IDs:
		for _, run := range list.GetRuns() {
			_, failure := fmt.Println(run.GetId())
			err = cmp.Or(err, failure)
		}
	default:
		err = writeRuns(os.Stdout, list.GetRuns())
	}
	if list.GetNextPageToken() != "" {
		fmt.Fprintf(os.Stderr, "These are the newest %d of %d. --limit 0 lists all.\n", len(list.GetRuns()), list.GetTotalSize())
	} else if list.GetTotalSize() == 0 {
		fmt.Fprintf(os.Stderr, "No run of the project %q matches.\n", list.GetProject())
	}
	return err
}

// search joins pages of runs up to a limit, or all of them for 0.
func (s *server) search(ctx context.Context, project, query, token string, limit int) (*pb.ListRunsResponse, error) {
	const mostInPage = 1000
	for all := (&pb.ListRunsResponse{Project: project, NextPageToken: token}); ; {
		size, page := mostInPage, &pb.ListRunsResponse{}
		if limit > 0 {
			size = min(size, limit-len(all.GetRuns()))
		}
		values := url.Values{"project": {all.GetProject()}, "query": {query}, "page_size": {strconv.Itoa(size)}, "page_token": {all.GetNextPageToken()}}
		if err := s.decode(ctx, call{method: http.MethodGet, path: "runs", query: values}, page); err != nil {
			return nil, err
		}
		page.Runs = append(all.GetRuns(), page.GetRuns()...)
		if all = page; all.GetNextPageToken() == "" || limit > 0 && len(all.GetRuns()) >= limit {
			return all, nil
		}
	}
}

func localTime(t *timestamppb.Timestamp) string {
	if t == nil {
		return "unknown"
	}
	return t.AsTime().Local().Format("2006-01-02 15:04")
}

func verdictWord(run *pb.Run) string {
	if run.GetRunning() {
		return "running"
	}
	return enumWord(run.GetVerdict())
}

func writeRuns(out io.Writer, runs []*pb.Run) error {
	if len(runs) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RUN\tSTARTED\tVERDICT\tAGENT\tSTEPS\tCOST\tFINDING\tINPUT")
	for _, run := range runs {
		cost := "-"
		if run.CostUsd != nil {
			cost = dollars(run.GetCostUsd())
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\n", run.GetId(), localTime(run.GetStartTime()), verdictWord(run), plainLine(run.GetAgent(), 30),
			run.GetStepCount(), cost, cmp.Or(plainLine(run.GetFirstFault().GetCode(), 40), "-"), plainLine(run.GetInput(), 60))
	}
	return table.Flush()
}

// ToolCalls is the command that writes the tool calls of the runs that a search finds.
type ToolCalls struct {
	Search searchArguments `embed:""`
	Output string          `short:"o" default:"-" placeholder:"FILE" help:"Write to this file instead of standard output."`
	Format string          `enum:",jsonl,csv" default:"" placeholder:"FORMAT" help:"jsonl or csv (default: by the file's name, or else jsonl)."`
	Server serverFlags     `embed:""`
}

// Run leaves no file unless it is whole.
func (c *ToolCalls) Run(ctx context.Context) error {
	server, err := c.Server.connectForGrading()
	if err != nil {
		return err
	}
	format, replyType := "jsonl", "application/jsonl"
	if cmp.Or(dataset.Format(c.Format), dataset.FormatOf(strings.TrimSuffix(c.Output, ".gz"))) == dataset.CSV {
		format, replyType = "csv", "text/csv; charset=utf-8"
	}
	reply, err := server.do(ctx, call{method: http.MethodGet, path: "tool-calls", replyType: replyType, query: url.Values{"project": {c.Server.Project}, "query": {c.Search.query()}, "format": {format}}})
	if err != nil {
		return finish(ctx, err)
	}
	defer reply.Close()
	return finish(ctx, writeWhole(c.Output, os.Stdout, func(out io.Writer) error {
		_, err := io.Copy(out, reply)
		return err
	}))
}
