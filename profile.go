package paddock

import (
	"path"
	"slices"
	"strings"

	"paddock/backend"
	"paddock/spec"
)

// profile rates a spec on a local backend by AISI's sandboxing protocol. The
// tooling level is T0, since a box runs whatever it is sent.
func profile(s *spec.Spec, plan backend.Plan) string {
	switch {
	case len(hostAccess(s)) > 0:
		return "T0.H0.N0" // what can change the host can also get out through it
	case plan.Online():
		return "T0.H1.N0"
	}
	return "T0.H1.N2"
}

// hostAccess lists the settings that undo a box's isolation from the host.
func hostAccess(s *spec.Spec) (found []spec.Problem) {
	for _, b := range s.Boxes {
		sec := &b.Security
		opensHost := slices.ContainsFunc(b.Mounts, func(m spec.Mount) bool {
			// A socket works through a read-only mount too.
			sockets := strings.HasSuffix(m.Source, ".sock") || slices.Contains([]string{"/", "/run", "/var", "/var/run"}, path.Clean(m.Source))
			return m.Kind == spec.MountBind && (!m.ReadOnly || sockets)
		})
		for key, opens := range map[string]bool{
			"privileged": sec.Privileged, "pid": sec.PID == "host", "ipc": sec.IPC == "host",
			"network_mode": b.NetworkMode == "host", "volumes": opensHost,
		} {
			if opens {
				found = append(found, s.Origin.Problem(b.Key(key), "with this the box can reach the host and other samples (H0); remove it to isolate the box"))
			}
		}
	}
	return found
}

// exposures is what the user should know that a spec leaves open.
func exposures(s *spec.Spec, plan backend.Plan) []spec.Problem {
	found := hostAccess(s)
	for _, b := range s.Boxes {
		if plan.Online() && s.Online(&b) {
			return append(found, s.Origin.Problem(b.Key("networks"),
				`the agent can reach the internet (N0); to close it, set "network_mode: none" on the service, or "internal: true" on its networks`))
		}
	}
	return found
}
