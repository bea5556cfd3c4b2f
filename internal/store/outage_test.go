package store

import (
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"sync/atomic"
	"testing"
	"time"
)

// relay stands between a store and ClickHouse, and can fail as a network does.
type relay struct{ cut, frozen atomic.Bool }

// start returns the DSN that leads through the relay.
func (r *relay) start(t *testing.T, dsn string) string {
	u, err := url.Parse(dsn)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	target := u.Host
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			go r.forward(client, server)
			go r.forward(server, client)
		}
	}()
	u.Host = listener.Addr().String()
	return u.String()
}

func (r *relay) forward(from io.Reader, to io.WriteCloser) {
	buffer := make([]byte, 32<<10)
	for n, err := from.Read(buffer); err == nil && !r.cut.Load(); n, err = from.Read(buffer) {
		if !r.frozen.Load() {
			_, _ = to.Write(buffer[:n])
		}
	}
	_ = to.Close()
}

func TestTheStoreRecoversFromAnOutage(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		var network relay
		s := open(t, network.start(t, newDSN(t)))
		s.send(t, spans(1, 1))
		for i, fault := range []*atomic.Bool{&network.cut, &network.frozen} {
			fault.Store(true)
			for name, call := range map[string]func(context.Context) error{
				"commit": func(ctx context.Context) error { return s.Commit(ctx, NewSpanBatch(DefaultProject, spans(1, i+2))) },
				"read":   func(ctx context.Context) error { _, err := s.Trace(ctx, DefaultProject, traceID(1)); return err },
			} {
				ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
				if err := call(ctx); !errors.Is(err, ErrUnavailable) {
					t.Errorf("%s during fault %d: got %v", name, i, err)
				}
				cancel()
			}
			fault.Store(false)
			s.send(t, spans(1, i+2))
			if got := s.readFirst(t).SpanCount; got != i+2 {
				t.Errorf("after fault %d: got %d spans", i, got)
			}
		}
	})
}
