package paddock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/backend"
	"paddock/internal/guest/wire"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// settleTime bounds the wait for a main command to get going. One that fails
// at once should fail the start, and not be blamed on the agent later.
const settleTime = time.Second

// A starting box tells those that depend on it how far it has come.
type starting struct {
	box            *Box
	started, ready chan struct{}
}

// start starts every box as soon as its dependencies allow.
func (s *Sandbox) start(ctx context.Context, from *spec.Spec, notify backend.Notify) error {
	if err := s.startGateway(ctx); err != nil {
		return err
	}
	all := map[string]*starting{}
	for _, b := range from.Boxes {
		all[b.Name] = &starting{started: make(chan struct{}), ready: make(chan struct{})}
	}
	group, ctx := errgroup.WithContext(ctx)
	for i := range from.Boxes {
		b := &from.Boxes[i]
		group.Go(func() error {
			for _, d := range b.DependsOn {
				if err := all[d.Box].await(ctx, d.Condition); err != nil {
					return err
				}
			}
			return s.startBox(ctx, b, all[b.Name], i == 0, notify)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, b := range from.Boxes {
		s.boxes = append(s.boxes, all[b.Name].box)
	}
	return nil
}

func (st *starting) await(ctx context.Context, condition spec.Condition) error {
	reached := st.started
	if condition == spec.Healthy {
		reached = st.ready
	}
	select {
	case <-reached:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if condition != spec.Completed {
		return nil
	}
	select {
	case <-st.box.life.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if st.box.succeeded.Load() {
		return nil
	}
	return st.box.startFailure(ctx, context.Cause(st.box.life))
}

func (s *Sandbox) startBox(ctx context.Context, from *spec.Box, st *starting, isDefault bool, notify backend.Notify) error {
	pace := func(start func() error) error {
		return s.run.gate.Pace(ctx, s.plan.Memory() > 0, waitingFor(notify), start)
	}
	if s.traits.Remote {
		pace = func(start func() error) error { return start() }
	}
	err := pace(func() error {
		held, err := s.held.Start(ctx, from.Name)
		if err != nil {
			return fmt.Errorf("starting service %s: %w", from.Name, err)
		}
		st.box = s.newBox(from, held)
		if !st.box.config.NoGuest {
			_, err = st.box.guestFor(ctx, "")
		}
		return err
	})
	b := st.box
	if b == nil {
		return err
	}
	close(st.started)
	if check := mergeHealth(from.Health, b.config.Health); err == nil && check != nil {
		b.checking.Store(true)
		err = b.awaitHealth(ctx, check)
		b.checking.Store(false)
	} else if err == nil && !b.config.Idle && !s.traits.Machines {
		err = b.settle(ctx) // a whole machine is never at rest, so there the backend waits
	}
	// A helper service may do its job and exit, or be restarted by its runtime.
	restarts := from.Restart != "" && errors.Is(err, errGuestLost)
	if err != nil && (isDefault || !b.succeeded.Load() && !restarts) {
		return b.startFailure(ctx, err)
	}
	if err := b.tasks.apply(ctx); err != nil && b.life.Err() == nil {
		return fmt.Errorf("setting the process limit of service %s: %w", from.Name, err)
	}
	close(st.ready)
	return s.publish(ctx, b, from.Ports)
}

func (b *Box) settle(ctx context.Context) error {
	g, err := b.guestFor(ctx, "")
	if err == nil {
		_, err = b.call(ctx, g, &wire.Request{Op: wire.OpSettle, Wait: settleTime})
	}
	return err
}

// A startError says that a box did not come up.
type startError struct {
	message string
	plain   string // without anything that the box printed
}

func (e *startError) Error() string { return e.message }

// startFailure explains to the user, with the box's logs, why it did not come
// up. No agent has acted yet, so it is never an UnavailableError.
func (b *Box) startFailure(ctx context.Context, cause error) error {
	if _, fault := errors.AsType[*FaultError](cause); fault || ctx.Err() != nil {
		return cause
	}
	message := fmt.Sprintf("service %s did not start: %v", b.name, cause)
	plain := message
	if _, stopped := errors.AsType[*UnavailableError](cause); !stopped && b.checked.Load() {
		plain = fmt.Sprintf("service %s did not start: its health check failed", b.name)
	}
	if b.succeeded.Load() {
		message += `; give it a command that keeps running, such as "tail -f /dev/null"`
	}
	if logs, _ := b.held.Logs(ctx); termsafe.Tail(logs) != "" {
		message += "\n" + termsafe.Tail(logs)
	}
	return &startError{message, plain}
}
