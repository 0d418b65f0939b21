//go:build linux

package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/util/termsafe"
)

// boot starts the box, and its kernel if the box is the first there. The guest's
// init holds the box still until the last of its settings are in force.
func (b *box) boot(ctx context.Context) error {
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	b.first = ours
	err = b.launch(ctx, theirs)
	theirs.Close()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, b.kernel.kill)()
	gate := []byte{0}
	if _, err := ours.Read(gate); err != nil {
		return b.bootFailure(ctx)
	}
	if err := b.watchHostProcesses(); err != nil {
		return err
	}
	if err := b.configure(ctx); err != nil {
		return err
	}
	_, err = ours.Write(gate)
	return err
}

// launch runs runsc for the box, whose init gets channel as its descriptor 3.
func (b *box) launch(ctx context.Context, channel *os.File) error {
	k := b.kernel
	folder, err := os.Open(k.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	var output *os.File
	if b.logs, output, err = newLogTail(); err != nil {
		return err
	}
	defer output.Close()
	// Always a pipe: a box must not hold a descriptor of the host's /dev/null.
	input, keep, err := os.Pipe()
	if err != nil {
		return err
	}
	defer input.Close()
	b.keepStdin = keep
	if !b.spec.OpenStdin && !b.spec.Terminal {
		keep.Close()
	}

	cmd := b.runsc(folder, "--panic-log="+filepath.Join(k.dir, panicLog), "run", "--bundle="+b.dir)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, output, output
	if b.bootsKernel() {
		cmd.Args = append(cmd.Args, "--pass-fd=4:3", b.id)
		cmd.ExtraFiles = append(cmd.ExtraFiles, channel)
		return k.launch(cmd)
	}
	if err := b.call(ctx, "Expect", boxRequest{files: []*os.File{channel}}, nil); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, k.kill)()
	cmd.Args = append(cmd.Args, "--detach", b.id)
	if err := k.join(cmd); err != nil {
		return b.bootFailure(ctx)
	}
	return nil
}

func (b *box) bootsKernel() bool { return b.id == b.kernel.id }

// lastWordsTime is how long runsc gets to say why a box did not boot.
const lastWordsTime = 5 * time.Second

func (b *box) bootFailure(ctx context.Context) error {
	select {
	case <-b.logs.closed:
	case <-time.After(lastWordsTime):
	case <-ctx.Done():
		return ctx.Err()
	}
	complaint := termsafe.Tail(append(b.logs.bytes(), b.kernel.panicked()...))
	return fmt.Errorf("gVisor did not start; \"paddock doctor\" checks this machine\n%s", complaint)
}

// configure plugs the box into its switches, and makes the mounts read-only that could not start so.
func (b *box) configure(ctx context.Context) error {
	var request boxRequest
	if b.spec.ReadOnly {
		// gVisor's own read-only root has no layer for /etc/hosts and mount points.
		request.ReadOnly = []string{"/"}
	}
	for _, m := range b.resolved {
		if m.sharedFolder && m.ReadOnly {
			request.ReadOnly = append(request.ReadOnly, m.Target)
		}
	}
	for _, l := range b.links {
		ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
		if err != nil {
			return err
		}
		defer theirs.Close()
		if err := l.network.Attach(l.Address.Addr(), ours); err != nil {
			return errors.Join(err, ours.Close())
		}
		request.Links = append(request.Links, l.boxLink)
		request.files = append(request.files, theirs)
	}
	return b.call(ctx, "Configure", request, nil)
}
