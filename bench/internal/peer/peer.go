// Package peer is the OpenTelemetry Collector's OTLP receiver, feeding its ClickHouse exporter.
package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"

	"github.com/open-telemetry/opentelemetry-collector-contrib/exporter/clickhouseexporter"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	nometrics "go.opentelemetry.io/otel/metric/noop"
	notraces "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"

	"github.com/backstep-dev/backstep/internal/store/embedded"
)

// Batching is how the exporter groups spans. Zero Spans sends each request as it is.
type Batching struct {
	Spans, Consumers int
	// Compress is the codec on the way to ClickHouse.
	Compress string
}

func (b Batching) String() string {
	return fmt.Sprintf("%d,%d,%s", b.Spans, b.Consumers, b.Compress)
}

// Set reads what String writes.
func (b *Batching) Set(text string) error {
	_, err := fmt.Sscanf(text, "%d,%d,%s", &b.Spans, &b.Consumers, &b.Compress)
	return err
}

// Serve runs the pipeline on an engine in data, as Backstep sets that up, until ctx ends. It announces its
// address as Backstep does.
func Serve(ctx context.Context, data string, batching Batching, out io.Writer) error {
	engine, err := embedded.Start(ctx, embedded.Options{Dir: filepath.Join(data, "clickhouse")})
	if err != nil {
		return err
	}
	defer engine.Close()
	probe, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := probe.Addr().String()
	_ = probe.Close()

	// With wait_for_result, a request is acknowledged only once its insert has returned.
	queue := map[string]any{"wait_for_result": true, "block_on_overflow": true, "num_consumers": batching.Consumers}
	if batching.Spans > 0 {
		queue["batch"] = map[string]any{"min_size": batching.Spans, "flush_timeout": "200ms", "sizer": "items"}
	}
	exporters, receivers := clickhouseexporter.NewFactory(), otlpreceiver.NewFactory()
	exporting, receiving := exporters.CreateDefaultConfig(), receivers.CreateDefaultConfig()
	err = errors.Join(
		confmap.NewFromStringMap(map[string]any{
			"endpoint": engine.DSN(), "database": "otel", "async_insert": false, "compress": batching.Compress, "timeout": "2m", "sending_queue": queue,
		}).Unmarshal(exporting),
		confmap.NewFromStringMap(map[string]any{
			"protocols": map[string]any{"http": map[string]any{"endpoint": address, "write_timeout": "3m"}},
		}).Unmarshal(receiving))
	if err != nil {
		return err
	}
	logger, err := zap.NewProduction(zap.IncreaseLevel(zap.WarnLevel))
	if err != nil {
		return err
	}
	telemetry := component.TelemetrySettings{
		Logger: logger, TracerProvider: notraces.NewTracerProvider(), MeterProvider: nometrics.NewMeterProvider(), Resource: pcommon.NewResource(),
	}
	sink, err := exporters.CreateTraces(ctx, exporter.Settings{ID: component.NewID(exporters.Type()), TelemetrySettings: telemetry}, exporting)
	if err != nil {
		return err
	}
	source, err := receivers.CreateTraces(ctx, receiver.Settings{ID: component.NewID(receivers.Type()), TelemetrySettings: telemetry}, receiving, sink)
	if err != nil {
		return err
	}
	if err := errors.Join(sink.Start(ctx, host{}), source.Start(ctx, host{})); err != nil {
		return err
	}
	fmt.Fprintf(out, "The peer is ready.\n  OTLP/HTTP http://%s\n", address)
	<-ctx.Done()
	stopping := context.WithoutCancel(ctx)
	return errors.Join(source.Shutdown(stopping), sink.Shutdown(stopping))
}

type host struct{}

func (host) GetExtensions() map[component.ID]component.Component { return nil }
