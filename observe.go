package paddock

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"paddock/internal/audit"
	"paddock/internal/audit/metrics"
)

// Metrics serves the run's counters in Prometheus's format.
func (r *Run) Metrics() http.Handler { return r.metrics.Handler() }

func (r *Run) newMetrics() *metrics.Metrics {
	return metrics.New(metrics.Gauges{
		Live: func() int {
			r.mu.Lock()
			defer r.mu.Unlock()
			return len(r.sandboxes)
		},
		Warm: r.warm.Len, Queued: func() int { return int(r.gate.Queued()) },
	})
}

// logLevels has the kinds of record that an operator hears of. A box decides how
// many there are of the others, so only the audit log, which is bounded, has those.
var logLevels = map[audit.Kind]slog.Level{
	audit.KindFault: slog.LevelError, audit.KindRefused: slog.LevelWarn, audit.KindStopped: slog.LevelWarn, audit.KindClose: slog.LevelInfo,
	audit.KindGap: slog.LevelWarn,
}

func (r *Run) observe(record *audit.Record) {
	r.metrics.Count(record)
	if level, told := logLevels[record.Kind]; told {
		var attrs []slog.Attr
		for _, a := range []slog.Attr{slog.String("sandbox", record.Sandbox), slog.String("box", record.Box), slog.String("error", record.Error)} {
			if a.Value.String() != "" {
				attrs = append(attrs, a)
			}
		}
		if record.Gap != nil {
			attrs = append(attrs, slog.String("feature", record.Gap.Feature))
		}
		r.logger.LogAttrs(context.Background(), level, string(record.Kind), attrs...)
	}
}

func (r *Run) observeOpen(info Info, took time.Duration) {
	r.metrics.Started(info.Backend, info.Warm, took.Seconds())
	r.logger.Info(string(audit.KindOpen), "sandbox", info.ID, "backend", info.Backend, "profile", info.Profile,
		"warm", info.Warm, "seconds", took.Seconds(), "labels", info.Labels)
}
