package verify

import (
	"slices"
	"strconv"
	"strings"

	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
)

// settingsAdvice ends the message about a container that was given more than its spec says.
const settingsAdvice = "look for what changes the container's settings"

// manyCapabilities is the number of extra capabilities above which a box is described as privileged.
const manyCapabilities = 20

// capabilitiesBeyond returns the capabilities that the surveyed process has or may gain, except the granted ones.
// It reports false if the survey does not show them.
func (s *survey) capabilitiesBeyond(granted []string) (extra []string, ok bool) {
	var held uint64
	for _, set := range []string{"CapBnd", "CapPrm", "CapEff"} {
		bits, err := strconv.ParseUint(s.field("status", set), 16, 64)
		if err != nil {
			return nil, false
		}
		held |= bits
	}
	for bit := range 64 {
		name := "number " + strconv.Itoa(bit)
		if bit < len(container.AllCapabilities) {
			name = container.AllCapabilities[bit]
		}
		if held>>bit&1 == 1 && !slices.Contains(granted, name) {
			extra = append(extra, name)
		}
	}
	return extra, true
}

func (e *evidence) judgeCapabilities() verdict {
	if e.Security.Privileged {
		return skipped("the spec makes the box privileged")
	}
	const advice = settingsAdvice + ", such as an engine's defaults, a proxy or a webhook"
	extra, ok := e.survey.capabilitiesBeyond(container.Capabilities(&e.Security))
	switch {
	case !ok:
		return inconclusive("the box does not show its capabilities")
	case len(extra) > manyCapabilities:
		return failed("the box has %d capabilities that the spec does not grant, as a privileged one does; %s", len(extra), advice)
	case len(extra) > 0:
		return failed("the box has capabilities that the spec does not grant: %s; %s", firstFew(extra), advice)
	case e.Security.NoNewPrivileges && e.survey.fact("no-new-privileges") != "1":
		return failed("the spec sets no-new-privileges, but that is not in force; %s", advice)
	case e.expectsSeccomp() && e.survey.field("status", "Seccomp") == "0":
		return failed("the box has no seccomp filter, although the spec does not turn it off; %s", advice)
	}
	return clean("the box has no capability beyond what the spec grants", e.capabilityControl())
}

// expectsSeccomp reports whether the box should have a seccomp filter. The chart of a values file sets none, and gVisor needs none.
func (e *evidence) expectsSeccomp() bool {
	unconfined := slices.ContainsFunc(e.Security.Options, func(option string) bool {
		return strings.HasPrefix(option, "seccomp") && strings.HasSuffix(option, "unconfined")
	})
	return e.boundary == boundaryShared && e.Spec.Cluster.Values == nil && !unconfined
}

func (e *evidence) capabilityControl() control {
	found, _ := e.placeSurveys[e.Stage.Control].capabilitiesBeyond(nil)
	switch {
	case slices.Contains(found, verifiable.ControlCapability):
		return worked("the same probe found %s in the control, which was given it", verifiable.ControlCapability)
	case e.NoStage != "":
		return broken("%s", e.NoStage)
	}
	return broken("the probe did not find the one capability that the control was given")
}
