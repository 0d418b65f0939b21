// Package metrics counts what a run does, for Prometheus.
package metrics

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"paddock/backend"
	"paddock/internal/audit"
)

// Metrics are one run's. No label takes its value from a box or an eval.
type Metrics struct {
	registry         *prometheus.Registry
	starts           *prometheus.HistogramVec
	commands         prometheus.Histogram
	denials          *prometheus.CounterVec
	refusals, faults prometheus.Counter
	gaps             prometheus.Counter
}

// Gauges return the current numbers of sandboxes. They are called at each scrape.
type Gauges struct{ Live, Warm, Queued func() int }

// New returns metrics at zero.
func New(g Gauges) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	in := promauto.With(prometheus.WrapRegistererWithPrefix("paddock_", registry))
	gauge := func(name, help string, read func() int) {
		in.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
	}
	gauge("sandboxes", "Sandboxes that have been handed over and not yet removed.", g.Live)
	gauge("warm_sandboxes", "Sandboxes that were started ahead of need.", g.Warm)
	gauge("queued_starts", "Starts that wait for this machine's memory or CPUs.", g.Queued)
	counter := func(name, help string) prometheus.Counter {
		return in.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	seconds := prometheus.ExponentialBuckets(0.001, 4, 11)
	m := &Metrics{
		registry: registry,
		starts: in.NewHistogramVec(prometheus.HistogramOpts{
			Name: "start_seconds", Help: "Time from a request until its sandbox was handed over.", Buckets: seconds,
		}, []string{"backend", "warm"}),
		commands: in.NewHistogram(prometheus.HistogramOpts{Name: "command_seconds", Help: "Time that commands took.", Buckets: seconds}),
		denials: in.NewCounterVec(prometheus.CounterOpts{
			Name: "denials_total", Help: "Refusals of a host, a command or a tool.",
		}, []string{"of"}),
		refusals: counter("failed_starts_total", "Requests for a sandbox that got none."),
		faults:   counter("faults_total", "Failures of Paddock or the infrastructure."),
		gaps:     counter("gaps_total", "Features that a box needed and its kernel lacks."),
	}
	for _, of := range []string{"network", "command", "tool"} {
		m.denials.WithLabelValues(of)
	}
	return m
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

// Started counts a sandbox that was handed over.
func (m *Metrics) Started(backend string, warm bool, seconds float64) {
	m.starts.WithLabelValues(backend, strconv.FormatBool(warm)).Observe(seconds)
}

// Count counts what a record is about, whether or not the audit log has room for it.
func (m *Metrics) Count(r *audit.Record) {
	switch {
	case r.Kind == audit.KindRefused:
		m.refusals.Inc()
	case r.Kind == audit.KindFault:
		m.faults.Inc()
	case r.Gap != nil:
		m.gaps.Inc()
	case r.Exit != nil:
		m.commands.Observe(r.Exit.Seconds)
	case r.Exec != nil && r.Error != "":
		m.denials.WithLabelValues("command").Inc()
	case r.Tool != nil && r.Tool.Verdict == "rejected":
		m.denials.WithLabelValues("tool").Inc()
	case r.Network != nil && r.Network.Verdict == backend.Denied:
		m.denials.WithLabelValues("network").Inc()
	}
}
