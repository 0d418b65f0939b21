// Package conformance holds every backend to the same behaviour. A backend's
// tests call [Run].
package conformance

import (
	"maps"
	"slices"
	"sync"
	"testing"

	"paddock"
	"paddock/backend"
	"paddock/internal/testing/tier"
	"paddock/spec"
)

// Config is what the suite needs from a backend's tests.
type Config struct {
	Backend backend.Backend
	// Image has bash, coreutils, grep, util-linux and python3, runs as root, and knows the
	// user nobody.
	Image string
	// BareImage has no shell. BareCommand is a static program in it that exits 0.
	BareImage   string
	BareCommand []string
	// Machine is what every box is made from on a backend of virtual machines,
	// with Limits. It has what Image has.
	Machine *spec.Machine
	Limits  spec.Limits
	// GuestTier is the tier of the checks that test only the guest, and so add little on a further backend.
	GuestTier tier.Tier
	// OtherTier is the tier of the checks that test neither isolation, nor a sandbox's lifecycle, nor only the guest.
	OtherTier tier.Tier
	// PolledTier is the tier of the second pass.
	PolledTier tier.Tier
	// Essentials is for a backend whose boxes take long to boot. It moves all but a few checks to [tier.Full].
	Essentials bool
	// StreamsOnly leaves out the second pass, for a backend on which each exchange is slow.
	StreamsOnly bool
	// FirewallHasGaps is for a runtime whose firewall lets packets through for a moment whenever anyone creates a network.
	// Run then begins with the checks that rely on that firewall, and makes its test parallel only after them.
	FirewallHasGaps bool
	// Unseal is for a backend on which no network is open. It lets a sandbox reach
	// everything, so that it can be the control of an isolation check.
	Unseal func(t *testing.T, sandbox string)
	// Freeze, if it is set, pauses the sandbox's default box from outside, and leaves it so.
	Freeze func(t *testing.T, sandbox *paddock.Sandbox)
}

// A class says what a check tests, and so decides its tier.
type class int

const (
	// isolation and lifecycle checks run whenever the suite does.
	isolation class = iota + 1
	lifecycle
	guestOnly
	other
)

type check struct {
	class class
	// essential checks stay in the gate under [Config.Essentials].
	essential bool
	// ownRun is for a check that could harm its neighbours, or that looks at a whole run.
	// The others open their sandboxes in one shared run.
	ownRun bool
	run    func(*fixture)
}

// checks holds checks by name.
type checks map[string]check

// Run runs the suite over the backend's own transport, and again over polled
// exchanges of which some are lost.
func Run(t *testing.T, config Config) {
	direct := []checks{
		execChecks, fileChecks, damageChecks, lifeChecks, roughChecks, streamChecks, footprintChecks,
		scoringChecks, serviceChecks, isolationChecks, allowlistChecks, valuesChecks, snapshotChecks, auditChecks,
	}
	if config.FirewallHasGaps {
		t.Run("alone", func(t *testing.T) { runPass(t, config, firewallChecks) })
		t.Parallel()
	} else {
		direct = append(direct, firewallChecks)
	}
	t.Run("direct", func(t *testing.T) { runPass(t, config, direct...) })
	if config.StreamsOnly {
		return
	}
	t.Run("polled", func(t *testing.T) {
		tier.Declare(t, config.PolledTier)
		polled := config
		polled.Backend = wrap(config.Backend, func(b backend.Box) backend.Box { return &lossyPoller{Box: b} })
		runPass(t, polled, execChecks, fileChecks, damageChecks)
	})
}

func runPass(t *testing.T, config Config, groups ...checks) {
	stateDir := t.TempDir()
	sharedRun := sync.OnceValues(func() (*paddock.Run, error) { return newRun(t, config.Backend, stateDir, nil) })
	for _, group := range groups {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			t.Run(name, func(t *testing.T) {
				c := group[name]
				tier.Declare(t, config.tierOf(c))
				t.Parallel()
				f := &fixture{T: t, Config: config}
				if !c.ownRun {
					f.sharedRun = sharedRun
				}
				c.run(f)
			})
		}
	}
}

func (config Config) tierOf(c check) tier.Tier {
	switch {
	case config.Essentials && !c.essential:
		return tier.Full
	case c.class == guestOnly:
		return config.GuestTier
	case c.class == other:
		return config.OtherTier
	}
	return tier.Every
}

// newRun starts a run that ends with the test.
func newRun(t *testing.T, b backend.Backend, stateDir string, allowPrivate []string) (*paddock.Run, error) {
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{b}, StateDir: stateDir, AllowPrivate: allowPrivate})
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		if err := run.Close(); err != nil {
			t.Errorf("closing the run: %v", err)
		}
	})
	return run, nil
}
