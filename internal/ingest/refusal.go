package ingest

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

const retryAfter = time.Second

// unusable is the reason of a record that is left out of a request which is taken.
const unusable = "unusable"

// reason is why a request was refused, and how each transport says so. Whatever a retry can cure
// is 503 and UNAVAILABLE: some exporters drop their batch on 500 and on 429.
type reason struct {
	label      string
	httpStatus int
	code       codes.Code
}

var (
	malformed   = reason{"malformed", http.StatusBadRequest, codes.InvalidArgument}
	badProject  = reason{"bad_project", http.StatusBadRequest, codes.InvalidArgument}
	noKey       = reason{"unauthenticated", http.StatusUnauthorized, codes.Unauthenticated}
	forbidden   = reason{"forbidden", http.StatusForbidden, codes.PermissionDenied}
	notFound    = reason{"not_found", http.StatusNotFound, codes.NotFound}
	badMethod   = reason{"bad_method", http.StatusMethodNotAllowed, codes.Unimplemented}
	tooLarge    = reason{"too_large", http.StatusRequestEntityTooLarge, codes.ResourceExhausted}
	unsupported = reason{"unsupported", http.StatusUnsupportedMediaType, codes.InvalidArgument}
	busy        = reason{"busy", http.StatusServiceUnavailable, codes.Unavailable}
	overRate    = reason{"over_rate", http.StatusServiceUnavailable, codes.Unavailable}
	stalled     = reason{"stalled", http.StatusServiceUnavailable, codes.Unavailable}
	storeDown   = reason{"store_unavailable", http.StatusServiceUnavailable, codes.Unavailable}
	closing     = reason{"shutting_down", http.StatusServiceUnavailable, codes.Unavailable}
)

// refusal is an error that is fit to be shown to a client.
type refusal struct {
	reason
	message string
	// delay is how long to wait before a retry, if one can help.
	delay time.Duration
}

var (
	errBusy      = refuse(busy, "the server is busy with other requests; retry shortly")
	errBehind    = refuse(busy, "the store is behind with earlier writes; retry shortly")
	errStoreDown = refuse(storeDown, "the store cannot take writes now, and the server's log says why; retry shortly")
	errDiskFull  = refuse(storeDown, "the disk that holds the data is full; writes resume once it has room")
	errClosing   = refuse(closing, "the server is shutting down; retry shortly")
)

func refuse(why reason, format string, args ...any) *refusal {
	return &refusal{why, validText(fmt.Sprintf(format, args...)), retryAfter}
}

func (r *Receiver) errTooLarge() *refusal {
	return refuse(tooLarge, "the request is over the limit of %s after decompression; send smaller batches", formatBytes(r.options.MaxRequestBytes))
}

func (r *Receiver) errBrokeOff(cause error) *refusal {
	if errors.Is(cause, os.ErrDeadlineExceeded) {
		return refuse(stalled, "the request's body did not arrive within %s", r.options.ReadTimeout)
	}
	return refuse(stalled, "the request's body broke off: %v", cause)
}

func (r *refusal) retryable() bool { return r.code == codes.Unavailable }

func (r *refusal) status() *status.Status {
	plain := status.New(r.code, r.message)
	if r.retryable() {
		if detailed, err := plain.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(r.delay)}); err == nil {
			return detailed
		}
	}
	return plain
}

// validText makes a message that quotes a request short enough for a gRPC trailer, and valid for a protobuf string.
func validText(message string) string {
	return strings.ToValidUTF8(message[:min(len(message), 1000)], "\uFFFD")
}

func formatBytes(n int64) string {
	if n%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d bytes", n)
}
