package kubernetes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"paddock/internal/backendkit/container"
)

// The helper is a container of a stock image, in which Paddock acts before any workload does.
const (
	helperName = "paddock-helper"
	helperUser = 65531
	// filesDir is where the helper sees the files that it puts in place for a box.
	filesDir = "/.paddock-files"

	// holdScript waits to be released by SIGUSR1, and then runs its arguments.
	holdScript = `trap 'exit 1' TERM; trap 'kill $!; exec "$@"' USR1; sleep 2147483647 & wait`

	// releaseScript unpacks $0 bytes of a tar archive from its input, and releases the helper.
	releaseScript = `set -e; [ $0 = 0 ] || head -c $0 | tar -x -C /; echo released; while kill -USR1 1; do sleep 0.2; done`
)

// helperContainer returns a container of the helper image, with no privileges and small limits.
func (c *cluster) helperContainer(name string, command ...string) core.Container {
	return core.Container{
		Name:            name,
		Image:           c.HelperImage,
		ImagePullPolicy: core.PullIfNotPresent,
		Command:         escapeAll(command),
		Resources:       core.ResourceRequirements{Requests: cpuAndMemory("10m", "16Mi"), Limits: cpuAndMemory("1", "128Mi")},
		SecurityContext: unprivileged(),
	}
}

func cpuAndMemory(cpu, memory string) core.ResourceList {
	return core.ResourceList{core.ResourceCPU: resource.MustParse(cpu), core.ResourceMemory: resource.MustParse(memory)}
}

// unprivileged returns a security context that meets the "restricted" Pod Security Standard.
func unprivileged() *core.SecurityContext {
	return &core.SecurityContext{
		RunAsUser:                new(int64(helperUser)),
		RunAsGroup:               new(int64(helperUser)),
		RunAsNonRoot:             new(true),
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &core.Capabilities{Drop: []core.Capability{"ALL"}},
		SeccompProfile:           &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
	}
}

// rootWith returns a security context for root, with these capabilities and no others.
func rootWith(capabilities ...core.Capability) *core.SecurityContext {
	c := unprivileged()
	c.RunAsUser = new(int64(0))
	c.RunAsGroup = new(int64(0))
	c.RunAsNonRoot = new(false)
	c.Capabilities.Add = capabilities
	return c
}

// waitingHelper returns a helper that waits to be released, and then becomes the command.
func (c *cluster) waitingHelper(command ...string) core.Container {
	helper := c.helperContainer(helperName, append([]string{"sh", "-c", holdScript, "hold"}, command...)...)
	helper.VolumeMounts = []core.VolumeMount{{Name: programsVolume, MountPath: container.GuestDir}}
	return helper
}

// release gives the helper a tar archive, if there is one, and lets the pod go on.
func (p *pod) release(ctx context.Context, archive []byte) error {
	command := []string{"sh", "-c", releaseScript, fmt.Sprint(len(archive))}
	err := p.interact(ctx, helperName, command, func(stdin io.Writer, stdout *bufio.Reader) error {
		_, _ = stdin.Write(archive) // a failed write shows in the next read, with the reason
		if _, err := readLine(stdout); err != nil {
			return err
		}
		// Some runtimes end a program with its stream, so the stream stays open until the signal has worked.
		_, err := io.Copy(io.Discard, stdout)
		return err
	})
	if errors.Is(err, errContainerEnded) {
		return nil // the pod's status says how it ended
	}
	return err
}
