package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// drainTimeout is how long each server waits for its requests at shutdown.
const drainTimeout = 8 * time.Second

// listeners are nil where the process lacks the role.
type listeners struct{ http, grpc, otlpHTTP, otlpGRPC net.Listener }

func (p *process) listen(ctx context.Context) error {
	var failure error
	open := func(flag, address string) net.Listener {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			failure = errors.Join(failure, fmt.Errorf("%w; stop what listens there, or choose another address with --%s", err, flag))
			return nil
		}
		listener = impatientListener{listener, writePatience}
		p.onStop(func() { _ = listener.Close() })
		switch {
		case isLoopback(listener):
		case p.gate.Required() && p.tls == nil:
			p.logger.Warn("keys cross the network in the clear, unless a proxy adds TLS", "flag", flag, "address", listener.Addr())
		case p.gate.Required():
		case p.Access.Auth == "off":
			p.logger.Warn("authentication is off, so anyone who can reach this address can do anything", "flag", flag, "address", listener.Addr())
		default:
			failure = errors.Join(failure, fmt.Errorf("--%s is not on loopback, and there is no authentication; set BACKSTEP_ADMIN_KEY, or give --auth off to let anyone in", flag))
		}
		if p.tls != nil {
			return securedListener{listener}
		}
		return listener
	}
	p.listeners.http = open("http-addr", p.httpAddr)
	if p.dashboard != nil {
		p.listeners.grpc = open("grpc-addr", p.dashboard.GRPCAddr)
	}
	if p.ingest != nil {
		p.listeners.otlpHTTP = open("otlp-http-addr", p.ingest.OTLPHTTPAddr)
		p.listeners.otlpGRPC = open("otlp-grpc-addr", p.ingest.OTLPGRPCAddr)
	}
	return failure
}

func (p *process) serveHTTP(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler: p.protect(traced(handler)), TLSConfig: p.tls.Clone(), ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 2 * time.Minute, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(p.logger.Handler(), slog.LevelWarn),
	}
	go func() {
		serve := server.Serve
		if p.tls != nil {
			serve = func(listener net.Listener) error { return server.ServeTLS(listener, "", "") }
		}
		if err := serve(listener); !errors.Is(err, http.ErrServerClosed) {
			p.fail(err)
		}
	}()
	p.onStop(func() {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
	})
}

func (p *process) serveGRPC(listener net.Listener, server *grpc.Server) {
	go func() {
		if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			p.fail(err)
		}
	}()
	p.onStop(func() {
		defer time.AfterFunc(drainTimeout, server.Stop).Stop()
		server.GracefulStop()
	})
}

func (p *process) operationsRoutes() *http.ServeMux {
	routes := http.NewServeMux()
	routes.Handle("/metrics", promhttp.HandlerFor(p.metrics, promhttp.HandlerOpts{}))
	routes.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("/readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 3*time.Second)
		defer cancel()
		switch {
		case !p.ready.Load():
			http.Error(w, "starting or stopping", http.StatusServiceUnavailable)
		case p.store.Ping(ctx) != nil:
			http.Error(w, "ClickHouse is not answering", http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ok")
		}
	})
	return routes
}

func isLoopback(listener net.Listener) bool {
	address, ok := listener.Addr().(*net.TCPAddr)
	return ok && address.IP.IsLoopback()
}

// securedListener is one whose server speaks TLS.
type securedListener struct{ net.Listener }

func (p *process) grpcOptions() []grpc.ServerOption {
	if p.tls == nil {
		return nil
	}
	return []grpc.ServerOption{grpc.Creds(credentials.NewTLS(p.tls))}
}

// urlOf returns where a client on this machine finds a listener, and nothing for a nil one.
func urlOf(listener net.Listener) string {
	if listener == nil {
		return ""
	}
	scheme := "http://"
	if _, isSecured := listener.(securedListener); isSecured {
		scheme = "https://"
	}
	if address, ok := listener.Addr().(*net.TCPAddr); ok && address.IP.IsUnspecified() {
		return scheme + "127.0.0.1:" + strconv.Itoa(address.Port)
	}
	return scheme + listener.Addr().String()
}

func (p *process) announce(out io.Writer) {
	var b strings.Builder
	line := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&b, "  %-11s %s\n", name, value)
		}
	}
	b.WriteString("\nBackstep is ready.\n\n")
	if p.dashboard != nil {
		line("Dashboard", urlOf(p.listeners.http))
	} else {
		line("Health", urlOf(p.listeners.http))
	}
	_, grpcAddress, _ := strings.Cut(urlOf(p.listeners.grpc), "://")
	line("gRPC API", grpcAddress)
	line("OTLP/HTTP", urlOf(p.listeners.otlpHTTP))
	line("OTLP/gRPC", urlOf(p.listeners.otlpGRPC))
	if p.dsn == "" {
		line("Data", p.data)
	}
	if p.demo {
		b.WriteString("\nThe demo's runs come from a scripted model, and are kept apart from yours.\n")
	}
	if p.ingest != nil {
		fmt.Fprintf(&b, "\nTo send your agent's traces here:\n\n  export OTEL_EXPORTER_OTLP_ENDPOINT=%s\n  export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf\n", urlOf(p.listeners.otlpHTTP))
		if p.gate.Required() {
			b.WriteString("  export OTEL_EXPORTER_OTLP_HEADERS=x-api-key=KEY   # from: backstep key create NAME --scope ingest\n")
		}
	}
	fmt.Fprintln(out, b.String())
}
