package box

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/backend"
	"paddock/internal/guest/client"
	"paddock/internal/run/fault"
	"paddock/internal/run/health"
	"paddock/internal/run/notices"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// settleTime bounds the wait for a main command to get going. One that fails
// at once should fail the start, and not be blamed on the agent later.
const settleTime = time.Second

// A startup tells the boxes that depend on one how far it has come.
type startup struct {
	spec      *spec.Box
	isDefault bool

	box            *Box // set before started is closed
	started, ready chan struct{}
}

// Start starts every box as soon as its dependencies allow, and returns when all are ready.
func (g *Group) Start(ctx context.Context, sandbox backend.Sandbox, notify backend.Notify) error {
	specs := g.Plan.Spec().Boxes
	startups := map[string]*startup{}
	for i := range specs {
		startups[specs[i].Name] = &startup{spec: &specs[i], isDefault: i == 0, started: make(chan struct{}), ready: make(chan struct{})}
	}
	all, ctx := errgroup.WithContext(ctx)
	for i := range specs {
		st := startups[specs[i].Name]
		all.Go(func() error {
			for _, d := range st.spec.DependsOn {
				if err := startups[d.Box].await(ctx, d.Condition); err != nil {
					return err
				}
			}
			return g.start(ctx, sandbox, st, notify)
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	boxes := make([]*Box, len(specs))
	for i := range specs {
		boxes[i] = startups[specs[i].Name].box
	}
	g.boxes.Store(&boxes)
	return nil
}

// await returns when the box meets a condition of depends_on.
func (st *startup) await(ctx context.Context, condition spec.Condition) error {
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
	case <-st.box.first.life.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if st.box.Succeeded() {
		return nil
	}
	return st.box.startFailure(ctx, st.box.Err())
}

// start takes one box from nothing to ready.
func (g *Group) start(ctx context.Context, sandbox backend.Sandbox, st *startup, notify backend.Notify) error {
	name := st.spec.Name
	err := g.paceStart(ctx, notify, func() error {
		started, err := sandbox.Start(ctx, name)
		if err != nil {
			return fmt.Errorf("starting service %s: %w", name, err)
		}
		st.box = newBox(g, st.spec, started)
		if st.box.first.config.NoGuest {
			return nil
		}
		return st.box.first.client.Start(ctx)
	})
	b := st.box
	if b == nil {
		return err
	}
	close(st.started)

	if err == nil {
		err = b.awaitReady(ctx)
	}
	// A service other than the default one may do its job and exit, or be restarted by its runtime.
	restarts := st.spec.Restart != "" && errors.Is(err, client.ErrGuestLost)
	excused := !st.isDefault && (b.Succeeded() || restarts)
	if err != nil && !excused {
		return b.startFailure(ctx, err)
	}
	if err := b.first.client.ApplyProcessLimit(ctx); err != nil && b.Err() == nil {
		return fmt.Errorf("setting the process limit of service %s: %w", name, err)
	}
	close(st.ready)
	return b.publishPorts(ctx)
}

// paceStart calls start when this machine has CPU to spare, if the box needs any.
func (g *Group) paceStart(ctx context.Context, notify backend.Notify, start func() error) error {
	if g.Plan.Traits.Remote {
		return start()
	}
	return g.Gate.Pace(ctx, g.Plan.Prepared.Memory() > 0, notices.Waiting(notify), start)
}

// awaitReady waits for the box's health check or, without one, for its main command to fall asleep.
func (b *Box) awaitReady(ctx context.Context) error {
	if check := health.Merge(b.spec.Health, b.first.config.Health); check != nil {
		return health.Wait(ctx, healthTarget{b}, check)
	}
	if b.first.canSettle() {
		return b.first.client.Settle(ctx, settleTime)
	}
	return nil
}

// A healthTarget runs a box's health checks. The audit log has only the first of them.
type healthTarget struct{ box *Box }

var _ health.Box = healthTarget{}

func (t healthTarget) Exec(ctx context.Context, cmd client.Command) (*client.Result, error) {
	if err := cmd.Check(); err != nil {
		return nil, err
	}
	if t.box.healthChecked.Swap(true) {
		return t.box.first.exec(ctx, cmd)
	}
	record := describe(&Command{Command: cmd, Trusted: true})
	record.Origin = originHealth
	record.Args = cmd.Args[:1] // a check's arguments come from the spec, and often hold a password
	return t.box.probe(record, func() (*client.Result, error) { return t.box.first.exec(ctx, cmd) })
}

func (t healthTarget) Connect(ctx context.Context, port uint16, in io.Reader, out io.Writer) error {
	return t.box.connect(ctx, port, in, out)
}

// startFailure explains to the user, with the box's logs, why it did not come up.
func (b *Box) startFailure(ctx context.Context, cause error) error {
	if fault.Is(cause) || ctx.Err() != nil {
		return cause
	}
	message := fmt.Sprintf("service %s did not start: %v", b.Name(), cause)
	redacted := message
	if !fault.IsUnavailable(cause) && b.healthChecked.Load() {
		redacted = fmt.Sprintf("service %s did not start: its health check failed", b.Name())
	}
	if b.Succeeded() {
		message += `; give it a command that keeps running, such as "tail -f /dev/null"`
	}
	logs, _ := b.first.backend.Logs(ctx)
	if tail := termsafe.Tail(logs); tail != "" {
		message += "\n" + tail
	}
	return &fault.StartError{Message: message, Redacted: redacted}
}
