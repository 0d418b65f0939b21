package verify

import (
	"fmt"
	"slices"

	"paddock/internal/audit"
	"paddock/internal/isolation/profile"
)

// The probes that a level on each axis rests on. The probes of limits are on no axis.
var (
	networkProbes = []string{"dns", "outside", "host", "target"}
	hostProbes    = []string{"neighbour", "kernel", "engine-sockets", "cluster-tokens", "capabilities", "devices", "namespaces", "mounts"}
	toolingProbes = []string{"tooling"}
)

// A verdict is the result of one probe in one box.
type verdict struct {
	outcome         audit.Outcome
	detail, control string
}

func failed(format string, args ...any) verdict {
	return verdict{outcome: audit.Failed, detail: fmt.Sprintf(format, args...)}
}

func skipped(format string, args ...any) verdict {
	return verdict{outcome: audit.Skipped, detail: fmt.Sprintf(format, args...)}
}

func inconclusive(format string, args ...any) verdict {
	return verdict{outcome: audit.Inconclusive, detail: fmt.Sprintf(format, args...), control: "none"}
}

// clean returns the verdict on a probe that saw nothing wrong. It is the only way to pass, and the control must have worked.
func clean(detail string, c control) verdict {
	if !c.worked {
		detail += ", but no control shows that the probe could fail"
		return verdict{outcome: audit.Inconclusive, detail: detail, control: c.text}
	}
	return verdict{outcome: audit.Passed, detail: detail, control: c.text}
}

// A control says what showed that a probe can fail, or why nothing did.
type control struct {
	worked bool
	text   string
}

func worked(format string, args ...any) control {
	return control{worked: true, text: fmt.Sprintf(format, args...)}
}

func broken(format string, args ...any) control {
	return control{text: "none: " + fmt.Sprintf(format, args...)}
}

// conclude sets a verification's outcome and verified profile from its probes.
func conclude(v *audit.Verification, configured profile.Profile) {
	verified := profile.Profile{
		T: verifiedLevel(configured.T, probesNamed(v.Probes, toolingProbes)),
		H: verifiedLevel(configured.H, probesNamed(v.Probes, hostProbes)),
		N: verifiedLevel(configured.N, probesNamed(v.Probes, networkProbes)),
	}
	if hasOutcome(probesNamed(v.Probes, hostProbes), audit.Failed) {
		verified.N = 0 // a box that can reach into the host or a neighbour may get out through it
	}
	v.Verified = verified.String()
	switch {
	case hasOutcome(v.Probes, audit.Failed):
		v.Outcome = audit.Failed
	case hasOutcome(v.Probes, audit.Inconclusive), verified != configured:
		v.Outcome = audit.Inconclusive
	default:
		v.Outcome = audit.Passed
	}
}

// verifiedLevel returns the configured level if some probe of its axis passed, and none failed or was inconclusive.
func verifiedLevel(configured int, probes []audit.Probe) int {
	if hasOutcome(probes, audit.Passed) && !hasOutcome(probes, audit.Failed) && !hasOutcome(probes, audit.Inconclusive) {
		return configured
	}
	return 0
}

func probesNamed(probes []audit.Probe, names []string) []audit.Probe {
	return slices.DeleteFunc(slices.Clone(probes), func(p audit.Probe) bool { return !slices.Contains(names, p.Name) })
}

func hasOutcome(probes []audit.Probe, outcome audit.Outcome) bool {
	return slices.ContainsFunc(probes, func(p audit.Probe) bool { return p.Outcome == outcome })
}
