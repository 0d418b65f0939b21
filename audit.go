package paddock

import (
	"net/http"

	"paddock/internal/audit"
	"paddock/internal/run/fault"
)

// An AuditHead says how far a run's audit log has come. Kept somewhere else, it
// shows later whether the log up to there was cut or rewritten.
type AuditHead struct {
	Path string `json:"path"`
	// Sequence and Head are the number and the hash of the latest record.
	Sequence uint64 `json:"sequence"`
	Head     string `json:"head"`
}

// Audit returns the head of the run's log, even after Close. It is zero until
// the run has started or refused a sandbox, as there is no log before that.
func (r *Run) Audit() AuditHead {
	path, sequence, head := r.recorder.Head()
	return AuditHead{Path: path, Sequence: sequence, Head: head}
}

// Metrics serves the run's counters in Prometheus's format.
func (r *Run) Metrics() http.Handler { return r.recorder.Metrics() }

// A ToolRecord is what an evaluation has seen of one of the model's tools.
type ToolRecord = audit.Tool

// RecordTool adds to the audit log. Paddock sees only commands, so at T1 and T2
// its caller must reject every tool that [Info] does not list, and say so here.
func (s *Sandbox) RecordTool(t ToolRecord) error {
	rejected := t.Verdict == "rejected" && t.Where == ""
	outside := t.Verdict == "outside" && (t.Where == "evaluation" || t.Where == "provider")
	if t.Name == "" || !rejected && !outside {
		return fault.Invalidf(`give a tool's name, and the verdict "rejected", or "outside" with "evaluation" or "provider" as where`)
	}
	return s.impl().Record(audit.Record{Kind: audit.KindTool, Tool: &t})
}
