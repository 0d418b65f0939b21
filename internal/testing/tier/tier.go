// Package tier lets a test say which command runs it. docs/testing.md describes the tiers.
//
// PADDOCK_TEST_TIER selects the tests: "quick", which is the default, "lab" or "all".
// A test that declares nothing runs whenever its package is tested.
package tier

import (
	"cmp"
	"os"
	"testing"
)

// A Tier is a group of tests that one command runs.
type Tier string

const (
	// Every is the zero value, for a test that runs in every selection.
	Every Tier = ""
	// Quick tests need no lab. "make test" runs them, and "make test-lab" does not repeat them.
	Quick Tier = "quick"
	// Lab tests need the lab, and are part of the gate. "make test-lab" runs them.
	Lab Tier = "lab"
	// Full tests are too slow for the gate. Only "make test-all" runs them.
	Full Tier = "full"
)

// The beginnings of the only skip messages that scripts/gotest accepts.
const (
	otherTier     = "other tier: "
	notApplicable = "not applicable: "
)

var commands = map[Tier]string{Quick: "make test", Lab: "make test-lab", Full: "make test-all"}

// Selected reports whether the tests of a tier are to run.
func Selected(t testing.TB, tier Tier) bool {
	t.Helper()
	selection := cmp.Or(os.Getenv("PADDOCK_TEST_TIER"), string(Quick))
	switch selection {
	case "all":
		return true
	case string(Quick), string(Lab):
		return tier == Every || string(tier) == selection
	}
	t.Fatalf("PADDOCK_TEST_TIER is %q; set it to quick, lab or all", selection)
	return false
}

// Declare puts a test in a tier, and skips the test unless that tier is selected.
func Declare(t testing.TB, tier Tier) {
	t.Helper()
	if !Selected(t, tier) {
		t.Skipf("%s%q runs this", otherTier, commands[tier])
	}
}

// NotApplicable skips a test that has no meaning for this backend, user or checkout.
// A test whose backend or program is missing calls t.Skip instead, which fails the gate.
func NotApplicable(t testing.TB, why string) {
	t.Helper()
	t.Skip(notApplicable + why)
}
