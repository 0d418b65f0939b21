package paddock

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"paddock/backend"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/gateway/topology"
	"paddock/internal/isolation/finding"
	"paddock/internal/isolation/policy"
	"paddock/internal/util/interrupt"
	"paddock/spec"
)

// A setting is all that decides a rating, besides the spec and the backend.
type setting struct {
	asked   string // a required profile
	learn   bool
	private []string
	inForce []*policy.Policy
}

// An assessor fills in all of a plan that needs no server. Both Check and a
// start go by it, so that they cannot disagree.
type assessor struct {
	*plan
	setting
	terms  []*policy.Terms
	online bool
	// Each refusal is also among the findings, as an error.
	refusals []spec.Problem
	refused  map[spec.Problem]bool
	// absent is what a start lacks on this machine, and warnings what it says of policies.
	absent, warnings []spec.Problem
}

// assess rates a spec for a backend. It returns at once when the context ends.
func assess(ctx context.Context, s *spec.Spec, b backend.Backend, with setting) (*assessor, error) {
	return interrupt.Run(ctx, func() (*assessor, error) { return assessFully(ctx, s, b, with) })
}

func assessFully(ctx context.Context, s *spec.Spec, b backend.Backend, with setting) (*assessor, error) {
	a := &assessor{plan: &plan{backend: b.Name(), traits: b.Traits()}, setting: with, refused: map[spec.Problem]bool{}}
	a.traits.Host = max(a.traits.Host, 1)
	own, err := requiredProfile(s, with.asked)
	if err != nil {
		return nil, err
	}
	private, err := allowlist.ParsePrivate(with.private)
	if err != nil {
		return nil, invalid("%v", err)
	}
	anywhere := s.Origin.Refused
	s = s.On(a.traits.Cluster)
	if refused, ignored := s.OffMachines(); !a.traits.Machines {
		s.Origin.Refused, s.Origin.Notes = slices.Concat(s.Origin.Refused, refused), slices.Concat(s.Origin.Notes, ignored)
	}
	a.absent, s.Origin.Absent = s.Origin.Absent, nil
	a.required = own
	gate := a.takeTerms(s)
	var unlaid []spec.Problem
	a.exits, unlaid = topology.Lay(s, topology.Options{Private: private, Level: a.required.N, Learn: with.learn, Gate: gate})
	review := reviewOf(ctx, b, a.exits.Spec)
	a.online = review.Online

	a.examine(review)
	a.opensHost = len(a.hostAccess()) > 0
	a.profile = a.rate(a.online, a.exits.Rules)
	a.refuse(finding.Unsupported, slices.Concat(s.Origin.Refused[len(anywhere):], review.Refused)...)
	a.refuse(finding.Invalid, s.Check()...)
	before := len(a.refusals)
	a.refuse(finding.Invalid, slices.Concat(toolingProblems(s), unlaid)...)
	a.holdToProfile()
	a.holdToTerms(own, len(a.refusals) > before)

	rank := func(f spec.Finding) int {
		return slices.Index([]spec.Severity{spec.SeverityError, spec.SeverityWarning, spec.SeverityNote}, f.Severity)
	}
	slices.SortFunc(a.findings, func(f, g spec.Finding) int {
		return cmp.Or(rank(f)-rank(g), f.Line-g.Line, strings.Compare(f.Rule, g.Rule), strings.Compare(f.Key, g.Key), strings.Compare(f.Message, g.Message), strings.Compare(f.Box, g.Box))
	})
	a.findings = slices.Compact(a.findings)
	return a, nil
}

// reviewOf takes a backend that cannot review for one that gives a spec what it asks for.
func reviewOf(ctx context.Context, b backend.Backend, s *spec.Spec) backend.Review {
	if reviewer, ok := b.(backend.Reviewer); ok {
		return reviewer.Review(ctx, s)
	}
	return backend.Review{Online: topology.Online(s)}
}

// examine collects the findings that refuse nothing by themselves.
func (a *assessor) examine(review backend.Review) {
	s := a.exits.Spec
	a.findings = slices.Concat(s.Origin.Findings, finding.Boxes(s, finding.Place{Cluster: a.traits.Cluster, Machines: a.traits.Machines, OwnKernel: review.OwnKernel}))
	known := slices.Clip(a.findings)
	for _, f := range review.Findings {
		if f.Box == "" || !slices.ContainsFunc(known, func(k spec.Finding) bool { return k.Rule == f.Rule && k.Box == f.Box }) {
			a.findings = append(a.findings, f)
		}
	}
	a.find(finding.Ignored, s.Origin.Notes...)
	a.find(finding.Absent, a.absent...)
	a.find(finding.OpenNetwork, a.wayOut()...)
	for _, w := range a.exits.InForce() {
		a.findings = append(a.findings, finding.Allow(w.Rule, w.At)...)
	}
	if a.exits.Widest() == 0 && !a.learning() {
		at := s.Origin.Problem("x-paddock.allow", "")
		if written := a.exits.InForce(); len(written) > 0 {
			at = written[max(slices.IndexFunc(written, func(w topology.Written) bool { return allowlist.List{w.Rule}.Open() }), 0)].At
		}
		at.Message = "to allow any public host, or more than a /8, is N0"
		a.find(finding.OpenNetwork, at)
	}
	if len(a.exits.Setup) > 0 {
		a.find(finding.SetupNetwork, s.Origin.Problem("x-paddock.setup_allow", "during setup the box also reaches %s, which the profile leaves out", strings.Join(a.exits.Setup.Strings(), ", ")))
	}
}

func (a *assessor) find(r finding.Rule, problems ...spec.Problem) {
	for _, p := range problems {
		box := ""
		key, ofService := strings.CutPrefix(p.Key, "services.")
		for i := range a.exits.Spec.Boxes {
			b := &a.exits.Spec.Boxes[i]
			rest, named := strings.CutPrefix(key, b.Name)
			if ofService && named && (rest == "" || rest[0] == '.') && len(b.Name) > len(box) {
				box = b.Name
			}
		}
		a.findings = append(a.findings, r.Of(box, p))
	}
}

func (a *assessor) refuse(r finding.Rule, problems ...spec.Problem) {
	for _, p := range problems {
		if !a.refused[p] {
			a.refused[p] = true
			a.refusals = append(a.refusals, p)
			a.find(r, p)
		}
	}
}
