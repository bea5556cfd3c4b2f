package store

import (
	"context"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// Records counts a trace's distinct spans and log records without reading them. Records are only
// ever added, so an equal count means an unchanged trace.
func (s *Store) Records(ctx context.Context, project string, id pcommon.TraceID) (int, error) {
	key := TraceKey{project, id}
	measured, err := s.measure(ctx, []TraceKey{key})
	return measured[key].Records, err
}
