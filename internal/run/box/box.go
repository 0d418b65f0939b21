// Package box looks after the boxes of one sandbox, from their start to their end.
//
// A [Group] starts them in order. A [Box] takes the calls on one of them: it applies the tooling
// level, records each call, and passes it to package client. An instance is one life of a box. It says
// whose fault its end was, and after an end from within it can be revived for a scorer, as another instance.
package box

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"paddock/backend"
	"paddock/internal/audit/recorder"
	"paddock/internal/backendkit/optional"
	"paddock/internal/backendkit/program"
	"paddock/internal/run/fault"
	"paddock/internal/run/gaps"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// A Box is one container or virtual machine in a sandbox. It is safe for
// concurrent use, and no call holds up another.
type Box struct {
	group    *Group
	spec     *spec.Box
	recorder *recorder.Box
	// first is the instance that the agent uses. Only calls for scoring reach a later one.
	first *instance
	// ports are those that the backend or Paddock published. They do not change after the start.
	ports []backend.Port

	// healthChecked says that a health check has been sent to the box.
	healthChecked atomic.Bool
	snapshots     sync.Map // the names in use
}

func newBox(g *Group, from *spec.Box, started backend.Box) *Box {
	b := &Box{group: g, spec: from, first: newInstance(g, from, started, false)}
	b.ports = slices.Clip(b.first.config.Ports)
	b.recorder = g.Recorder.Box(from.Name, func() error {
		if g.Life.Err() == nil {
			return nil // a call on a box that has ended from within is still recorded
		}
		if err := b.Err(); err != nil {
			return err
		}
		return g.Life.Err()
	})
	return b
}

// Name is the box's name in its spec.
func (b *Box) Name() string { return b.spec.Name }

// Spec returns the box's part of the spec.
func (b *Box) Spec() *spec.Box { return b.spec }

// Config returns what the backend said of the box, with the ports that Paddock has published too.
func (b *Box) Config() backend.Config {
	config := b.first.config
	config.Ports = b.ports
	return config
}

// Err returns nil while the box runs, and afterwards why it ended.
func (b *Box) Err() error { return b.first.err() }

// Succeeded reports whether the box has ended with exit code 0.
func (b *Box) Succeeded() bool { return b.first.succeeded.Load() }

// Logs returns the end of the main command's output. The bytes are hostile.
func (b *Box) Logs(ctx context.Context) ([]byte, error) {
	logs, err := b.first.backend.Logs(ctx)
	return logs, b.recorder.Fault(fault.Wrap(ctx, err))
}

// Gaps returns the gaps that have been collected from this box.
func (b *Box) Gaps() []gaps.Gap {
	return slices.DeleteFunc(b.group.Gaps.All(), func(g gaps.Gap) bool { return g.Box != b.Name() })
}

// CheckProgram refuses an executable that this box cannot run and a plain container could. The name is for the message.
func (b *Box) CheckProgram(name string, content []byte) error {
	checker, ok := b.first.backend.(optional.ProgramChecker)
	p := program.Identify(content)
	if !ok || p == nil || !checker.CannotRun(p) {
		return nil
	}
	gap := b.group.Gaps.Add(b.Name(), p.Feature())
	return fault.Invalidf("the sample's file %s cannot run in box %s, whose kernel has no support for %s; %s",
		termsafe.Line(name), b.Name(), gap.Feature, gaps.Advice(gap))
}
