package proxmox

import (
	"bytes"
	"cmp"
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

// maxBindMount bounds the archive of a bind mount, which is copied into the VM.
const maxBindMount = wire.MaxBulk

// The scripts that provision a VM. In each, $0 is the guest program and $1 is what the script sets up.
// The guest's "protect" makes a path read-only.
const (
	appendScript    = `cat >>"$1"`
	hostnameScript  = `echo "$1" >/etc/hostname && echo "$1" >/proc/sys/kernel/hostname`
	directoryScript = `mkdir -p "$1"`
	// $2 is the mount's options.
	tmpfsScript = `mkdir -p "$1" && mount -t tmpfs -o "$2" tmpfs "$1"`
	// $2 says whether the volume is read-only.
	volumeScript = `mkdir -p "$1" && { [ "$2" = false ] || "$0" protect "$1"; }`
	// The input is an archive.
	bindScript = `mkdir -p "${1%/*}/" && rm -rf "$1" && "$0" unpack "$1" && "$0" protect "$1"`
	// The input is the file's content, $2 its owner and $3 its mode.
	fileScript = `mkdir -p "${1%/*}/" && (umask 077 && cat >"$1") && chown "$2" "$1" && chmod "$3" "$1" && "$0" protect "$1"`
)

// A setupTask is one run of such a script, as root.
type setupTask struct {
	script string
	args   []string
	input  []byte
}

// startGuest starts a guest for the backend's own use. A nil user is root.
func (b *box) startGuest(ctx context.Context, user *backend.User) (*channel.Guest, error) {
	exchange := func(ctx context.Context, args []string, input []byte, limit int) ([]byte, error) {
		return b.agent.exchange(ctx, user, args, input, limit)
	}
	return channel.Start(ctx, channel.Runtime{Outage: maxOutage, Exchange: exchange})
}

// provision sets up what a compose file asks for beyond the VM itself, and looks up the box's user.
func (b *box) provision(ctx context.Context) error {
	tasks, err := b.setupTasks()
	if err != nil {
		return err
	}
	statesUser := b.spec.User != "" || b.spec.Groups != nil
	if len(tasks) == 0 && !statesUser {
		return nil
	}
	root, err := b.startGuest(ctx, nil)
	if err != nil {
		return err
	}
	for _, task := range tasks {
		if err := task.run(ctx, root); err != nil {
			return fmt.Errorf("setting up %s: %w", task.args[0], err)
		}
	}
	if statesUser {
		b.user, err = b.lookUpUser(ctx, root)
	}
	return err
}

func (b *box) lookUpUser(ctx context.Context, root *channel.Guest) (*backend.User, error) {
	reply, err := root.Call(ctx, &wire.Request{Op: wire.OpLookup, Path: cmp.Or(b.spec.User, "root"), Groups: b.spec.Groups})
	if err != nil {
		return nil, err
	}
	if reply.Errno != "" {
		return nil, b.sandbox.refuse(b.spec.Key("user"), "%s", termsafe.Line(reply.Message))
	}
	return &backend.User{UID: reply.User.UID, GID: reply.User.GID, Groups: reply.User.Groups}, nil
}

// setupTasks lists what to do in the VM, in order. On Windows there is nothing to do.
func (b *box) setupTasks() ([]setupTask, error) {
	if b.windows {
		return nil, nil
	}
	var tasks []setupTask
	add := func(script string, input []byte, args ...string) {
		tasks = append(tasks, setupTask{script: script, args: args, input: input})
	}
	if hosts := append(b.peers(), b.spec.Hosts...); len(hosts) > 0 {
		add(appendScript, hostsLines(hosts), "/etc/hosts")
	}
	if b.spec.Hostname != "" {
		add(hostnameScript, nil, b.spec.Hostname)
	}
	for _, m := range b.spec.Mounts {
		switch m.Kind {
		case spec.MountTmpfs:
			options := append([]string{"rw"}, m.Options...)
			add(tmpfsScript, nil, m.Target, strings.Join(options, ","))
		case spec.MountVolume:
			add(volumeScript, nil, m.Target, strconv.FormatBool(m.ReadOnly))
		case spec.MountBind:
			archive, err := packBindMount(m.Source)
			if err != nil {
				return nil, b.sandbox.refuse(b.spec.Key("volumes"), "copying %s: %v", m.Source, err)
			}
			add(bindScript, archive, strings.TrimRight(m.Target, "/"))
		}
	}
	for _, f := range b.spec.Files {
		add(fileScript, f.Content, f.Path, fmt.Sprintf("%d:%d", f.UID, f.GID), fmt.Sprintf("%o", f.Mode))
	}
	if dir := b.spec.WorkDir; dir != "" && dir != "/tmp" {
		add(directoryScript, nil, dir)
	}
	return tasks, nil
}

// hostsLines returns what to append to /etc/hosts. It starts with a line break, which the file's last line may lack.
func hostsLines(hosts []spec.Host) []byte {
	lines := []byte("\n")
	for _, h := range hosts {
		lines = fmt.Appendf(lines, "%s\t%s\n", h.Address, h.Name)
	}
	return lines
}

func (t setupTask) run(ctx context.Context, guest *channel.Guest) error {
	id := guest.NewID()
	defer guest.Release(id)
	command := wire.Command{
		Args: append([]string{"sh", "-c", t.script, container.GuestPath}, t.args...),
		Env:  container.Environment(new(spec.Box), nil, ""),
		Dir:  "/",
		Keep: 1024,
	}
	reply, err := guest.Call(ctx, &wire.Request{Op: wire.OpStart, ID: id, Wait: time.Minute, Data: t.input, EOF: true, Command: command})
	if err != nil {
		return err
	}
	if !reply.Done || reply.Code != 0 {
		output := bytes.Join(reply.Output[:], nil)
		return fmt.Errorf("exit code %d: %s", reply.Code, termsafe.Line(reply.Message+string(output)))
	}
	return nil
}

// packBindMount returns an archive of a file or directory. Like a real mount, it follows a link at the source.
func packBindMount(source string) ([]byte, error) {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return nil, err
	}
	var archive bindMountBuffer
	if err := tarcopy.Pack(&archive, source); err != nil {
		return nil, err
	}
	return archive.data, nil
}

// A bindMountBuffer fails once it has more than maxBindMount.
type bindMountBuffer struct{ data []byte }

func (b *bindMountBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > maxBindMount {
		return 0, errors.New("it is over 16 MiB; put it in the VM's image, or in the sample's files")
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
