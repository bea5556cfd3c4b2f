package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/backstep-dev/backstep/internal/importer"
)

// What is sent and not yet committed. Requests that overlap share a commit.
const (
	maxRequests   = 32
	inFlightBytes = 32 << 20
	batchBytes    = 4 << 20
)

// sender posts requests to the server's OTLP receiver, and counts what it commits.
type sender struct {
	server   *server
	header   http.Header
	tally    *tally
	requests *errgroup.Group
	inFlight *semaphore.Weighted

	batch     []part
	batchSize int
}

// part is a request with the record that it came from.
type part struct {
	*importer.Request
	from origin
}

// newSender's context ends once a request has failed for good.
func newSender(ctx context.Context, server *server, project string, tally *tally) (*sender, context.Context) {
	requests, ctx := errgroup.WithContext(ctx)
	return &sender{
		server: server, tally: tally, requests: requests, inFlight: semaphore.NewWeighted(inFlightBytes),
		header: http.Header{"Content-Type": {protobufType}, "Backstep-Project": {project}},
	}, ctx
}

// check sends an empty request, which tries the address and the project before anything is read.
func (s *sender) check(ctx context.Context) error {
	_, err := s.post(ctx, false, nil)
	return err
}

func (s *sender) add(ctx context.Context, from origin, request *importer.Request) {
	if request.Logs {
		s.start(ctx, []part{{request, from}}, len(request.Body))
		return
	}
	if s.batchSize+len(request.Body) > batchBytes {
		s.flush(ctx)
	}
	s.batch, s.batchSize = append(s.batch, part{request, from}), s.batchSize+len(request.Body)
}

func (s *sender) flush(ctx context.Context) {
	if len(s.batch) > 0 {
		s.start(ctx, s.batch, s.batchSize)
	}
	s.batch, s.batchSize = nil, 0
}

// close waits until everything is committed or refused.
func (s *sender) close(ctx context.Context) error {
	s.flush(ctx)
	stopped := context.Cause(ctx)
	if err := s.requests.Wait(); err != nil {
		return err
	}
	return stopped
}

func (s *sender) start(ctx context.Context, parts []part, size int) {
	weight := int64(min(max(size, inFlightBytes/maxRequests), inFlightBytes))
	if s.inFlight.Acquire(ctx, weight) != nil {
		return
	}
	s.requests.Go(func() error {
		defer s.inFlight.Release(weight)
		return s.send(ctx, parts)
	})
}

// send finds the records that the server rejects by halving their batch. What was committed
// the first time is not stored again.
func (s *sender) send(ctx context.Context, parts []part) error {
	body, records := parts[0].Body, parts[0].Records
	for _, p := range parts[1:] {
		body, records = append(body, p.Body...), records+p.Records
	}
	rejected, err := s.post(ctx, parts[0].Logs, body)
	if refused, ok := errors.AsType[*refusal](err); ok && (refused.httpStatus == http.StatusBadRequest || refused.httpStatus == http.StatusRequestEntityTooLarge) {
		rejected = rejection{records, refused.Error()}
	} else if err != nil {
		return err
	}
	if half := len(parts) / 2; rejected.records > 0 && half > 0 {
		if err := s.send(ctx, parts[:half]); err != nil {
			return err
		}
		return s.send(ctx, parts[half:])
	}
	if rejected.records > 0 {
		s.tally.reject(parts[0].from, errors.New(rejected.reason))
	}
	if rejected.records < records {
		s.tally.commit(parts, records-rejected.records)
	}
	return nil
}

// rejection tells of the records of a request that the server left out.
type rejection struct {
	records int
	reason  string
}

func (s *sender) post(ctx context.Context, logs bool, body []byte) (rejection, error) {
	path := "otlp/v1/traces"
	if logs {
		path = "otlp/v1/logs"
	}
	reply, err := s.server.do(ctx, call{method: http.MethodPost, path: path, replyType: protobufType, header: s.header.Clone(), body: body})
	if err != nil {
		return rejection{}, err
	}
	defer reply.Close()
	// The replies of both signals have the same fields.
	response := ptraceotlp.NewExportResponse()
	if body, err = io.ReadAll(io.LimitReader(reply, 64<<10)); err == nil {
		err = response.UnmarshalProto(body)
	}
	if err != nil {
		return rejection{}, fmt.Errorf("reading the server's reply: %w", err)
	}
	return rejection{int(response.PartialSuccess().RejectedSpans()), response.PartialSuccess().ErrorMessage()}, nil
}
