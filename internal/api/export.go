package api

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/backstep-dev/backstep/internal/exporter"
	"github.com/backstep-dev/backstep/internal/fixture"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// serveExport serves the run that the path value id names, or those of the parameter run, as JSON Lines or as a fixture. It is no method
// of a service, since a trace can be far larger than a message.
func (s *Server) serveExport(w http.ResponseWriter, r *http.Request) {
	ids, isFixture := r.URL.Query()["run"], r.URL.Query().Get("format") == "fixture"
	switch id := r.PathValue("id"); {
	case id != "":
		ids = []string{id}
	case isFixture:
		w.Header().Set("Content-Disposition", `attachment; filename="run.json"`)
	default:
		w.Header().Set("Content-Disposition", `attachment; filename="runs.jsonl"`)
	}
	serveStream(w, func(out io.Writer) error {
		if len(ids) == 0 || len(ids) > maxBatchItems {
			return invalid("there are %d runs to export; give the parameter run 1 to %d times", len(ids), maxBatchItems)
		}
		if ids = distinctIDs(ids); len(ids) > 1 && isFixture {
			return invalid("a fixture holds one run, and %d were given", len(ids))
		}
		// Once the first run has gone, no error can be the reply. So the others are tried before it.
		each := func(to io.Writer, some []string) error {
			for _, id := range some {
				if err := s.export(to, w.Header(), r, id); len(ids) > 1 && status.Code(err) == codes.FailedPrecondition {
					return status.Errorf(codes.FailedPrecondition, "run %s: %s", id, status.Convert(err).Message())
				} else if err != nil {
					return err
				}
			}
			return nil
		}
		if err := each(io.Discard, ids[1:]); err != nil {
			return err
		}
		return each(out, ids)
	})
}

// distinctIDs keeps the first of each id, in any case.
func distinctIDs(ids []string) (distinct []string) {
	for _, id := range ids {
		if id = strings.ToLower(id); !slices.Contains(distinct, id) {
			distinct = append(distinct, id)
		}
	}
	return distinct
}

// serveStream serves JSON Lines, unless write sets another type. An error with a status code is the
// reply if nothing has gone to out yet.
func serveStream(w http.ResponseWriter, write func(out io.Writer) error) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Type", "application/jsonl")
	out := &startedWriter{Writer: w}
	if err := write(out); err != nil {
		failure, hasCode := status.FromError(err)
		if !hasCode || out.started {
			// Some of the body has gone, so only a broken connection can say that it is not whole.
			panic(http.ErrAbortHandler)
		}
		body, _ := protojson.Marshal(failure.Proto())
		w.Header().Set("Content-Type", "application/json")
		w.Header().Del("Content-Disposition")
		w.WriteHeader(runtime.HTTPStatusFromCode(failure.Code()))
		_, _ = w.Write(body)
	}
}

type startedWriter struct {
	io.Writer
	started bool
}

func (w *startedWriter) Write(data []byte) (int, error) {
	w.started = true
	return w.Writer.Write(data)
}

func (s *Server) export(w io.Writer, header http.Header, r *http.Request, id string) error {
	format := r.URL.Query().Get("format")
	if format != "" && format != "otlp" && format != "transcript" && format != "fixture" {
		return invalid("format is %q; use otlp, transcript or fixture", text.Line(format, 60))
	}
	loaded, err := s.runs.load(r.Context(), r.URL.Query().Get("project"), id)
	if err != nil {
		return err
	}
	if format == "fixture" {
		header.Set("Content-Type", "application/json")
		return exportFixture(w, s.runs.asTraced(loaded))
	}
	if format != "transcript" {
		return exporter.OTLP(w, &loaded.trace.Trace)
	}
	line, err := exporter.Transcript(loaded.run)
	if err != nil {
		return status.Errorf(codes.FailedPrecondition, "%v", err)
	}
	_, err = io.WriteString(w, line)
	return err
}

func exportFixture(w io.Writer, run *trajectory.Run) error {
	if !run.Finished {
		return status.Errorf(codes.FailedPrecondition, "run %s is still running; a fixture holds a finished run", run.ID)
	}
	if len(run.Steps) == 0 {
		return noSteps(run)
	}
	data, err := (&fixture.Fixture{Run: run}).Marshal()
	if err != nil {
		return status.Errorf(codes.FailedPrecondition, "%v", err)
	}
	_, err = w.Write(data)
	return err
}
