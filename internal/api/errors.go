package api

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/store"
)

// storeError gives a failure of the store its status code.
func (l *loader) storeError(err error) error {
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(err).Err()
	case errors.Is(err, store.ErrBadPageToken):
		return status.Error(codes.InvalidArgument, "page_token is not one that this list returned")
	case errors.Is(err, store.ErrTooLarge):
		return status.Error(codes.FailedPrecondition, err.Error())
	case errors.Is(err, store.ErrDamaged):
		return status.Error(codes.DataLoss, err.Error())
	}
	l.Logger.Error("the store failed", "error", err)
	switch {
	case errors.Is(err, store.ErrDiskFull):
		return status.Error(codes.Unavailable, "the disk that holds the data is full; nothing can be saved until it has room")
	case errors.Is(err, store.ErrOutOfMemory):
		return status.Error(codes.Unavailable, "ClickHouse reached its limit on memory; try again in a moment, or ask for a shorter range of time")
	case errors.Is(err, store.ErrTooSlow) && l.QueryTime > 0:
		return status.Errorf(codes.Unavailable, "ClickHouse did not answer in time, and a query may take %s; "+
			"try again, ask for a shorter range of time, or raise limits.query_time in the config", l.QueryTime)
	case errors.Is(err, store.ErrUnavailable):
		return status.Error(codes.Unavailable, "ClickHouse is not answering; try again in a moment")
	}
	return status.Error(codes.Internal, "ClickHouse refused the query; the server's log has the cause")
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func notFound(format string, args ...any) error {
	return status.Errorf(codes.NotFound, format, args...)
}
