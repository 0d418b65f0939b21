package paddock

import (
	"os"
	"path"
	"slices"
	"strings"

	"paddock/internal/allow"
	"paddock/internal/exits"
	"paddock/internal/profile"
	"paddock/spec"
)

// rate rates a plan by AISI's sandboxing protocol. The tooling level is
// whatever is required, since that is what gets enforced.
func (p *plan) rate(online bool, rules map[string]allow.List) profile.Profile {
	tooling, host := p.required.T, p.traits.Host
	if len(hostAccess(p.exits.Spec)) > 0 {
		return profile.Profile{T: tooling} // what can change the host can also get out through it
	} else if online {
		return profile.Profile{T: tooling, H: host}
	}
	return profile.Profile{T: tooling, H: host, N: exits.Level(rules)}
}

// requiredProfile is the strictest of all that is asked for.
func requiredProfile(s *spec.Spec, asked string) (profile.Profile, error) {
	required, err := profile.Parse(s.Profile)
	if err != nil {
		return required, s.Origin.Refuse(s.Origin.Problem("x-paddock.profile", "%v", err))
	}
	if s.Tools != nil || s.Commands != nil {
		required.T = max(required.T, 1)
	}
	for source, text := range map[string]string{"the required profile": asked, "PADDOCK_PROFILE": os.Getenv("PADDOCK_PROFILE")} {
		p, err := profile.Parse(text)
		if err != nil {
			return required, invalid("%s: %v", source, err)
		}
		required = required.Max(p)
	}
	return required, nil
}

// shortfalls lists what keeps a spec below the required profile, whatever its rules are.
func shortfalls(s *spec.Spec, required profile.Profile, backend string, host int) (found []spec.Problem) {
	if required.H > host {
		found = append(found, s.Origin.Problem("x-paddock.profile", "%s is required, but the %s backend gives no more than H%d; require less, or use another", required, backend, host))
	}
	if required.H > 0 || required.N > 0 {
		for _, p := range hostAccess(s) {
			p.Message = required.String() + " is required, but " + p.Message
			found = append(found, p)
		}
	}
	return found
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

// exposures is what the user should know that a plan leaves open.
func exposures(p *plan, learning bool) []spec.Problem {
	s := p.exits.Spec
	found := hostAccess(s)
	if len(p.exits.Rules) > 0 {
		for i := range found {
			found[i].Message = "the allowlist does not hold: " + found[i].Message
		}
	}
	if learning && len(p.exits.Rules) > 0 {
		return append(found, s.Origin.Problem("", "learning: the boxes can reach any public host (N0), so run only code that you trust"))
	}
	closing := `set "network_mode: none"`
	if p.traits.Machines {
		closing = "require the profile N2"
	}
	for _, b := range s.Boxes {
		if p.Online() && s.Online(&b) {
			return append(found, s.Origin.Problem(b.Key("networks"),
				`the agent can reach the internet (N0); to close it, list what it needs, as in "x-paddock: {allow: [packages.example]}", or %s`, closing))
		}
	}
	return found
}
