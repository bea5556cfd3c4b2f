package api

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/internal/sheet"
	"github.com/backstep-dev/backstep/internal/store"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

// toolCallPage is how many runs' calls are in memory at once.
const toolCallPage = 200

var toolCallColumns = []string{
	"time", "user_id", "agent", "tool", "arguments", "approval", "approved_by", "outcome", "result", "error",
	"end_time", "origin", "service", "release", "environment", "conversation_id", "run_id", "step_id",
}

// toolCallRow holds the columns that are known.
type toolCallRow map[string]string

// serveToolCalls serves every tool call of the runs that a search selects, as JSON Lines or CSV.
func (s *Server) serveToolCalls(w http.ResponseWriter, r *http.Request) {
	serveStream(w, func(out io.Writer) error {
		format := cmp.Or(r.URL.Query().Get("format"), "jsonl")
		if format != "jsonl" && format != "csv" {
			return invalid("format is %.60q; use jsonl or csv", format)
		}
		query, err := s.runs.query(r.Context(), &pb.ListRunsRequest{Project: r.URL.Query().Get("project"), Query: r.URL.Query().Get("query"), PageSize: toolCallPage})
		if err != nil {
			return err
		}
		if format == "csv" {
			w.Header().Set("Content-Type", "text/csv; charset=utf-8")
		}
		w.Header().Set("Content-Disposition", `attachment; filename="tool-calls.`+format+`"`)
		for write := toolCallWriter(out, format); ; {
			page, err := s.runs.Store.Runs(r.Context(), query)
			if err != nil {
				return s.runs.storeError(err)
			}
			rows := map[string][]toolCallRow{}
			skipped, err := s.runs.eachTrace(r.Context(), page.Runs, func(listed *store.Summary, t *store.Trace) {
				rows[listed.ID.String()] = toolCallRows(s.runs.Assemble(&t.Trace, listed.Finished, nil), query.Search)
			})
			if err != nil {
				return err
			}
			// An audit must show where it is incomplete.
			for _, run := range skipped {
				rows[run.GetRunId()] = []toolCallRow{{"run_id": run.GetRunId(), "outcome": "run_unreadable", "error": run.GetReason()}}
			}
			var ordered []toolCallRow
			for _, run := range page.Runs {
				ordered = append(ordered, rows[run.ID.String()]...)
			}
			if err := write(ordered); err != nil || page.NextPageToken == "" {
				return err
			}
			query.PageToken = page.NextPageToken
		}
	})
}

func toolCallWriter(out io.Writer, format string) func([]toolCallRow) error {
	var table *sheet.Writer
	return func(rows []toolCallRow) (err error) {
		if format == "csv" && table == nil {
			table = new(sheet.Writer)
			*table, err = sheet.NewWriter(out, toolCallColumns...)
		}
		for _, row := range rows {
			var cells []string
			for _, column := range toolCallColumns {
				if value, known := row[column]; table != nil {
					cells = append(cells, strings.ToValidUTF8(value, "\uFFFD"))
				} else if known {
					cells = append(cells, canon.Marshal(column)+":"+canon.Marshal(value))
				}
			}
			if table != nil {
				err = cmp.Or(err, table.Write(cells...))
			} else if err == nil {
				_, err = fmt.Fprintf(out, "{%s}\n", strings.Join(cells, ","))
			}
		}
		if table != nil {
			err = cmp.Or(err, table.Flush())
		}
		return err
	}
}

func toolCallRows(run *trajectory.Run, query search.Query) (rows []toolCallRow) {
	approvals := replay.Approvals(run)
	for _, step := range run.Steps {
		call := step.ToolCall
		if call == nil || !query.WantsTool(call.Name) {
			continue
		}
		row := toolCallRow{"tool": call.Name, "outcome": string(call.Outcome), "approval": "none", "run_id": run.ID, "step_id": step.ID}
		optional := toolCallRow{
			"time": auditTime(step.Start), "end_time": auditTime(step.End), "user_id": run.UserID, "agent": cmp.Or(strings.Join(step.AgentPath, "/"), run.Agent),
			"error": step.Error, "origin": string(step.Origin), "service": run.Service, "release": run.Release, "environment": run.Environment, "conversation_id": run.ConversationID,
		}
		if approval := approvals[step]; approval != nil {
			if row["approval"], optional["approved_by"] = "unanswered", approval.Approval.By; approval.Approval.Granted != nil {
				row["approval"] = map[bool]string{true: "granted", false: "denied"}[*approval.Approval.Granted]
			}
		}
		for column, value := range optional {
			if value != "" {
				row[column] = value
			}
		}
		for column, value := range map[string]*string{"arguments": call.Arguments, "result": call.Result} {
			if value != nil {
				row[column] = *value
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func auditTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}
