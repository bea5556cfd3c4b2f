package ingest

import (
	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"

	"github.com/backstep-dev/backstep/internal/otlp"
	"github.com/backstep-dev/backstep/internal/store"
)

// signal is one of the kinds of data that OTLP carries.
type signal struct {
	name, records, service string
	// encode is nil for a signal that is accepted and dropped.
	encode func(project string, body []byte, isJSON bool, redactor Redactor) (*store.Batch, otlp.Dropped, error)
	// partialSuccess returns the reply to a request of which some records were rejected.
	partialSuccess func(rejected int64, message string) response
}

type response interface {
	MarshalProto() ([]byte, error)
	MarshalJSON() ([]byte, error)
}

var traces = &signal{
	name: "traces", records: "spans", service: "opentelemetry.proto.collector.trace.v1.TraceService",
	encode: func(project string, body []byte, isJSON bool, redactor Redactor) (*store.Batch, otlp.Dropped, error) {
		decoded, dropped, err := otlp.Traces(body, isJSON)
		if err != nil {
			return nil, dropped, err
		}
		if len(body) > maxValueBytes {
			sieve{&dropped}.spans(decoded)
		}
		if redactor != nil {
			redactor.Traces(project, decoded)
		}
		return store.NewSpanBatch(project, decoded), dropped, nil
	},
	partialSuccess: func(rejected int64, message string) response {
		reply := ptraceotlp.NewExportResponse()
		reply.PartialSuccess().SetRejectedSpans(rejected)
		reply.PartialSuccess().SetErrorMessage(message)
		return reply
	},
}

var logs = &signal{
	name: "logs", records: "log records", service: "opentelemetry.proto.collector.logs.v1.LogsService",
	encode: func(project string, body []byte, isJSON bool, redactor Redactor) (*store.Batch, otlp.Dropped, error) {
		decoded, dropped, err := otlp.Logs(body, isJSON)
		if err != nil {
			return nil, dropped, err
		}
		if len(body) > maxValueBytes {
			sieve{&dropped}.logs(decoded)
		}
		if redactor != nil {
			redactor.Logs(project, decoded)
		}
		return store.NewLogBatch(project, decoded), dropped, nil
	},
	partialSuccess: func(rejected int64, message string) response {
		reply := plogotlp.NewExportResponse()
		reply.PartialSuccess().SetRejectedLogRecords(rejected)
		reply.PartialSuccess().SetErrorMessage(message)
		return reply
	},
}

// metrics are taken only so that an SDK with its default set-up logs no errors.
var metrics = &signal{name: "metrics", service: "opentelemetry.proto.collector.metrics.v1.MetricsService"}

// reply returns the body of a successful export's response.
func (s *signal) reply(rejected int64, message string, isJSON bool) []byte {
	// Full success is the empty message. pdata would write an empty partial_success instead.
	var body []byte
	switch {
	case rejected == 0 && isJSON:
		body = []byte("{}")
	case rejected == 0:
	case isJSON:
		body, _ = s.partialSuccess(rejected, message).MarshalJSON() // a number and a string always marshal
	default:
		body, _ = s.partialSuccess(rejected, message).MarshalProto()
	}
	return body
}
