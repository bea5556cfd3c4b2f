package wire

import (
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/dialect"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// Span returns a span without its attributes and events.
func Span(s dialect.TreeSpan) *pb.Span {
	return Valid(&pb.Span{
		Id: s.ID, ParentId: s.ParentID, Name: s.Name(), Depth: Count(s.Depth), Scope: s.Scope.Name(),
		StartTime: timestamp(s.StartTimestamp().AsTime()), EndTime: timestamp(s.EndTimestamp().AsTime()),
		Failed: s.Status().Code() == ptrace.StatusCodeError, StatusMessage: s.Status().Message(),
	})
}

// WholeSpan returns a span with all that it holds.
func WholeSpan(s dialect.TreeSpan) *pb.Span {
	span := Span(s)
	span.Attributes, span.Resource = attributes(s.Attributes()), attributes(s.Resource.Attributes())
	for _, e := range s.EventsAndLogs {
		span.Events = append(span.Events, &pb.Event{Name: e.Name, Time: timestamp(e.Time), Body: e.Body, Attributes: attributes(e.Attributes)})
	}
	return Valid(span)
}

func attributes(values pcommon.Map) []*pb.Attribute {
	converted := make([]*pb.Attribute, 0, values.Len())
	for key, value := range values.All() {
		converted = append(converted, &pb.Attribute{Key: key, Value: value.AsString()})
	}
	return converted
}
