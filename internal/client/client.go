// Package client has the commands that talk to a running server, and the one that grades files without one.
package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

const (
	protobufType = "application/x-protobuf"
	// defaultPatience bounds the retries of one request, and replyTimeout the wait for one reply.
	defaultPatience = time.Minute
	replyTimeout    = 2 * time.Minute
)

// errIncomplete ends a command that did its work but for some records, which it has reported.
var errIncomplete = errors.New("some records were left out")

// finish gives a command's result its exit status. An interrupted command did not succeed.
func finish(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, errIncomplete):
		os.Exit(1)
	case err != nil && ctx.Err() != nil:
		return errors.New("interrupted")
	}
	return err
}

type serverFlags struct {
	Server  string `default:"http://127.0.0.1:7420" placeholder:"URL" help:"The dashboard's address (default: ${default})."`
	Project string `placeholder:"NAME" help:"The project, if not the default one."`

	patience time.Duration
}

// server is a connection to Backstep's HTTP address.
type server struct {
	url      *url.URL
	client   *http.Client
	patience time.Duration
	// reached is set by the first reply. Until then, a failure to connect is not retried.
	reached atomic.Bool
}

func (f serverFlags) connect() (*server, error) {
	address := strings.TrimSpace(f.Server)
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("--server is %q; give the dashboard's address, such as http://127.0.0.1:7420", f.Server)
	}
	return &server{url: parsed, patience: cmp.Or(f.patience, defaultPatience), client: &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, ResponseHeaderTimeout: replyTimeout, MaxIdleConnsPerHost: maxRequests},
		// A redirect would turn a POST into a GET, whose success says nothing.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// refusal is an error that Backstep replied with.
type refusal struct {
	httpStatus int
	status     *statuspb.Status
}

func (r *refusal) Error() string { return r.status.GetMessage() }

// call is a request under /api/v1, with the media type that its reply must have.
type call struct {
	method, path, replyType string
	query                   url.Values
	header                  http.Header
	body                    []byte
}

// do returns the body of a successful reply. It retries while the server is busy or restarting.
func (s *server) do(ctx context.Context, c call) (io.ReadCloser, error) {
	address := s.url.JoinPath("api/v1", c.path)
	address.RawQuery = c.query.Encode()
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = s.patience/100, s.patience/10
	body, err := backoff.Retry(ctx, func() (io.ReadCloser, error) { return s.try(ctx, address.String(), c) },
		backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(s.patience))
	failure, failed := errors.AsType[*backoff.RetryError](err)
	switch {
	case !failed:
		return body, err
	case errors.Is(err, backoff.ErrMaxElapsedTime):
		return nil, fmt.Errorf("gave up after trying for %s: %w", s.patience, failure.LastErr)
	}
	return nil, failure.LastErr
}

func (s *server) try(ctx context.Context, address string, c call) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, c.method, address, bytes.NewReader(c.body))
	if err != nil {
		return nil, backoff.Permanent(err)
	}
	if c.header != nil {
		request.Header = c.header
	}
	response, err := s.client.Do(request)
	if err != nil {
		err = fmt.Errorf("no Backstep answers at %s (%w); start one with `backstep serve`, or give its address with --server",
			s.url.Redacted(), cmp.Or(errors.Unwrap(err), err))
		if !s.reached.Load() {
			return nil, backoff.Permanent(err)
		}
		return nil, err
	}
	s.reached.Store(true)
	if response.StatusCode == http.StatusOK && response.Header.Get("Content-Type") == c.replyType {
		return response.Body, nil
	}
	defer response.Body.Close()
	switch err = s.failure(response); response.StatusCode {
	case http.StatusServiceUnavailable, http.StatusBadGateway, http.StatusGatewayTimeout, http.StatusTooManyRequests:
		return nil, err
	}
	return nil, backoff.Permanent(err)
}

func (s *server) failure(response *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	unmarshal, status := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal, &statuspb.Status{}
	if response.Header.Get("Content-Type") == protobufType {
		unmarshal = proto.Unmarshal
	}
	if unmarshal(body, status) == nil && status.GetCode() != 0 {
		return &refusal{response.StatusCode, status}
	}
	return fmt.Errorf("%s answered %s, and not as Backstep's API does; --server takes the dashboard's address", s.url.Redacted(), response.Status)
}

// newProgress returns a bar that shows only on a terminal. A total that is not positive is unknown.
func newProgress(out io.Writer, description string, total int64, options ...progressbar.Option) *progressbar.ProgressBar {
	if total <= 0 {
		total = -1
	}
	if !isTerminal(out) {
		out = io.Discard
	}
	// A spinner with an interval is drawn by a goroutine of its own, which races with the bar's user.
	return progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(out), progressbar.OptionSetDescription(description), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())...)
}

func isTerminal(out io.Writer) bool {
	file, isFile := out.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
