package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/backendkit/container"
	"paddock/internal/util/ringbuf"
)

// A box is a machine that has started.
type box struct {
	*machine
	user *backend.User // nil for root

	// ended is closed once exit is set, by the end of the main command.
	ended chan struct{}
	exit  backend.Exit

	mu       sync.Mutex
	log      *ringbuf.Buffer
	restores int
}

func (m *machine) start(ctx context.Context) (*box, error) {
	b := &box{machine: m, ended: make(chan struct{}), log: ringbuf.New(container.LogSize)}
	err := m.boot(ctx, guestProgram)
	if err != nil || m.agent == nil {
		return b, err
	}
	for _, step := range []func(context.Context) error{b.awaitAddresses, b.probe, b.furnish, b.startMain} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (b *box) Config() backend.Config {
	from, v := b.box, b.server
	c := backend.Config{
		Env: container.Environment(from, nil, cmp.Or(from.Hostname, from.Name)), WorkDir: cmp.Or(from.WorkDir, "/"),
		Idle: container.MainCommand(from, nil, nil) == nil, Windows: b.windows, NoGuest: b.agent == nil, Bulky: true, OneUser: b.windows,
		Console: fmt.Sprintf("https://%s/?console=kvm&novnc=1&vmid=%d&node=%s", net.JoinHostPort(v.Host, strconv.Itoa(v.Port)), b.id, v.Node),
	}
	if b.windows {
		c.Env, c.WorkDir = container.Variables(from.Env), cmp.Or(from.WorkDir, `C:\`)
	}
	return c
}

func (*box) Guest(context.Context, *backend.User, ...string) (io.ReadWriteCloser, error) {
	return nil, errors.ErrUnsupported
}

func (b *box) Exchange(ctx context.Context, user *backend.User, args []string, input []byte, limit int) ([]byte, error) {
	select {
	case <-b.ended:
		return nil, errors.New("the box has ended")
	default:
		return b.agent.exchange(ctx, cmp.Or(user, b.user), args, input, limit)
	}
}

func (b *box) Logs(context.Context) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.Bytes(), nil
}

func (b *box) Wait(ctx context.Context) (backend.Exit, error) {
	exit, err := b.watch(ctx, b.ended)
	select {
	case <-b.ended:
		return b.exit, nil
	default:
		return exit, err
	}
}

// Snapshot implements ability.Snapshotter.
func (b *box) Snapshot(ctx context.Context, name string) error {
	return b.pause(ctx, func() error {
		err := b.server.api.Task(ctx, http.MethodPost, b.path()+"/snapshot", pve.Params{"snapname": name, "vmstate": true})
		if pve.Exists(err) { // from a request whose reply was lost
			_, err = b.unlocked(ctx)
		}
		return explain(err)
	})
}

// Restore implements ability.Snapshotter.
func (b *box) Restore(ctx context.Context, name string) error {
	return b.pause(ctx, func() error {
		b.mu.Lock()
		b.restores++
		b.mu.Unlock()
		err := b.server.api.Task(ctx, http.MethodPost, b.path()+"/snapshot/"+name+"/rollback", nil)
		if err != nil || b.agent == nil {
			return err
		}
		return b.agent.await(ctx, b.server.settings.BootTime)
	})
}

// pause keeps calls, and the watch, away from the VM. No snapshot can then name a disc that is about to be deleted.
func (m *machine) pause(ctx context.Context, do func() error) error {
	m.saving.Lock()
	defer m.saving.Unlock()
	if a := m.agent; a != nil {
		if a.driving.Acquire(ctx, 1) != nil {
			return context.Cause(ctx)
		}
		defer a.driving.Release(1)
		a.paused.Add(1)
		defer a.paused.Add(1)
	}
	return do()
}
