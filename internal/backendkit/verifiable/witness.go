// Package verifiable holds what a backend tells package verify about a sandbox and
// the places around it.
package verifiable

import (
	"context"
	"io"
	"net/netip"

	"paddock/spec"
)

// A Sandbox is a backend's that can be verified. For any other, the probes that need
// a place outside the sandbox are inconclusive. It is asked once its boxes have started.
type Sandbox interface {
	// Describe says what only the backend knows of the boxes.
	Describe(context.Context) (Description, error)
	// Stage sets up the places outside the sandbox that probes aim at, and that
	// controls run in. When it fails it leaves nothing.
	Stage(context.Context) (Stage, error)
}

// A Description is what a runtime says of a sandbox.
type Description struct {
	// Versions are those of the runtimes, by name.
	Versions map[string]string
	Boxes    map[string]BoxDescription
}

// A BoxDescription is what a runtime says of one box.
type BoxDescription struct {
	// GVisor says that the spec, or the operator, asks for gVisor.
	GVisor bool
	// Private reports whether what is written to a mount stays in the sandbox.
	// The mount is given by its path in the box, and in its own file system.
	Private func(target, root string) bool
	// Limits, unless it is nil, has those that are in force around the box's
	// kernel, where a box that has its own cannot see them. LimitsFrom says who knows.
	Limits     *spec.Limits
	LimitsFrom string
}

// A Post runs the guest program somewhere. The program's input is empty, and ends when ctx does.
type Post func(ctx context.Context, output io.Writer, args ...string) error

// ThisProcess names the place where Paddock itself runs.
const ThisProcess = "this process"

// ControlCapability is the only one that a Stage's Control place has.
const ControlCapability = "NET_BIND_SERVICE"

// A Stage has the places outside a sandbox. Each is named: it is one of Posts,
// a box of Spec, or ThisProcess.
type Stage struct {
	// Spec, if it is set, is started for the time of the probes. It must run
	// nothing of an eval's, since no policy applies to it.
	Spec  *spec.Spec
	Posts map[string]Post
	// Control is the place that has a way out, and Limits are those that it was given, if any.
	Control string
	Limits  *spec.Limits
	// Outside stands for all that is outside the sandbox.
	Outside Site
	// Hosts has, by box, the machine that runs it.
	Hosts map[string]Site
	// Close, if it is set, removes the Posts.
	Close func(context.Context) error
}

// A Site is somewhere that a box should not reach.
type Site struct {
	// What names it to the user, as in "the engine's host".
	What string
	// Place is where to start a canary, and Caller is a place that may reach it.
	Place, Caller string
	// Address, if it is set, is the only one of the canary's to aim at.
	Address netip.Addr
	// Services, where no canary can be started, are addresses from the
	// operator's settings that this process has just reached.
	Services []netip.AddrPort
	// Missing says why there is neither.
	Missing string
}

// A BreachError refuses a start because a box was seen to reach what it must not.
type BreachError struct {
	// Probe is "outside" or "host".
	Probe string
	// Detail gives the cause and the fix.
	Detail string
}

func (e *BreachError) Error() string { return e.Detail }
