package app

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/attribute"

	"github.com/backstep-dev/backstep/internal/api"
	"github.com/backstep-dev/backstep/internal/observe"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

// spending counts the calls that this process makes to model providers.
type spending struct {
	price               replay.Pricer
	calls, tokens, cost *prometheus.CounterVec
}

func (p *process) newSpending() *spending {
	metrics := promauto.With(p.metrics)
	return &spending{
		price: p.prices.Apply,
		calls: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "backstep_model_calls_total", Help: "Calls to model providers, for a replay or the judge.",
		}, []string{"purpose", "result"}),
		tokens: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "backstep_model_tokens_total", Help: "Their tokens, in and out, estimated where a reply does not say.",
		}, []string{"purpose"}),
		cost: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "backstep_model_cost_usd_total", Help: "Their cost, for the models whose price is known.",
		}, []string{"purpose"}),
	}
}

// meter makes the series at once, so that a rule on their increase sees the first call.
func (s *spending) meter(purpose string, find providerOfModel) providerOfModel {
	counting := meteredProvider{
		price: s.price, purpose: purpose, answered: s.calls.WithLabelValues(purpose, "answered"), failed: s.calls.WithLabelValues(purpose, "failed"),
		tokens: s.tokens.WithLabelValues(purpose), cost: s.cost.WithLabelValues(purpose),
	}
	return func(model string) (name string, _ api.Provider) {
		one := counting
		if name, one.Provider = find(model); one.Provider == nil {
			return "", nil
		}
		return name, one
	}
}

type meteredProvider struct {
	api.Provider
	price                          replay.Pricer
	purpose                        string
	answered, failed, tokens, cost prometheus.Counter
}

func (m meteredProvider) Complete(ctx context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error) {
	_, end := observe.Start(ctx, "call a provider", attribute.String("backstep.purpose", m.purpose))
	reply, err := m.Provider.Complete(ctx, call)
	if end(err); err != nil {
		m.failed.Inc()
		return nil, err
	}
	spent := replay.Estimate(m.price, *reply)
	m.answered.Inc()
	m.tokens.Add(float64(max(spent.Input+spent.Output, 0)))
	m.cost.Add(max(spent.CostUSD, 0))
	return reply, nil
}

// watchDisks keeps the last figures of a server that does not answer.
func (p *process) watchDisks(ctx context.Context) {
	metrics := promauto.With(p.metrics)
	free := metrics.NewGaugeVec(prometheus.GaugeOpts{Name: "backstep_disk_free_bytes", Help: "Free space on a ClickHouse server's default disk."}, []string{"server"})
	size := metrics.NewGaugeVec(prometheus.GaugeOpts{Name: "backstep_disk_size_bytes", Help: "The size of that disk."}, []string{"server"})
	stored := metrics.NewGaugeVec(prometheus.GaugeOpts{Name: "backstep_disk_stored_bytes", Help: "What Backstep's tables take there, without the parts that merges have replaced."}, []string{"server"})
	for {
		disks, _ := p.store.Disks(ctx) // /readyz tells of an outage.
		for _, disk := range disks {
			free.WithLabelValues(disk.Server).Set(float64(disk.Free))
			size.WithLabelValues(disk.Server).Set(float64(disk.Size))
			stored.WithLabelValues(disk.Server).Set(float64(disk.Stored))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(30 * time.Second):
		}
	}
}
