package report

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"paddock/internal/audit"
	"paddock/internal/isolation/profile"
)

// How many set-ups the page draws, and how many set-ups and open sandboxes count towards its verdict.
const (
	maxDrawn   = 10
	maxTracked = 100_000
)

// A key tells set-ups apart. Probes on one backend, or under a tighter profile or policy, say nothing of another.
type key [sha256.Size]byte

func keyOf(o *audit.Open) key {
	text := fmt.Appendf(nil, "%q %q %q", o.Spec, o.Backend, o.Profile)
	for _, b := range o.Boxes {
		text = fmt.Appendf(text, " %q %q", b.Allow, b.Setup)
	}
	return sha256.Sum256(text)
}

func listKey(box, rules string) key { return sha256.Sum256([]byte(box + "\n" + rules)) }

// A setup is a spec as it was run, by any number of sandboxes.
type setup struct {
	// adopted says that a sandbox that the report is about has this set-up.
	adopted bool
	// sandboxes counts those sandboxes, other than the ones that were made only to be probed.
	sandboxes int64
	// required is the most that any sandbox asked for, and verified the least that any showed.
	required, configured, verified profile.Profile
	// lists has the keys of the allowlists that the first maxBoxes boxes start with.
	lists []key
	// unreadable says that a profile could not be read.
	unreadable bool
	// outcome is the worst of the verifications, and empty without one.
	outcome       audit.Outcome
	verifications int64
	// open is set only if the set-up is drawn.
	open *audit.Open
	// evidence is the verification that gave outcome, and evidenceRun the run that made it. Few set-ups keep one.
	evidence    *audit.Verification
	evidenceRun string
}

// setups are all the set-ups of the logs that were read.
type setups struct {
	byKey map[key]*setup
	// ours are the adopted set-ups, in the order of their first sandboxes.
	ours []*setup
	// withEvidence counts the set-ups that keep a verification.
	withEvidence int
	// Of the records that cannot be tied to a set-up, strayFailures counts the failed verifications, and unjudged the others.
	strayFailures, unjudged int64
	// failures are the failed probes of the adopted set-ups, drawn or not.
	failures tally
}

// adopt adds a sandbox that the report is about to its set-up. Probed says that a verification made it.
func (all *setups) adopt(u *setup, o *audit.Open, probed bool) {
	if !probed {
		u.sandboxes++
	}
	if !u.adopted {
		u.adopted = true
		for _, b := range atMost(o.Boxes, maxBoxes) {
			u.lists = append(u.lists, listKey(b.Name, strings.Join(b.Allow, " ")))
		}
		all.ours = append(all.ours, u)
		if len(all.ours) <= maxDrawn {
			u.open = o
		}
	}
	required, errRequired := profile.Parse(o.Required)
	configured, errConfigured := profile.Parse(o.Profile)
	u.required = u.required.Max(required)
	u.configured = configured
	u.unreadable = u.unreadable || errRequired != nil || errConfigured != nil || o.Spec == ""
}

// verify adds a verification to a set-up, which keeps the worst outcome and the lowest levels that any has shown.
func (all *setups) verify(u *setup, v *audit.Verification, run string) {
	shown, err := profile.Parse(v.Verified)
	if err != nil {
		u.unreadable = true
	}
	outcome := outcomeOf(v)
	isWorst := u.outcome == "" || rank(outcome) > rank(u.outcome) || outcome == u.outcome && !shown.Meets(u.verified)
	if u.verifications > 0 {
		shown = profile.Profile{T: min(shown.T, u.verified.T), H: min(shown.H, u.verified.H), N: min(shown.N, u.verified.N)}
	}
	u.verifications++
	u.verified = shown
	if !isWorst {
		return
	}
	u.outcome = outcome
	if u.evidence == nil {
		// A verification may come before the sandbox that adopts its set-up, so a few are kept in case.
		mayBeDrawn := u.open != nil || !u.adopted && all.withEvidence < maxDrawn
		if !mayBeDrawn {
			return
		}
		all.withEvidence++
	}
	u.evidence = v
	u.evidenceRun = run
}

// outcomeOf returns an outcome that is no better than the worst probe's. Without a probe that passed, nothing is proved.
func outcomeOf(v *audit.Verification) audit.Outcome {
	has := func(o audit.Outcome) bool {
		return slices.ContainsFunc(v.Probes, func(p audit.Probe) bool { return p.Outcome == o })
	}
	switch {
	case v.Outcome == audit.Failed || has(audit.Failed):
		return audit.Failed
	case v.Outcome != audit.Passed || has(audit.Inconclusive) || !has(audit.Passed):
		return audit.Inconclusive
	}
	return audit.Passed
}

// rank orders outcomes from the best to the worst. An unknown one ranks with Inconclusive.
func rank(o audit.Outcome) int {
	switch o {
	case audit.Skipped:
		return 1
	case audit.Passed:
		return 2
	case audit.Failed:
		return 4
	}
	return 3
}
