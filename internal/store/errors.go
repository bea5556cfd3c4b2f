package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
)

// The kinds of failure, for errors.Is.
var (
	ErrNotFound = errors.New("not found")
	// ErrUnavailable means that the same call may succeed later.
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrDiskFull, ErrOutOfMemory and ErrTooSlow are each an ErrUnavailable whose cause is known.
	ErrDiskFull    = fmt.Errorf("%w: its disk is full", ErrUnavailable)
	ErrOutOfMemory = fmt.Errorf("%w: it is at its limit on memory", ErrUnavailable)
	ErrTooSlow     = fmt.Errorf("%w: it did not answer in time", ErrUnavailable)
	// ErrTooLarge means that a trace is past the limits of what is read.
	ErrTooLarge = errors.New("the trace is too large")
	// ErrDamaged means that a part of what was stored is missing or cannot be decoded.
	ErrDamaged = errors.New("stored data is damaged")
	// ErrBadPageToken means that a page token did not come from [Store.Runs].
	ErrBadPageToken = errors.New("the page token is not valid")
)

const (
	codeUnknownTable    = 60
	codeUnknownDatabase = 81
)

// exceptionKinds sorts ClickHouse's error codes. Those not listed are faults of set-up or of code.
var exceptionKinds = map[int32]error{
	3:   ErrUnavailable, // UNEXPECTED_END_OF_FILE
	32:  ErrUnavailable, // ATTEMPT_TO_READ_AFTER_EOF
	159: ErrTooSlow,     // TIMEOUT_EXCEEDED
	173: ErrOutOfMemory, // CANNOT_ALLOCATE_MEMORY
	198: ErrUnavailable, // DNS_ERROR
	202: ErrUnavailable, // TOO_MANY_SIMULTANEOUS_QUERIES
	209: ErrUnavailable, // SOCKET_TIMEOUT
	210: ErrUnavailable, // NETWORK_ERROR
	225: ErrUnavailable, // NO_ZOOKEEPER
	236: ErrUnavailable, // ABORTED
	241: ErrOutOfMemory, // MEMORY_LIMIT_EXCEEDED
	242: ErrUnavailable, // TABLE_IS_READ_ONLY
	243: ErrDiskFull,    // NOT_ENOUGH_SPACE
	252: ErrUnavailable, // TOO_MANY_PARTS
	279: ErrUnavailable, // ALL_CONNECTION_TRIES_FAILED
	285: ErrUnavailable, // TOO_FEW_LIVE_REPLICAS
	319: ErrUnavailable, // UNKNOWN_STATUS_OF_INSERT
	394: ErrUnavailable, // QUERY_WAS_CANCELLED
	439: ErrUnavailable, // CANNOT_SCHEDULE_TASK
	519: ErrUnavailable, // NO_REMOTE_SHARD_AVAILABLE
	999: ErrUnavailable, // KEEPER_EXCEPTION

	40:  ErrDamaged, // CHECKSUM_DOESNT_MATCH
	246: ErrDamaged, // CORRUPTED_DATA
	271: ErrDamaged, // CANNOT_DECOMPRESS
	432: ErrDamaged, // UNKNOWN_CODEC
}

// driverError stands in for an error of the driver, whose text and chain may hold secrets.
type driverError struct {
	message string
	kind    error
	code    int32
}

func (e *driverError) Error() string { return e.message }
func (e *driverError) Unwrap() error { return e.kind }

// unfitRow is the error of a row that the driver could not encode, which no retry will cure.
type unfitRow struct{ error }

func exceptionCode(err error) int32 {
	if failure, ok := errors.AsType[*driverError](err); ok {
		return failure.code
	}
	return 0
}

// failure gives err its kind, and a text that is safe to log. It returns nil for nil.
func (s *Store) failure(ctx context.Context, operation string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return fmt.Errorf("%s: %w", operation, ctx.Err())
	}
	failure := &driverError{kind: ErrUnavailable}
	cause := err.Error()
	if exception, ok := errors.AsType[*clickhouse.Exception](err); ok {
		failure.code, failure.kind = exception.Code, exceptionKinds[exception.Code]
	} else if transport, ok := errors.AsType[*url.Error](err); ok {
		cause = transport.Err.Error() // without the URL, which holds the query and its values
	}
	deadline, limited := ctx.Deadline()
	switch {
	case errors.Is(err, syscall.ENOSPC):
		failure.kind = ErrDiskFull
	case errors.As(err, new(unfitRow)):
		failure.kind = nil
	// The connection's own deadline may be noticed before the context's.
	case failure.code == 0 && limited && !time.Now().Before(deadline):
		failure.kind = ErrTooSlow
	}
	if password := s.options.Auth.Password; password != "" {
		cause = strings.NewReplacer(password, "***", url.QueryEscape(password), "***").Replace(cause)
	}
	if s.node != nil {
		operation += " on " + s.node.address
	}
	if failure.kind != nil {
		operation += ": " + failure.kind.Error()
	}
	failure.message = operation + ": " + cause
	return failure
}
