package proxmox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/guest/channel"
	"paddock/internal/guest/tarcopy"
	"paddock/internal/guest/wire"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// maxCopy bounds a bind mount, which is copied.
const maxCopy = wire.MaxBulk

// startGuest starts a guest for the backend's own use. A nil user is root.
func (b *box) startGuest(ctx context.Context, user *backend.User) (*channel.Guest, error) {
	return channel.Start(ctx, channel.Runtime{Outage: outage, Exchange: func(ctx context.Context, args []string, input []byte, limit int) ([]byte, error) {
		return b.agent.exchange(ctx, user, args, input, limit)
	}})
}

// A chore is a shell script with its input and arguments.
type chore struct {
	script string
	input  []byte
	args   []string
}

// furnish sets up what a compose file asks for beyond the VM itself, and finds the box's user.
func (b *box) furnish(ctx context.Context) error {
	chores, err := b.chores()
	if err != nil || chores == nil && b.box.User == "" && b.box.Groups == nil {
		return err
	}
	root, err := b.startGuest(ctx, nil)
	if err != nil {
		return err
	}
	for _, c := range chores {
		if err := c.do(ctx, root); err != nil {
			return fmt.Errorf("setting up %s: %w", c.args[0], err)
		}
	}
	if b.box.User == "" && b.box.Groups == nil {
		return nil
	}
	name := b.box.User
	if name == "" {
		name = "root"
	}
	found, err := root.Call(ctx, &wire.Request{Op: wire.OpLookup, Path: name, Groups: b.box.Groups})
	if err != nil {
		return err
	} else if found.Errno != "" {
		return b.sandbox.refuse(b.box.Key("user"), "%s", termsafe.Line(found.Message))
	}
	b.user = &backend.User{UID: found.User.UID, GID: found.User.GID, Groups: found.User.Groups}
	return nil
}

func (b *box) chores() (chores []chore, err error) {
	from := b.box
	add := func(script string, input []byte, args ...string) { chores = append(chores, chore{script, input, args}) }
	if b.windows {
		return nil, nil
	}
	var hosts []byte
	for _, h := range append(b.sandbox.peers(b.machine), from.Hosts...) {
		hosts = fmt.Appendf(hosts, "\n%s\t%s", h.Address, h.Name)
	}
	if hosts != nil {
		add(`cat >>"$1"`, append(hosts, '\n'), "/etc/hosts")
	}
	if from.Hostname != "" {
		add(`echo "$1" >/etc/hostname && echo "$1" >/proc/sys/kernel/hostname`, nil, from.Hostname)
	}
	for _, m := range from.Mounts {
		switch m.Kind {
		case spec.MountTmpfs:
			add(`mkdir -p "$1" && mount -t tmpfs -o "$2" tmpfs "$1"`, nil, m.Target, strings.Join(append([]string{"rw"}, m.Options...), ","))
		case spec.MountVolume:
			add(`mkdir -p "$1" && { [ "$2" = false ] || "$0" protect "$1"; }`, nil, m.Target, strconv.FormatBool(m.ReadOnly))
		case spec.MountBind:
			var archive limitedBuffer
			source, err := filepath.EvalSymlinks(m.Source)
			if err == nil {
				err = tarcopy.Pack(&archive, source)
			}
			if err != nil {
				return nil, b.sandbox.refuse(from.Key("volumes"), "copying %s: %v", m.Source, err)
			}
			add(`mkdir -p "${1%/*}/" && rm -rf "$1" && "$0" unpack "$1" && "$0" protect "$1"`, archive.data, strings.TrimRight(m.Target, "/"))
		}
	}
	for _, f := range from.Files {
		add(`mkdir -p "${1%/*}/" && (umask 077 && cat >"$1") && chown "$2" "$1" && chmod "$3" "$1" && "$0" protect "$1"`,
			f.Content, f.Path, fmt.Sprintf("%d:%d", f.UID, f.GID), fmt.Sprintf("%o", f.Mode))
	}
	if from.WorkDir != "" && from.WorkDir != "/tmp" {
		add(`mkdir -p "$1"`, nil, from.WorkDir)
	}
	return chores, nil
}

func (c chore) do(ctx context.Context, g *channel.Guest) error {
	id := g.NewID()
	defer g.Release(id)
	reply, err := g.Call(ctx, &wire.Request{Op: wire.OpStart, ID: id, Wait: time.Minute, Data: c.input, EOF: true, Command: wire.Command{
		Args: append([]string{"sh", "-c", c.script, container.GuestPath}, c.args...), Env: container.Environment(new(spec.Box), nil, ""), Dir: "/", Keep: 1024,
	}})
	if err == nil && (!reply.Done || reply.Code != 0) {
		err = fmt.Errorf("exit code %d: %s", reply.Code, termsafe.Line(reply.Message+string(bytes.Join(reply.Output[:], nil))))
	}
	return err
}

type limitedBuffer struct{ data []byte }

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if b.data = append(b.data, p...); len(b.data) > maxCopy {
		return 0, errors.New("it is over 16 MiB; put it in the VM's image, or in the sample's files")
	}
	return len(p), nil
}
