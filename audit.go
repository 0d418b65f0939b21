package paddock

import "paddock/internal/audit"

// record writes to the run's audit log, about this sandbox.
func (s *Sandbox) record(audit.Record) error { return nil } // TODO(audit)
