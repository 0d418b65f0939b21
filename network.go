package paddock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"paddock/backend"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/gateway/topology"
)

// gatewayOptions reads the operator's settings. The environment is this
// process's, and never one that came with a spec.
func (o *Options) gatewayOptions() backend.GatewayOptions {
	variable := func(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name))) }
	options := backend.GatewayOptions{Private: o.AllowPrivate, HTTPProxy: variable("HTTP_PROXY"), HTTPSProxy: variable("HTTPS_PROXY"), NoProxy: variable("NO_PROXY")}
	if options.Private == nil {
		options.Private = strings.Fields(strings.ReplaceAll(os.Getenv(allowlist.PrivateVariable), ",", " "))
	}
	return options
}

// A sandboxNetwork holds the rules in force.
type sandboxNetwork struct {
	plan    *topology.Plan
	gateway backend.Gateway // nil if no box has an exit
	journal journal

	turn  sync.Mutex
	rules map[string]allowlist.List // without those for setup
	setup bool
}

func (n *sandboxNetwork) inForce() map[string]allowlist.List {
	rules := maps.Clone(n.rules)
	if n.setup {
		rules[n.plan.SetupBox] = slices.Concat(rules[n.plan.SetupBox], n.plan.Setup)
	}
	return rules
}

// startGateway comes before any box starts.
func (s *Sandbox) startGateway(ctx context.Context) (err error) {
	n := &s.network
	if n.rules = maps.Clone(n.plan.Rules); len(n.rules) == 0 {
		return nil
	}
	if n.gateway, err = s.held.Gateway(ctx, s.run.gateway, n.journal.add); err != nil {
		n.gateway = nil // it may hold a nil pointer
		return fmt.Errorf("starting the gateway: %w", err)
	}
	s.watchers.Go(func() {
		if s.loseGateway(n.gateway.Wait(s.life)); s.trail.cutOff.Load() {
			n.shut()
		}
	})
	return s.changeRules(ctx, nil)
}

// shut allows nothing more, so that what runs in the background does not go on unrecorded.
func (n *sandboxNetwork) shut() {
	n.turn.Lock()
	defer n.turn.Unlock()
	n.setup = false
	nothing := map[string][]string{}
	for box := range n.rules {
		n.rules[box], nothing[box] = nil, []string{}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_ = n.gateway.Allow(ctx, nothing)
}

// loseGateway fails every call from now on. Scored, the sample would look like
// a model that cannot download.
func (s *Sandbox) loseGateway(why error) {
	if s.life.Err() == nil {
		s.end(s.recordFault("", &FaultError{Err: fmt.Errorf("the gateway was lost: %w", why)}))
	}
}

// changeRules calls change, and passes the result on to the gateway.
func (s *Sandbox) changeRules(ctx context.Context, change func()) error {
	n := &s.network
	n.turn.Lock()
	defer n.turn.Unlock()
	if err := cmp.Or(context.Cause(s.life), context.Cause(ctx)); err != nil {
		return err
	}
	var before map[string]allowlist.List
	if change != nil {
		before = n.inForce()
		change()
	}
	rules, changed := n.inForce(), map[string][]string{}
	for box, list := range rules {
		if old, had := before[box]; !had || !slices.Equal(old, list) {
			changed[box] = list.Strings()
		}
	}
	// Half a change would leave nobody knowing what the rules are.
	ctx, cancel := detached(ctx)
	defer cancel()
	if err := n.gateway.Allow(ctx, changed); err != nil {
		s.loseGateway(err)
		return context.Cause(s.life)
	}
	for _, box := range slices.Sorted(maps.Keys(changed)) {
		n.journal.add(backend.Event{Kind: backend.EventRules, Box: box, Rule: strings.Join(changed[box], " ")})
	}
	if s.trail.cutOff.Load() {
		return context.Cause(s.life)
	} else if err := s.update(func() { s.info.Profile = s.plan.rate(false, rules).String() }); err != nil {
		return s.recordFault("", &FaultError{Err: err})
	}
	return nil
}

// SetAllow replaces the rules of the named boxes or, if none is named, of every
// box that has an allowlist. It ends the setup phase. When it returns, the
// connections that the rules no longer permit have been cut.
//
// The sandbox must have started with an allowlist, even an empty one, and the
// rules must meet its required profile.
func (s *Sandbox) SetAllow(ctx context.Context, rules []string, boxes ...string) error {
	n := &s.network
	list, err := n.plan.Parse(rules)
	if err != nil {
		return invalid("%v", err)
	}
	for _, box := range boxes {
		if s.Box(box) == nil {
			return invalid("the sandbox has no box %q", box)
		} else if _, gated := n.plan.Rules[box]; !gated && n.gateway != nil {
			return invalid("box %s started without an allowlist; give its service one, such as \"x-paddock: {allow: []}\"", box)
		}
	}
	if n.gateway == nil {
		if len(list) == 0 && strings.HasSuffix(s.Info().Profile, "N2") {
			return nil
		}
		return invalid(`the sandbox started without an allowlist, so it has no gateway; give it one, such as "x-paddock: {allow: []}" or --allow '*'`)
	}
	return s.changeRules(ctx, func() {
		n.setup = false
		for box := range n.rules {
			if len(boxes) == 0 || slices.Contains(boxes, box) {
				n.rules[box] = list
			}
		}
	})
}

// SetSetup begins or ends the phase in which the default box may also reach
// the spec's SetupAllow. Without such a list it does nothing.
func (s *Sandbox) SetSetup(ctx context.Context, on bool) error {
	n := &s.network
	if len(n.plan.Setup) == 0 {
		return nil
	}
	return s.changeRules(ctx, func() { n.setup = on })
}

// NetworkInfo describes a sandbox's way out. Its maps are by box, and are empty
// if the sandbox has no allowlist.
type NetworkInfo struct {
	// Allow is the rules in force.
	Allow map[string][]string `json:"allow"`
	// Needed is the smallest list that permits every connection made so far.
	Needed map[string][]string `json:"needed"`
	// Events are the ones asked for, oldest first. Only the latest 10,000 are
	// kept, so their Sequence may skip.
	Events []backend.Event `json:"events"`
	// Denials explains each distinct refusal among Events, in words for the user.
	Denials []string `json:"denials"`
	// Last is the latest event's Sequence.
	Last uint64 `json:"last"`
	// Fault, if it is set, says that the gateway or a box was lost. A command may
	// have failed for that reason just before calls began to return a *FaultError.
	Fault string `json:"fault,omitempty"`
}

// Network returns the rules, and the events whose Sequence is above after.
func (s *Sandbox) Network(ctx context.Context, after uint64) (NetworkInfo, error) {
	n := &s.network
	if n.gateway != nil && s.life.Err() == nil {
		if err := n.gateway.Flush(ctx); ctx.Err() != nil {
			return NetworkInfo{}, context.Cause(ctx)
		} else if err != nil {
			s.loseGateway(err)
		}
	}
	info := n.journal.since(after)
	if err := context.Cause(s.life); err != nil && !errors.Is(err, ErrRemoved) {
		info.Fault = err.Error()
	}
	n.turn.Lock()
	defer n.turn.Unlock()
	for box, list := range n.inForce() {
		info.Allow[box] = list.Strings()
	}
	info.Denials = explain(info.Events, n.plan.Spec)
	return info, nil
}
