package paddock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"paddock/backend"
	"paddock/internal/backendkit/verifiable"
	"paddock/internal/gateway/topology"
	"paddock/internal/isolation/verify"
	"paddock/spec"
)

// roomTime is how long a neighbour or control may wait for room, which the subject itself may hold.
const roomTime = 5 * time.Minute

// patiently returns why start failed, or nothing.
func (v *verifier) patiently(ctx context.Context, s *verify.Subject, start func(context.Context, *verify.Subject, backend.Notify) error) string {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// A backend may report the wait to the subject's listener, so there is a bound on the whole too.
	defer time.AfterFunc(6*roomTime, func() { cancel(fmt.Errorf("it did not start in %s", 6*roomTime)) }).Stop()
	first := sync.OnceValue(time.Now)
	err := start(ctx, s, func(n backend.Notice) {
		if n.Kind == backend.Waiting && time.Since(first()) > roomTime {
			cancel(fmt.Errorf("there is no room for it beside the first (%s)", n.Text))
		} else if n.Kind == backend.Waiting || n.Kind == backend.Progress {
			v.notify(n)
		}
	})
	if err == nil {
		return ""
	} else if _, lasting := errors.AsType[*spec.Error](err); !lasting {
		v.setBack.Store(true)
	}
	return err.Error()
}

// unreserved is a plan that rides on the subject's reservation of memory. With
// one of its own it could wait for the subject, which waits for it.
type unreserved struct{ backend.Plan }

func (unreserved) Memory() int64 { return 0 }

// variant plans a spec of our own making, which no policy applies to.
func (v *verifier) variant(ctx context.Context, p plan, laid topology.Plan, notify backend.Notify) (*plan, error) {
	prepared, err := v.run.options.backend(p.backend).Prepare(ctx, laid.Spec, notify)
	p.Plan, p.exits = unreserved{prepared}, &laid
	return &p, err
}

func (v *verifier) neighbour(ctx context.Context, s *verify.Subject, notify backend.Notify) (err error) {
	p := new(*v.plan)
	p.Plan = unreserved{p.Plan}
	if laid := *p.exits; !p.traits.Remote && slices.ContainsFunc(laid.Spec.Networks, func(n spec.Network) bool { return n.Subnet.IsValid() }) {
		laid.Spec = elsewhere(laid.Spec)
		if p, err = v.variant(ctx, *p, laid, notify); err != nil {
			return err
		}
	}
	sb, err := v.open(ctx, p, "neighbour", notify)
	if err == nil {
		s.Neighbours = v.boxes(sb, verifiable.Description{}, false)
	} else if breach, ok := errors.AsType[*verifiable.BreachError](err); ok {
		v.breach.Store(breach)
	}
	return err
}

// elsewhere returns the same boxes without their fixed addresses, which an engine
// gives to one sandbox at a time. They are idle, since their services may need those.
func elsewhere(from *spec.Spec) *spec.Spec {
	s := *from
	s.Networks, s.Boxes = slices.Clone(s.Networks), slices.Clone(s.Boxes)
	for i := range s.Networks {
		s.Networks[i].Subnet, s.Networks[i].Gateway = netip.Prefix{}, netip.Addr{}
	}
	for i := range s.Boxes {
		b := &s.Boxes[i]
		b.Idle, b.Health, b.Networks, b.DependsOn = true, &spec.Health{Disabled: true}, slices.Clone(b.Networks), slices.Clone(b.DependsOn)
		for j := range b.Networks {
			b.Networks[j].Address = netip.Addr{}
		}
		for j := range b.DependsOn {
			b.DependsOn[j].Condition = spec.Started
		}
	}
	return &s
}

func (v *verifier) stage(ctx context.Context, s *verify.Subject, subject *Sandbox, notify backend.Notify) error {
	held, ok := subject.held.(verifiable.Sandbox)
	if !ok {
		return &spec.Error{Problems: []spec.Problem{{Message: "the " + s.Backend + " backend has no place outside a sandbox"}}}
	}
	stage, err := held.Stage(ctx)
	if err != nil {
		return fmt.Errorf("the control did not start: %w", err)
	} else if stage.Close != nil {
		v.removeLater(func() error {
			ctx, cancel := detached(ctx)
			defer cancel()
			return stage.Close(ctx)
		})
	}
	s.Stage, s.ControlLimits = stage, stage.Limits
	if stage.Spec == nil {
		return nil
	}
	var sb *Sandbox
	p, err := v.variant(ctx, plan{backend: s.Backend, traits: s.Traits}, topology.Plan{Spec: stage.Spec}, notify)
	if err == nil {
		sb, err = v.open(ctx, p, "control", notify)
	}
	if err != nil {
		return fmt.Errorf("the control did not start: %w", err)
	}
	description, err := describe(ctx, sb)
	s.Stage.Posts, s.ControlLimits = map[string]verifiable.Post{}, description.Boxes[stage.Control].Limits
	maps.Copy(s.Stage.Posts, stage.Posts)
	for _, b := range v.boxes(sb, description, false) {
		s.Stage.Posts[b.Name] = b.Post
	}
	return err
}
