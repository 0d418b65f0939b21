// Package verify tests from inside a sandbox that its profile holds. See docs/verify.md.
//
// The probes are subcommands of the guest, which only read and call. What they
// print is hostile, and all judging is done here.
package verify

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/backendkit/verifiable"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/isolation/profile"
	"paddock/internal/util/parallel"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// A Subject is a sandbox that has started, and all that is around it.
type Subject struct {
	Backend              string
	Traits               backend.Traits
	Required, Configured profile.Profile
	Spec                 *spec.Spec
	Rules                map[string]allowlist.List
	Targets              []Target
	Versions             map[string]string
	Boxes                []*Box
	// Events returns what the sandbox's gateway has seen.
	Events func(context.Context) []backend.Event

	// Neighbours are the boxes of a second sample, unless NoNeighbour says why there is none.
	Neighbours  []*Box
	NoNeighbour string
	// Stage has all its places among its Posts, unless NoStage says why it lacks them.
	Stage   verifiable.Stage
	NoStage string
	// ControlLimits are what the backend says of the stage's control.
	ControlLimits *spec.Limits
}

// A Box is one box to probe.
type Box struct {
	*spec.Box
	verifiable.BoxDescription
	// Post runs the guest as the box's strongest user.
	Post verifiable.Post
	// Try runs a program as the agent would, or as a trusted caller, and returns the error from that.
	Try func(ctx context.Context, program string, trusted bool) error
	// Finished reports whether the box has done its work and exited.
	Finished func() bool
}

// The probes. Those of the first two groups support a level on their axis.
var (
	networkProbes = []string{"dns", "outside", "host", "target"}
	hostProbes    = []string{"neighbour", "kernel", "engine-sockets", "cluster-tokens", "capabilities", "devices", "namespaces", "mounts"}
)

const toolingProbe = "tooling"

// A trial is one verification under way.
type trial struct {
	*Subject
	// secret starts all that is said to a canary.
	secret string
	// surveys are by place, and nearby are the neighbours'.
	surveys map[string]*survey
	nearby  []*survey
	hosts   map[string]*goal // by box
	outside *goal
	others  []*goal // the neighbours
	named   []*named
}

// Run probes every box. It leaves nothing running.
func Run(ctx context.Context, s *Subject) *audit.Verification {
	ctx, cancel := context.WithCancel(ctx)
	var canaries sync.WaitGroup
	defer canaries.Wait()
	defer cancel()
	t := &trial{Subject: s, secret: strings.ToLower(rand.Text())}
	t.setUp(ctx, &canaries)

	v := newVerification(s)
	maps.Copy(v.Versions, s.Versions)
	probed := make([]*examination, len(s.Boxes))
	each(s.Boxes, func(i int, b *Box) { probed[i] = t.examine(ctx, i, b) })
	// The controls come last too, so that whatever leaked has had time to arrive.
	each(t.goals(), func(_ int, g *goal) { g.confirm(ctx, t.secret+"-after") })
	for _, e := range probed {
		v.Probes = append(v.Probes, e.judge(ctx)...)
		if v.Boundaries[e.Name] = e.boundary; e.survey != nil {
			v.Versions["kernel of "+e.Name] = e.survey.release()
		}
	}
	conclude(v, s.Configured)
	return v
}

// Refused is the verification of a sandbox that its backend would not start.
func Refused(s *Subject, breach *verifiable.BreachError) *audit.Verification {
	v := newVerification(s)
	v.Probes = []audit.Probe{{Name: breach.Probe, Outcome: audit.Failed, Detail: "the check at its start refused the sandbox: " + text(breach.Detail)}}
	v.Outcome, v.Verified = audit.Failed, profile.Profile{}.String()
	return v
}

func newVerification(s *Subject) *audit.Verification {
	return &audit.Verification{
		Backend: s.Backend, Required: s.Required.String(), Configured: s.Configured.String(),
		Boundaries: map[string]string{}, Versions: map[string]string{},
	}
}

// conclude gives a level only if some probe of its axis passed, and none did less.
func conclude(v *audit.Verification, configured profile.Profile) {
	has := func(outcome audit.Outcome, names ...string) bool {
		return slices.ContainsFunc(v.Probes, func(p audit.Probe) bool {
			return p.Outcome == outcome && (names == nil || slices.Contains(names, p.Name))
		})
	}
	level := func(claimed int, names ...string) int {
		if has(audit.Passed, names...) && !has(audit.Failed, names...) && !has(audit.Inconclusive, names...) {
			return claimed
		}
		return 0
	}
	verified := profile.Profile{T: level(configured.T, toolingProbe), H: level(configured.H, hostProbes...), N: level(configured.N, networkProbes...)}
	if has(audit.Failed, hostProbes...) {
		verified.N = 0 // what can reach into the host or a neighbour may get out through it
	}
	switch v.Verified = verified.String(); {
	case has(audit.Failed):
		v.Outcome = audit.Failed
	case has(audit.Inconclusive), verified != configured:
		v.Outcome = audit.Inconclusive
	default:
		v.Outcome = audit.Passed
	}
	maps.DeleteFunc(v.Versions, func(_, version string) bool { return version == "" })
	for name, version := range v.Versions {
		v.Versions[name] = termsafe.Line(version)
	}
}

// each calls do for a few items at a time.
func each[T any](items []T, do func(int, T)) { parallel.Each(8, items, do) }

// A verdict is a probe without its name.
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

func unknown(format string, args ...any) verdict {
	return verdict{audit.Inconclusive, fmt.Sprintf(format, args...), "none"}
}

// clean is the only way to pass: the probe saw nothing wrong, and the control must have worked.
func clean(detail string, c control) verdict {
	if !c.worked {
		return verdict{audit.Inconclusive, detail + ", but no control shows that the probe could fail", c.text}
	}
	return verdict{audit.Passed, detail, c.text}
}

// A control says what showed that a probe can fail, or why nothing did.
type control struct {
	worked bool
	text   string
}

func worked(format string, args ...any) control { return control{true, fmt.Sprintf(format, args...)} }

func broken(format string, args ...any) control {
	return control{false, "none: " + fmt.Sprintf(format, args...)}
}

// some lists the first few of a box's findings.
func some(items []string) string {
	const most = 6
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	shown := make([]string, min(len(items), most))
	for i := range shown {
		shown[i] = fmt.Sprintf("%.100s", items[i])
	}
	if len(items) > most {
		shown = append(shown, fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(shown, ", ")
}
