package kubernetes

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"paddock/internal/assets"
	"paddock/internal/backendkit/container"
	"paddock/internal/util/once"
	"paddock/internal/util/termsafe"
)

// The helper is a container of a stock image, in which Paddock acts before any workload does.
const (
	helperName = "paddock-helper"
	helperUser = 65531
	// filesFolder is where it sees the files that it puts in place for a box.
	filesFolder = "/.paddock-files"

	// holdScript waits to be released, and then runs its arguments.
	holdScript = `trap 'exit 1' TERM; trap 'kill $!; exec "$@"' USR1; sleep 2147483647 & wait`

	// receiveScript puts the program that it is named for in the pod's volume, from
	// the helper's own image or else from its input, and then runs its arguments.
	receiveScript = `set -e; to=` + container.GuestFolder + `/$0; new=$to.$$
uname -m; read -r size sum
whole() { echo "$sum  $new" | sha256sum -c >/dev/null 2>&1; }
cp /paddock/$0 $new 2>/dev/null && whole && echo have || { rm -f $new; echo send; head -c $size | gunzip >$new; }
whole || { echo "the program did not arrive whole" >&2; exit 1; }
chmod 111 $new; mv -f $new $to; echo placed; exec "$@"`

	// releaseScript unpacks as many bytes of a tar archive as it is named for, and releases the helper.
	releaseScript = `set -e; [ $0 = 0 ] || head -c $0 | tar -x -C /; echo released; while kill -USR1 1; do sleep 0.2; done`
)

// helper returns a container of the helper image, with no rights and little to spend.
func (c *cluster) helper(name string, command ...string) core.Container {
	return core.Container{
		Name: name, Image: c.HelperImage, ImagePullPolicy: core.PullIfNotPresent, Command: escape(command),
		Resources: core.ResourceRequirements{
			Requests: core.ResourceList{core.ResourceCPU: resource.MustParse("10m"), core.ResourceMemory: resource.MustParse("16Mi")},
			Limits:   core.ResourceList{core.ResourceCPU: resource.MustParse("1"), core.ResourceMemory: resource.MustParse("128Mi")},
		},
		SecurityContext: &core.SecurityContext{
			RunAsUser: new(int64(helperUser)), RunAsGroup: new(int64(helperUser)), RunAsNonRoot: new(true),
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &core.Capabilities{Drop: []core.Capability{"ALL"}}, SeccompProfile: &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
		},
	}
}

// holder returns a helper that waits, and then becomes the command.
func (c *cluster) holder(command ...string) core.Container {
	h := c.helper(helperName, append([]string{"sh", "-c", holdScript, "hold"}, command...)...)
	h.VolumeMounts = []core.VolumeMount{{Name: programsVolume, MountPath: container.GuestFolder}}
	return h
}

// asRoot gives a helper root, with these capabilities and no others.
func asRoot(c *core.Container, capabilities ...core.Capability) {
	s := c.SecurityContext
	s.RunAsUser, s.RunAsGroup, s.RunAsNonRoot, s.Capabilities.Add = new(int64(0)), new(int64(0)), new(false), capabilities
}

// talkTime bounds one conversation with a helper, besides the probe's own time.
const talkTime = 2 * time.Minute

// converse runs a command in a container, and tries again if the way there breaks.
// It gives up once the container has ended, with errEnded.
func (p *pod) converse(ctx context.Context, name string, command []string, talk func(io.Writer, *bufio.Reader) error) error {
	begun := time.Now()
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		attempt, cancel := context.WithTimeout(ctx, talkTime+p.run.probeTime)
		conn, err := p.exec(attempt, name, command...)
		if err == nil {
			context.AfterFunc(attempt, func() { conn.Close() })
			err = conn.explain(talk(conn, bufio.NewReader(io.LimitReader(conn, 8<<20))))
		}
		cancel()
		_, refused := errors.AsType[*programError](err)
		_, forbidden := errors.AsType[*rightsError](err)
		if err == nil || refused || forbidden || time.Since(begun) > min(outage, p.run.StartTime) {
			return err
		} else if !sleep(ctx, pause) {
			return context.Cause(ctx)
		}
		if state, gone, _ := p.latest(); lost(state, gone) != nil || stateOf(state, name).Terminated != nil {
			return errors.Join(errEnded, lost(state, gone))
		}
	}
}

var errEnded = errors.New("its container ended")

func line(from *bufio.Reader) (string, error) {
	text, err := from.ReadString('\n')
	return strings.TrimSpace(text), err
}

// A program is one of Paddock's, as it is sent.
type program struct {
	packed []byte
	sum    [sha256.Size]byte
}

var programs once.Map[program]

func findProgram(ctx context.Context, name, machine string) (program, error) {
	arch := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine]
	if arch == "" {
		return program{}, &programError{"its node is a " + termsafe.Line(machine) + "; choose an amd64 or arm64 one with nodeSelector"}
	}
	return programs.Get(ctx, name+arch, func() (program, error) {
		packed, plain, err := assets.Packed(name, arch)
		if err != nil {
			return program{}, &programError{err.Error()}
		}
		return program{packed, sha256.Sum256(plain)}, nil
	})
}

// deliver puts the guest or the gateway in a pod whose helper waits. It then runs
// a command there, and returns the first line of that.
func (p *pod) deliver(ctx context.Context, name string, command ...string) (answer string, err error) {
	select {
	case p.run.deliveries <- struct{}{}:
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	// A node that is stuck keeps its turn only for a while.
	pass := sync.OnceFunc(func() { <-p.run.deliveries })
	defer time.AfterFunc(lookTime, pass).Stop()
	defer pass()
	err = p.converse(ctx, helperName, append([]string{"sh", "-c", receiveScript, "paddock-" + name}, command...), func(to io.Writer, from *bufio.Reader) error {
		if err := transfer(ctx, name, to, from); err != nil {
			return err
		}
		pass()
		answer, err = line(from)
		return err
	})
	return answer, err
}

func transfer(ctx context.Context, name string, to io.Writer, from *bufio.Reader) error {
	machine, err := line(from)
	if err != nil {
		return err
	}
	found, err := findProgram(ctx, name, machine)
	if err != nil {
		return err
	}
	// A failed write shows in the next read, with the reason.
	_, _ = fmt.Fprintf(to, "%d %x\n", len(found.packed), found.sum)
	wish, err := line(from)
	if err != nil {
		return err
	} else if wish == "send" {
		_, _ = to.Write(found.packed)
	}
	_, err = line(from)
	return err
}

// release gives the helper a tar archive, if there is one, and lets the pod go on.
func (p *pod) release(ctx context.Context, archive []byte) error {
	err := p.converse(ctx, helperName, []string{"sh", "-c", releaseScript, fmt.Sprint(len(archive))}, func(to io.Writer, from *bufio.Reader) error {
		_, _ = to.Write(archive)
		if _, err := line(from); err != nil {
			return err
		}
		// Some runtimes end a program with its stream, so that stays until the signal has worked.
		_, err := io.Copy(io.Discard, from)
		return err
	})
	if errors.Is(err, errEnded) {
		return nil // the pod's status says how
	}
	return err
}
