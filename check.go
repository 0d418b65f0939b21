package paddock

import (
	"cmp"
	"context"
	"os"
	"slices"

	"paddock/backend"
	"paddock/internal/isolation/policy"
	"paddock/spec"
)

// An Assessment says what a spec would give on one backend.
type Assessment struct {
	File    string `json:"file,omitempty"`
	Backend string `json:"backend"`
	// Profile is what a start would give, with the network tightened to Required.
	Profile  string `json:"profile"`
	Required string `json:"required"`
	// OK says that no finding is an error. A machine may still lack what a start needs.
	OK bool `json:"ok"`
	// Policies names the files in force, and Verify says that one of them has each start verified.
	Policies []string `json:"policies"`
	Verify   bool     `json:"verify"`
	// Findings has the errors first.
	Findings []spec.Finding `json:"findings"`
}

// Check rates a spec as [Run.Open] would with the same options, but contacts and
// writes nothing, and needs no backend to be available. If none is named, it takes
// the one that the spec's type implies. The named policy files hold besides the operator's.
//
// A spec that falls short is not an error: see [Assessment.OK].
func Check(ctx context.Context, s *spec.Spec, run Options, open OpenOptions, policies ...string) (Assessment, error) {
	inForce, err := policy.Load(policies...)
	if err != nil {
		return Assessment{}, err
	}
	name := cmp.Or(run.settled(s, open.Backend), implied(s, run.Backends))
	b := run.backend(name)
	if b == nil {
		return Assessment{}, run.unknownBackend(name)
	}
	learn := open.Learn || cmp.Or(run.LearnFile, os.Getenv("PADDOCK_LEARN")) != ""
	a, err := assess(ctx, s, b, setting{open.Profile, learn, run.gatewayOptions().Private, inForce})
	if err != nil {
		return Assessment{}, err
	}
	result := Assessment{
		File: s.Origin.File, Backend: name, Profile: a.profile.String(), Required: a.required.String(), OK: len(a.refusals) == 0,
		Policies: []string{}, Verify: a.mustVerify, Findings: append([]spec.Finding{}, a.findings...),
	}
	for _, p := range inForce {
		result.Policies = append(result.Policies, p.File)
	}
	return result, nil
}

// implied names the first backend of the kind that a spec is written for, or else the first of all.
func implied(s *spec.Spec, backends []backend.Backend) string {
	if len(backends) == 0 {
		return ""
	}
	machines, _ := s.OffMachines()
	return backends[max(slices.IndexFunc(backends, func(b backend.Backend) bool {
		return b.Traits().Machines == (len(machines) > 0) && b.Traits().Cluster == (s.Cluster.Values != nil)
	}), 0)].Name()
}
