package paddock

import (
	"os"
	"slices"

	"paddock/internal/gateway/allowlist"
	"paddock/internal/gateway/topology"
	"paddock/internal/isolation/finding"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

// rate rates a plan by AISI's sandboxing protocol. The tooling level is
// whatever is required, since that is what gets enforced.
func (p *plan) rate(online bool, rules map[string]allowlist.List) profile.Profile {
	tooling, host := p.required.T, p.traits.Host
	if p.opensHost {
		return profile.Profile{T: tooling} // what can change the host can also get out through it
	} else if online {
		return profile.Profile{T: tooling, H: host}
	}
	return profile.Profile{T: tooling, H: host, N: topology.Level(rules)}
}

// requiredProfile is the strictest of all that is asked for.
func requiredProfile(s *spec.Spec, asked string) (profile.Profile, error) {
	required, err := profile.ParseRequired(s.Profile)
	if err != nil {
		return required, s.Origin.Refuse(s.Origin.Problem("x-paddock.profile", "%v", err))
	}
	if s.Tools != nil || s.Commands != nil {
		required.T = max(required.T, 1)
	}
	for source, text := range map[string]string{"the required profile": asked, "PADDOCK_PROFILE": os.Getenv("PADDOCK_PROFILE")} {
		p, err := profile.ParseRequired(text)
		if err != nil {
			return required, invalid("%s: %v", source, err)
		}
		required = required.Max(p)
	}
	return required, nil
}

const noTools = "at T2 the model has no tools, so only setup and scorers use the sandbox"

// holdToProfile refuses what keeps a spec below the required profile, whatever its rules are.
func (a *assessor) holdToProfile() {
	origin, required := &a.exits.Spec.Origin, a.required
	if required.H > a.traits.Host {
		a.refuse(finding.Shortfall, origin.Problem("x-paddock.profile", "%s is required, but the %s backend gives no more than H%d; require less, or use another", required, a.backend, a.traits.Host))
	}
	if required.H > 0 || required.N > 0 {
		for _, p := range a.hostAccess() {
			p.Message = required.String() + " is required, but " + p.Message
			a.refuse(finding.Shortfall, p)
		}
	}
	if required.N > 0 && a.online && !a.opensHost {
		a.refuse(finding.Shortfall, origin.Problem("x-paddock.profile", "the %s backend gives this spec %s, and %s is required; take away the way out, or require less", a.backend, a.profile, required))
	}
	if required.T == 2 {
		a.find(finding.NoTools, origin.Problem("x-paddock.profile", noTools))
	}
}

// hostAccess lists the settings that undo a box's isolation from the host.
func (a *assessor) hostAccess() (found []spec.Problem) {
	for _, f := range a.findings {
		p := spec.Problem{Key: f.Key, Line: f.Line, Message: "with this the box can reach the host and other samples (H0); remove it to isolate the box"}
		if f.Key == "" || f.Box == "" { // a template's, where no key says what "this" is
			p = finding.Problem(f)
		}
		if finding.Named(f.Rule).OpensHost && !slices.Contains(found, p) {
			found = append(found, p)
		}
	}
	return found
}

// exposures is what the user should know that a plan leaves open.
func (a *assessor) exposures() []spec.Problem {
	found := a.hostAccess()
	if len(a.exits.Rules) > 0 {
		for i := range found {
			found[i].Message = "the allowlist does not hold: " + found[i].Message
		}
	}
	return append(found, a.wayOut()...)
}

// wayOut returns the first reason, other than a rule, why a box can reach the internet.
func (a *assessor) wayOut() []spec.Problem {
	s := a.exits.Spec
	if a.learning() {
		return []spec.Problem{s.Origin.Problem("", "learning: the boxes can reach any public host (N0), so run only code that you trust")}
	}
	closing := `set "network_mode: none"`
	if a.traits.Machines {
		closing = "require the profile N2"
	}
	for _, b := range s.Boxes {
		if a.online && s.Online(&b) {
			return []spec.Problem{s.Origin.Problem(b.Key("networks"),
				`the agent can reach the internet (N0); to close it, list what it needs, as in "x-paddock: {allow: [packages.example]}", or %s`, closing)}
		}
	}
	return nil
}

func (a *assessor) learning() bool { return a.learn && len(a.exits.Rules) > 0 }
