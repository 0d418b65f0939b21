package paddock

import (
	"paddock/backend"
	"paddock/spec"
)

// profile rates a spec on a local backend by AISI's sandboxing protocol. The
// tooling level is T0, since a box runs whatever it is sent.
func profile(s *spec.Spec, plan backend.Plan) string {
	host, network := "H1", "N2"
	if plan.Online() {
		network = "N0"
	}
	for _, b := range s.Boxes {
		if sec := b.Security; sec.Privileged || sec.PID == "host" || sec.IPC == "host" || b.NetworkMode == "host" {
			host, network = "H0", "N0"
		}
		for _, m := range b.Mounts {
			if m.Kind == spec.MountBind && !m.ReadOnly {
				host = "H0"
			}
		}
	}
	return "T0." + host + "." + network
}
