package kubernetes

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/util/ringbuf"
	"paddock/internal/util/termsafe"
)

// A box is the workload's container in a pod.
type box struct {
	*blueprint
	config backend.Config
}

func (b *box) Config() backend.Config { return b.config }

// A description is what the guest finds in a container.
type description struct {
	workDir  string
	switches bool
	user     string // as uid:gid,group,...
	env      []string
}

func (b *blueprint) describe(ctx context.Context, user string, groups []string) (d description, err error) {
	err = b.pod.converse(ctx, b.container, []string{container.GuestPath, "describe", user, strings.Join(groups, ",")}, func(_ io.Writer, from *bufio.Reader) error {
		text, err := io.ReadAll(from)
		fields := strings.Split(string(text), "\x00")
		if err != nil || len(fields) < 4 || fields[len(fields)-1] != "" {
			return cmp.Or(err, io.EOF)
		}
		d = description{fields[0], fields[1] == "true", fields[2], fields[3 : len(fields)-1]}
		return nil
	})
	return d, err
}

// open returns the box of a container that has started, though it may have ended too.
func (b *blueprint) open(ctx context.Context) (*box, error) {
	d, err := b.describe(ctx, "", nil)
	if err != nil && !errors.Is(err, errEnded) {
		return nil, fmt.Errorf("asking for its environment: %w", err)
	}
	return &box{b, backend.Config{Env: d.env, WorkDir: cmp.Or(d.workDir, "/"), Idle: b.idle, OneUser: !d.switches}}, nil
}

func (b *box) Guest(ctx context.Context, user *backend.User, args ...string) (io.ReadWriteCloser, error) {
	name, groups := b.user, b.groups
	if user != nil && !b.config.OneUser {
		name, groups = fmt.Sprintf("%d:%d", user.UID, user.GID), nil
		for _, g := range user.Groups {
			groups = append(groups, fmt.Sprint(g))
		}
	}
	conn, err := b.pod.exec(ctx, b.container, slices.Concat([]string{container.GuestPath, "as", name, strings.Join(groups, ",")}, args)...)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (b *box) Wait(ctx context.Context) (exit backend.Exit, err error) {
	var unlinked time.Time
	err = b.pod.await(ctx, func(state *core.Pod, gone, _ bool) (bool, error) {
		ended, why := stateOf(state, b.container).Terminated, lost(state, gone)
		switch {
		case overQuota.MatchString(state.Status.Message):
			exit = backend.Exit{Code: 137, OutOfDisk: true}
		case errors.Is(why, errDeleted):
			exit = backend.Exit{Code: 137, Outside: true}
		case why != nil:
			return false, why
		case ended != nil && containsAny(ended.Reason, "Unknown"):
			return false, fmt.Errorf("its node restarted, or lost its container (%s)", termsafe.Line(ended.Message))
		case ended != nil:
			exit = backend.Exit{Code: int(ended.ExitCode), OutOfMemory: slices.ContainsFunc(statuses(state), func(c core.ContainerStatus) bool {
				return c.State.Terminated != nil && c.State.Terminated.Reason == "OOMKilled"
			})}
			// gVisor's shim has no other word for the loss of its kernel.
			if class := b.manifest.(*core.Pod).Spec.RuntimeClassName; exit == (backend.Exit{Code: 128}) && (class == nil || *class != "runc") {
				return false, errors.New("it ended with code 128, as when its runtime is killed or crashes")
			}
		case stateOf(state, linkName).Terminated == nil:
			return false, nil
		default:
			// Under gVisor all of a pod ends together, and the box's own end says more.
			if unlinked = cmp.Or(unlinked, time.Now()); time.Since(unlinked) > lookTime/2 {
				return false, errors.New("its link to the gateway ended")
			}
			return false, nil
		}
		return true, nil
	})
	return exit, err
}

func (b *box) Logs(ctx context.Context) ([]byte, error) { return b.pod.logs(ctx, b.container) }

func (p *pod) logs(ctx context.Context, name string) ([]byte, error) {
	// The limit cuts the end off, so it is far above what so few lines should hold.
	text, err := p.run.client.Get().AbsPath(p.collection, p.GetName(), "log").
		Param("container", name).Param("tailLines", "500").Param("limitBytes", fmt.Sprint(16<<20)).Stream(quiet(ctx))
	if err != nil {
		return nil, err
	}
	defer text.Close()
	tail := ringbuf.New(container.LogSize)
	_, err = io.Copy(tail, text)
	return bytes.Clone(tail.Bytes()), err
}
