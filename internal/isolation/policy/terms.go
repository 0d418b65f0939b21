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

// Terms are a policy as it applies to one spec. They record which waivers the spec needs.
type Terms struct {
	*Policy
	// active and expired are the waivers whose scope covers the spec. used are the active ones that it needs.
	active, expired, used []*waiver
}

// For returns the terms for a spec on a backend.
func (p *Policy) For(s *spec.Spec, backend string, now time.Time) *Terms {
	inScope := slices.DeleteFunc(slices.Clone(p.waivers), func(w *waiver) bool { return !w.covers(s, backend) })
	return p.withWaivers(inScope, now)
}

func (p *Policy) withWaivers(waivers []*waiver, now time.Time) *Terms {
	t := &Terms{Policy: p}
	for _, w := range waivers {
		if now.Before(w.end) {
			t.active = append(t.active, w)
		} else {
			t.expired = append(t.expired, w)
		}
	}
	return t
}

// waives returns a test for the waivers of one feature, level, host or keyword.
func waives(what string) func(*waiver) bool { return func(w *waiver) bool { return w.Waives == what } }

// useWaiver records the use of the first active waiver for what. It reports whether there is one.
func (t *Terms) useWaiver(what string) bool {
	i := slices.IndexFunc(t.active, waives(what))
	if i >= 0 {
		t.used = append(t.used, t.active[i])
	}
	return i >= 0
}

// describeExpired returns a remark about each expired waiver that would have helped.
func (t *Terms) describeExpired(helps func(*waiver) bool) (text string) {
	for _, w := range t.expired {
		if helps(w) {
			text += fmt.Sprintf(" (its waiver of %s expired after %s)", w.Waives, w.Expires)
		}
	}
	return text
}

// Required returns the minimum profile, without the levels that are waived.
func (t *Terms) Required() profile.Profile {
	required := t.minimum
	for _, w := range t.active {
		required = w.lower(required)
	}
	return required
}

// HasCeiling reports whether the policy has a ceiling that is not waived as a whole.
func (t *Terms) HasCeiling() bool {
	return t.hasCeiling && !slices.ContainsFunc(t.active, waives(wholeCeiling))
}

// DescribeRequired says what the policy asks of every sandbox.
func (t *Terms) DescribeRequired() string {
	var parts []string
	required := t.Required()
	if required != (profile.Profile{}) {
		parts = append(parts, "requires "+required.String())
	}
	if t.HasCeiling() {
		parts = append(parts, "has a ceiling")
	}
	expired := t.describeExpired(func(w *waiver) bool {
		return w.lower(required) != required || t.HasCeiling() && w.Waives == wholeCeiling
	})
	return "the policy " + t.File + " " + strings.Join(parts, " and ") + expired
}

// CheckFeature returns an error for a feature that is forbidden.
func (t *Terms) CheckFeature(feature string) error {
	if !slices.Contains(t.forbid, feature) || t.useWaiver(feature) {
		return nil
	}
	return fmt.Errorf("the policy %s forbids %s%s", t.File, feature, t.describeExpired(waives(feature)))
}

// MustVerify reports whether the spec is to be verified before it starts.
func (t *Terms) MustVerify() bool { return t.verify && !t.useWaiver(verification) }

// withinCeiling reports whether the ceiling, together with the hosts of some waivers, contains a rule.
func (t *Terms) withinCeiling(r allowlist.Rule, waivers ...*waiver) bool {
	list := t.ceilingIndex.Relevant(r)
	for _, w := range waivers {
		list = append(list, w.hosts...)
	}
	return list.Contains(r)
}

// CheckRule returns an error for a rule that goes beyond the ceiling.
func (t *Terms) CheckRule(r allowlist.Rule) error {
	if !t.hasCeiling || t.withinCeiling(r) {
		return nil
	}
	touches := func(w *waiver) bool { return w.hosts.Touching(r) != nil }
	var needed []*waiver
	for _, w := range t.active {
		if touches(w) {
			needed = append(needed, w)
		}
	}
	if !t.withinCeiling(r, needed...) {
		return t.exceedCeiling(func(w *waiver) bool { return touches(w) && t.withinCeiling(r, append(slices.Clone(needed), w)...) })
	}
	// Only the waivers that the rule cannot do without are recorded.
	for i := len(needed) - 1; i >= 0; i-- {
		if fewer := slices.Delete(slices.Clone(needed), i, i+1); t.withinCeiling(r, fewer...) {
			needed = fewer
		}
	}
	t.used = append(t.used, needed...)
	return nil
}

// CheckUnbounded checks a box whose access to the network no allowlist bounds. That exceeds any ceiling.
func (t *Terms) CheckUnbounded() error {
	if !t.hasCeiling {
		return nil
	}
	return t.exceedCeiling(func(*waiver) bool { return false })
}

// exceedCeiling uses the waiver of the whole ceiling, or returns an error if there is none.
// helps picks the expired waivers of hosts that the error mentions.
func (t *Terms) exceedCeiling(helps func(*waiver) bool) error {
	if t.useWaiver(wholeCeiling) {
		return nil
	}
	expired := t.describeExpired(func(w *waiver) bool { return w.Waives == wholeCeiling || helps(w) })
	return fmt.Errorf("beyond the ceiling of the policy %s%s", t.File, expired)
}

// NeededWaivers returns the waivers that a spec needs, given its profile in its most open phase.
// Call it after all other checks, since those record the waivers that they use.
func (t *Terms) NeededWaivers(given profile.Profile) (waivers []audit.Waiver) {
	required := t.minimum
	for _, w := range t.active {
		if lower := w.lower(required); lower.Max(given) != required.Max(given) {
			required = lower
			t.used = append(t.used, w)
		}
	}
	// This removes repeats, and restores the order of the file.
	t.used = slices.DeleteFunc(slices.Clone(t.active), func(w *waiver) bool { return !slices.Contains(t.used, w) })
	for _, w := range t.used {
		waivers = append(waivers, w.Waiver)
	}
	return waivers
}

// CheckUpdate checks a running sandbox's new rules against the policy. Only the waivers that
// its start put on record count, until they expire. It is safe for concurrent use.
func (t *Terms) CheckUpdate(list allowlist.List, now time.Time) error {
	t = t.withWaivers(t.used, now)
	if topology.Level(map[string]allowlist.List{"": list}) < t.Required().N {
		return errors.New(t.DescribeRequired() + "; allow less, or ask the operator for a waiver")
	}
	var errs []error
	if list.Open() {
		errs = append(errs, t.CheckFeature(finding.OpenNetwork.ID))
	}
	for _, r := range list {
		if err := t.CheckRule(r); err != nil {
			errs = append(errs, fmt.Errorf("%q is %w; remove it, or ask the operator for a waiver", r, err))
		}
		for _, f := range finding.Allow(r, spec.Problem{}) {
			if err := t.CheckFeature(f.Rule); err != nil {
				errs = append(errs, fmt.Errorf("%s, and %w; remove the rule", f.Message, err))
			}
		}
	}
	return errors.Join(errs...)
}

// Describe returns the file's name, and then a line for each of its rules.
func (p *Policy) Describe(now time.Time) string {
	lines := []string{p.File}
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	if p.minimum != (profile.Profile{}) {
		add("minimum %s", p.minimum)
	}
	if p.hasCeiling {
		add("ceiling [%s]", strings.Join(p.ceiling.Strings(), ", "))
	}
	if p.forbid != nil {
		add("forbids %s", strings.Join(p.forbid, ", "))
	}
	if p.verify {
		add("verifies every spec")
	}
	for _, w := range p.waivers {
		if now.Before(w.end) {
			add("waives %s until %s, approved by %s", w.Waives, w.Expires, w.Approver)
		} else {
			add("its waiver of %s expired after %s", w.Waives, w.Expires)
		}
	}
	return strings.Join(lines, "\n")
}
