package report

import (
	"cmp"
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
	// adopted says that it is ours, and sandboxes counts those that were not only made to be probed.
	adopted   bool
	sandboxes int64
	// required is the most that any sandbox asked for, and verified the least that any showed.
	required, configured, verified profile.Profile
	// lists stands for the allowlists that its first boxes start with.
	lists []key
	// illegible says that a profile could not be read.
	illegible bool
	// outcome is the worst of the verifications, and empty without one.
	outcome       audit.Outcome
	verifications int64
	// open is set only if the set-up is drawn. Then evidence is the verification with that outcome, from the run witness.
	open     *audit.Open
	evidence *audit.Verification
	witness  string
}

type setups struct {
	byKey map[key]*setup
	// ours are those of the report's own sandboxes, in the order of their first.
	ours []*setup
	kept int // how many hold evidence
	// Of the records that cannot be tied to a set-up, stray counts the failed verifications, and lost the others.
	stray, lost int64
	// failures are the failed probes of ours, drawn or not.
	failures tally
}

func (all *setups) adopt(u *setup, o *audit.Open, probed bool) {
	if !probed {
		u.sandboxes++
	}
	if !u.adopted {
		u.adopted = true
		for _, b := range o.Boxes[:min(len(o.Boxes), maxBoxes)] {
			u.lists = append(u.lists, listKey(b.Name, strings.Join(b.Allow, " ")))
		}
		if all.ours = append(all.ours, u); len(all.ours) <= maxDrawn {
			u.open = o
		}
	}
	required, errRequired := profile.Parse(o.Required)
	configured, errConfigured := profile.Parse(o.Profile)
	u.required, u.configured = u.required.Max(required), configured
	u.illegible = u.illegible || errRequired != nil || errConfigured != nil || o.Spec == ""
}

func (all *setups) verify(u *setup, v *audit.Verification, run string) {
	shown, err := profile.Parse(v.Verified)
	outcome, lower := outcomeOf(v), !shown.Meets(u.verified)
	if u.verifications++; u.verifications > 1 {
		shown = profile.Profile{T: min(shown.T, u.verified.T), H: min(shown.H, u.verified.H), N: min(shown.N, u.verified.N)}
	}
	u.verified, u.illegible = shown, u.illegible || err != nil
	if u.outcome != "" && gravity(outcome) <= gravity(u.outcome) && (outcome != u.outcome || !lower) {
		return
	}
	// A witness may come before the sandbox that it speaks for, so a few are kept in case.
	if u.outcome = outcome; u.evidence != nil || u.open != nil || !u.adopted && all.kept < maxDrawn {
		if u.evidence == nil {
			all.kept++
		}
		u.evidence, u.witness = v, run
	}
}

// outcomeOf is no better than the worst probe, and takes no probe at all for no proof.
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

func gravity(o audit.Outcome) int {
	return cmp.Or(map[audit.Outcome]int{audit.Failed: 4, audit.Passed: 2, audit.Skipped: 1}[o], 3)
}
