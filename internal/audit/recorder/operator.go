package recorder

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"paddock/internal/audit"
)

// logLevels has the kinds of record that go to the operator's log. A box decides how
// many there are of the others, so only the audit log, which is bounded, has those.
var logLevels = map[audit.Kind]slog.Level{
	audit.KindFault:   slog.LevelError,
	audit.KindRefused: slog.LevelWarn,
	audit.KindStopped: slog.LevelWarn,
	audit.KindGap:     slog.LevelWarn,
	audit.KindClose:   slog.LevelInfo,
}

// Metrics serves the run's counters in Prometheus's format.
func (r *Run) Metrics() http.Handler { return r.options.Metrics.Handler() }

// observe passes a record to the metrics and to the operator's log.
func (r *Run) observe(record *audit.Record) {
	r.options.Metrics.Count(record)
	level, logged := logLevels[record.Kind]
	if !logged {
		return
	}
	var attrs []slog.Attr
	addIfSet := func(key, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(key, value))
		}
	}
	addIfSet("sandbox", record.Sandbox)
	addIfSet("box", record.Box)
	addIfSet("error", record.Error)
	if record.Gap != nil {
		attrs = append(attrs, slog.String("feature", record.Gap.Feature))
	}
	r.logger.LogAttrs(context.Background(), level, string(record.Kind), attrs...)
}

// A Handover describes a sandbox that was given to a request.
type Handover struct {
	Sandbox, Backend, Profile string
	Warm                      bool
	Labels                    map[string]string
	// Took is the time since the request.
	Took time.Duration
}

// HandedOver counts a start, and tells the operator of it.
func (r *Run) HandedOver(h Handover) {
	r.options.Metrics.Started(h.Backend, h.Warm, h.Took.Seconds())
	r.logger.Info(string(audit.KindOpen), "sandbox", h.Sandbox, "backend", h.Backend, "profile", h.Profile,
		"warm", h.Warm, "seconds", h.Took.Seconds(), "labels", h.Labels)
}

// Waiting tells the operator why the request with these labels has to wait.
func (r *Run) Waiting(reason string, labels map[string]string) {
	r.logger.Info("waiting", "reason", reason, "labels", labels)
}
