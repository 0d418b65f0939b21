package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/guest/passwd"
	"paddock/internal/util/ringbuf"
)

// A box is a container that has been started.
type box struct {
	*connection
	id, started string
	group       string // its control group, if that is on this machine
	from        blueprint
	halted      atomic.Bool // Paddock itself stopped it
	terminal    bool
	extraGroups int
	config      backend.Config
	entered     atomic.Bool // a guest has run, so the agent may have
}

func (b *box) Config() backend.Config { return b.config }

func (b *box) Guest(ctx context.Context, user *backend.User, args ...string) (io.ReadWriteCloser, error) {
	options := client.ExecCreateOptions{Cmd: append([]string{container.GuestPath}, args...), WorkingDir: "/", AttachStdin: true, AttachStdout: true}
	// The engine adds a user's other groups only when it is given no group.
	if user != nil && len(user.Groups) > 1+b.extraGroups {
		options.User = fmt.Sprint(user.UID)
	} else if user != nil {
		options.User = fmt.Sprintf("%d:%d", user.UID, user.GID)
	}
	entered := b.entered.Swap(true)
	if entered && b.obstructed(ctx) {
		return nil, backend.ErrObstructed
	}
	created, err := b.ExecCreate(ctx, b.id, options)
	if err != nil {
		return nil, err
	}
	s, err := hijack(ctx, func() (client.HijackedResponse, error) {
		attached, err := b.ExecAttach(ctx, created.ID, client.ExecAttachOptions{})
		return attached.HijackedResponse, err
	})
	if err != nil {
		return nil, err
	}
	if s.notStarted = engineFailed; entered {
		s.notStarted = func(complaint string) error { return b.notStarted(ctx, complaint) }
	}
	return s, nil
}

// obstructed reports whether the agent has put a pipe or the like where the
// engine looks for users. The engine would wait on it for ever.
func (b *box) obstructed(ctx context.Context) bool {
	stat := func(path string) moby.PathStat {
		found, _ := b.ContainerStatPath(ctx, b.id, client.ContainerStatPathOptions{Path: path})
		return found.Stat
	}
	return slices.ContainsFunc([]string{"/etc/passwd", "/etc/group"}, func(path string) bool {
		found := stat(path)
		if found.LinkTarget != "" {
			found = stat(found.LinkTarget)
		}
		return !found.Mode.IsRegular() || found.Size > passwd.MaxFileSize
	})
}

// outage is how long the engine may be unreachable before a box counts as lost.
const outage = 30 * time.Second

func (b *box) Wait(ctx context.Context) (backend.Exit, error) {
	// Set while the engine cannot be reached. A container that stopped
	// meanwhile probably stopped with the engine.
	var downSince time.Time
	for {
		found, err := b.ContainerInspect(ctx, b.id, client.ContainerInspectOptions{})
		state := found.Container.State
		switch {
		case ctx.Err() != nil:
			return backend.Exit{}, ctx.Err()
		case errdefs.IsNotFound(err):
			return backend.Exit{}, errors.New("its container was removed")
		case err == nil && !downSince.IsZero() && (!state.Running || state.StartedAt != b.started):
			return backend.Exit{}, errors.New("its container stopped while the Docker engine was away")
		case err == nil && !state.Running:
			return b.exit(ctx, state)
		case err == nil:
			downSince, b.started = time.Time{}, state.StartedAt
			// For a container that restarts, this returns at each exit.
			result := b.ContainerWait(ctx, b.id, client.ContainerWaitOptions{Condition: moby.WaitConditionNotRunning})
			select {
			case <-result.Result:
				if state.Restarting {
					time.Sleep(100 * time.Millisecond)
				}
				continue
			case <-result.Error: //nolint:errcheck // the next look at the container says what is wrong
			}
		case !downSince.IsZero() && time.Since(downSince) > outage:
			return backend.Exit{}, fmt.Errorf("cannot reach the Docker engine: %w", err)
		}
		if downSince.IsZero() {
			downSince = time.Now()
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
		}
	}
}

// exit asks the engine whether it signalled the container, as it does for
// "docker stop" and when it shuts down. The exit code cannot tell.
func (b *box) exit(ctx context.Context, state *moby.State) (backend.Exit, error) {
	exit := backend.Exit{Code: state.ExitCode, OutOfMemory: state.OOMKilled && state.ExitCode != 0}
	if b.halted.Load() {
		return exit, nil
	}
	info, err := b.Info(ctx, client.InfoOptions{})
	if err != nil {
		return exit, fmt.Errorf("cannot ask the Docker engine why it stopped: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events := b.Events(ctx, client.EventsListOptions{
		Since: state.StartedAt, Until: info.Info.SystemTime, Filters: client.Filters{}.Add("container", b.id).Add("event", "kill"),
	})
	select {
	case <-events.Messages:
		exit.Outside = true
	case err := <-events.Err:
		if !errors.Is(err, io.EOF) {
			return exit, fmt.Errorf("cannot ask the Docker engine why it stopped: %w", err)
		}
	}
	return exit, nil
}

func (b *box) Logs(ctx context.Context) ([]byte, error) {
	body, err := b.ContainerLogs(ctx, b.id, client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true, Tail: "5000"})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	tail := ringbuf.New(container.LogSize)
	if b.terminal {
		_, err = io.Copy(tail, body)
	} else {
		_, err = stdcopy.StdCopy(tail, tail, body)
	}
	return tail.Bytes(), err
}
