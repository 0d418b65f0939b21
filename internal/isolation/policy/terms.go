package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"paddock/internal/audit"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/gateway/topology"
	"paddock/internal/isolation/finding"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

// Terms are a policy as it holds for one spec. They remember which waivers it needed.
type Terms struct {
	*Policy
	live, expired, used []*waiver
}

// For returns the terms for a spec on a backend.
func (p *Policy) For(s *spec.Spec, backend string, now time.Time) *Terms {
	return p.with(slices.DeleteFunc(slices.Clone(p.waivers), func(w *waiver) bool { return !w.covers(s, backend) }), now)
}

func (p *Policy) with(waivers []*waiver, now time.Time) *Terms {
	t := &Terms{Policy: p}
	for _, w := range waivers {
		if now.Before(w.ends) {
			t.live = append(t.live, w)
		} else {
			t.expired = append(t.expired, w)
		}
	}
	return t
}

func named(what string) func(*waiver) bool { return func(w *waiver) bool { return w.Waives == what } }

// waive uses the first live waiver of this name, if there is one.
func (t *Terms) waive(what string) bool {
	i := slices.IndexFunc(t.live, named(what))
	if i >= 0 {
		t.used = append(t.used, t.live[i])
	}
	return i >= 0
}

// lapsed tells of the expired waivers that would have helped.
func (t *Terms) lapsed(helps func(*waiver) bool) (text string) {
	for _, w := range t.expired {
		if helps(w) {
			text += fmt.Sprintf(" (its waiver of %s expired after %s)", w.Waives, w.Expires)
		}
	}
	return text
}

// Required is the minimum profile, less what is waived.
func (t *Terms) Required() profile.Profile {
	required := t.minimum
	for _, w := range t.live {
		required = w.lower(required)
	}
	return required
}

// Capped reports whether a ceiling holds.
func (t *Terms) Capped() bool { return t.capped && !slices.ContainsFunc(t.live, named(wholeCeiling)) }

// Demand says what the policy asks of every sandbox.
func (t *Terms) Demand() string {
	var parts []string
	required := t.Required()
	if required != (profile.Profile{}) {
		parts = append(parts, "requires "+required.String())
	}
	if t.Capped() {
		parts = append(parts, "has a ceiling")
	}
	return "the policy " + t.File + " " + strings.Join(parts, " and ") + t.lapsed(func(w *waiver) bool {
		return w.lower(required) != required || t.Capped() && w.Waives == wholeCeiling
	})
}

// Permit returns an error for a feature that is forbidden.
func (t *Terms) Permit(feature string) error {
	if !slices.Contains(t.forbid, feature) || t.waive(feature) {
		return nil
	}
	return fmt.Errorf("the policy %s forbids %s%s", t.File, feature, t.lapsed(named(feature)))
}

// MustVerify reports whether the spec is to be verified before it starts.
func (t *Terms) MustVerify() bool { return t.verify && !t.waive(verification) }

func (t *Terms) holds(r allowlist.Rule, waivers ...*waiver) bool {
	list := t.index.Relevant(r)
	for _, w := range waivers {
		list = append(list, w.hosts...)
	}
	return list.Contains(r)
}

// Admit returns an error for a rule that goes beyond the ceiling.
func (t *Terms) Admit(r allowlist.Rule) error {
	if !t.capped || t.holds(r) {
		return nil
	}
	touches := func(w *waiver) bool { return w.hosts.Touching(r) != nil }
	var needed []*waiver
	for _, w := range t.live {
		if touches(w) {
			needed = append(needed, w)
		}
	}
	if !t.holds(r, needed...) {
		return t.beyond(func(w *waiver) bool { return touches(w) && t.holds(r, append(slices.Clone(needed), w)...) })
	}
	for i := len(needed) - 1; i >= 0; i-- {
		if fewer := slices.Delete(slices.Clone(needed), i, i+1); t.holds(r, fewer...) {
			needed = fewer
		}
	}
	t.used = append(t.used, needed...)
	return nil
}

// AdmitAll is Admit for a box whose way out no list bounds.
func (t *Terms) AdmitAll() error {
	if !t.capped {
		return nil
	}
	return t.beyond(func(*waiver) bool { return false })
}

func (t *Terms) beyond(helps func(*waiver) bool) error {
	if t.waive(wholeCeiling) {
		return nil
	}
	return fmt.Errorf("beyond the ceiling of the policy %s%s", t.File, t.lapsed(func(w *waiver) bool { return w.Waives == wholeCeiling || helps(w) }))
}

// Settle returns the waivers that a spec needs, given its profile in its most open phase. It comes last.
func (t *Terms) Settle(given profile.Profile) (waivers []audit.Waiver) {
	required := t.minimum
	for _, w := range t.live {
		if lower := w.lower(required); lower.Max(given) != required.Max(given) {
			required, t.used = lower, append(t.used, w)
		}
	}
	t.used = slices.DeleteFunc(slices.Clone(t.live), func(w *waiver) bool { return !slices.Contains(t.used, w) })
	for _, w := range t.used {
		waivers = append(waivers, w.Waiver)
	}
	return waivers
}

// Later holds a running sandbox's new rules to the policy. Only the waivers that
// its start put on record count, until they expire. It is safe for concurrent use.
func (t *Terms) Later(list allowlist.List, now time.Time) error {
	t = t.with(t.used, now)
	if topology.Level(map[string]allowlist.List{"": list}) < t.Required().N {
		return errors.New(t.Demand() + "; allow less, or ask the operator for a waiver")
	}
	var errs []error
	if list.Open() {
		errs = append(errs, t.Permit(finding.OpenNetwork.ID))
	}
	for _, r := range list {
		if err := t.Admit(r); err != nil {
			errs = append(errs, fmt.Errorf("%q is %w; remove it, or ask the operator for a waiver", r, err))
		}
		for _, f := range finding.Allow(r, spec.Problem{}) {
			if err := t.Permit(f.Rule); err != nil {
				errs = append(errs, fmt.Errorf("%s, and %w; remove the rule", f.Message, err))
			}
		}
	}
	return errors.Join(errs...)
}

// Describe gives the file's name, and then a line for each of its rules.
func (p *Policy) Describe(now time.Time) string {
	lines := []string{p.File}
	add := func(when bool, format string, args ...any) {
		if when {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	add(p.minimum != profile.Profile{}, "minimum %s", p.minimum)
	add(p.capped, "ceiling [%s]", strings.Join(p.ceiling.Strings(), ", "))
	add(p.forbid != nil, "forbids %s", strings.Join(p.forbid, ", "))
	add(p.verify, "verifies every spec")
	for _, w := range p.waivers {
		add(now.Before(w.ends), "waives %s until %s, approved by %s", w.Waives, w.Expires, w.Approver)
		add(!now.Before(w.ends), "its waiver of %s expired after %s", w.Waives, w.Expires)
	}
	return strings.Join(lines, "\n")
}
