package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/netip"

	"github.com/containerd/errdefs"
	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"paddock/backend"
	"paddock/internal/assets"
	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/bridge"
	"paddock/internal/gateway/control"
	"paddock/internal/gateway/proxy"
	"paddock/internal/gateway/topology"
	"paddock/internal/run/state"
)

const gatewayProgram = "paddock-gateway"

// networkGuard returns the run's container that isolates bridges or, with more
// rights, the one that also holds gateways. It starts a new one if that has ended.
func (r *run) networkGuard(ctx context.Context, withGateways bool) (*bridge.Client, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if guard := r.networkGuards[withGateways]; guard != nil && !guard.Lost() {
		return guard, nil
	}
	conn, err := r.startNetworkGuard(ctx, withGateways)
	if err != nil {
		return nil, fmt.Errorf("starting the container that guards the networks: %w", err)
	}
	guard := bridge.NewClient(conn)
	r.networkGuards[withGateways] = guard
	return guard, nil
}

// gatewayImage returns an image that holds only the gateway's program, so that nothing of an
// eval's runs with its rights. The image is named by its content, and stays on the engine for later runs.
func (c *connection) gatewayImage(ctx context.Context) (string, error) {
	program, err := assets.Gateway(platform(c.info.Architecture).Architecture)
	if err != nil {
		return "", err
	}
	name := fmt.Sprintf("localhost/%s:%.8x", gatewayProgram, sha256.Sum256(program))
	if _, err := c.ImageInspect(ctx, name); !errdefs.IsNotFound(err) {
		return name, err
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	if err := writeTarFile(archive, tar.Header{Name: gatewayProgram, Mode: 0o555}, program); err != nil {
		return "", err
	}
	if err := archive.Close(); err != nil {
		return "", err
	}
	progress, err := c.ImageImport(ctx, client.ImageImportSource{Source: &layer, SourceName: "-"}, name, client.ImageImportOptions{})
	if err != nil {
		return "", err
	}
	defer progress.Close()
	_, err = io.Copy(io.Discard, progress)
	return name, err
}

func (r *run) networkGuardOptions(image string, withGateways bool) client.ContainerCreateOptions {
	host := &moby.HostConfig{
		NetworkMode:    "host",
		UsernsMode:     "host",
		CapDrop:        []string{"ALL"},
		CapAdd:         []string{"NET_ADMIN"},
		SecurityOpt:    []string{"no-new-privileges"},
		ReadonlyRootfs: true,
		AutoRemove:     true,
		Init:           new(false),
		LogConfig:      moby.LogConfig{Type: "none"},
	}
	role := "wall"
	if withGateways {
		role = "gateway"
		// SYS_ADMIN is for making network namespaces.
		host.CapAdd = append(host.CapAdd, "NET_RAW", "NET_BIND_SERVICE", "SYS_ADMIN")
	}
	if container.IsGVisor(r.info.DefaultRuntime) {
		host.Runtime = "runc" // the program must talk to the host's own kernel
	}
	return client.ContainerCreateOptions{
		Name:       "paddock-" + r.id + "-" + role + "-" + state.NewID()[:4],
		HostConfig: host,
		Config: &moby.Config{
			Image:        image,
			Entrypoint:   []string{"/" + gatewayProgram},
			Labels:       r.labels(),
			OpenStdin:    true,
			StdinOnce:    true,
			AttachStdin:  true,
			AttachStdout: true,
			AttachStderr: true,
		},
	}
}

// startNetworkGuard starts a container that ends and removes itself when the returned connection closes.
func (r *run) startNetworkGuard(ctx context.Context, withGateways bool) (io.ReadWriteCloser, error) {
	ctx, cancel := withoutCancel(ctx)
	defer cancel()
	image, err := r.gatewayImage(ctx)
	if err != nil {
		return nil, err
	}
	created, err := r.ContainerCreate(ctx, r.networkGuardOptions(image, withGateways))
	if err != nil {
		return nil, err
	}
	attached, err := hijack(ctx, func() (client.HijackedResponse, error) {
		options := client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true}
		attached, err := r.ContainerAttach(ctx, created.ID, options)
		return attached.HijackedResponse, err
	})
	if err != nil {
		return nil, err
	}
	if _, err := r.ContainerStart(ctx, created.ID, client.ContainerStartOptions{}); err != nil {
		attached.Close()
		return nil, err
	}
	return attached, nil
}

func (s *sandbox) gated() bool { return len(topology.Gated(s.spec)) > 0 }

// isolateBridges cuts the closed networks among those named off from the engine's host.
func (s *sandbox) isolateBridges(ctx context.Context, named func(network string) bool) error {
	var bridges []string
	for i, n := range s.spec.Networks {
		if !n.Open && named(n.Name) {
			bridges = append(bridges, s.bridge(i))
		}
	}
	if bridges == nil {
		return nil
	}
	ctx, cancel := withoutCancel(ctx)
	defer cancel()
	// The retry gets a new container, which is needed after the engine has restarted.
	for retried := false; ; retried = true {
		guard, err := s.run.networkGuard(ctx, s.gated())
		if err != nil {
			return err
		}
		err = guard.Isolate(ctx, bridges)
		if err == nil || retried || !guard.Lost() {
			return err
		}
	}
}

func (s *sandbox) Gateway(ctx context.Context, options backend.GatewayOptions, record func(backend.Event)) (backend.Gateway, error) {
	setup := &control.Setup{
		Config: proxy.Config{
			GatewayOptions: options,
			Boxes:          topology.Gated(s.spec),
			Sandboxes:      []netip.Prefix{s.pool, container.DefaultPool},
		},
		Links: s.egressLinks(),
	}
	ctx, cancel := withoutCancel(ctx)
	defer cancel()
	guard, err := s.run.networkGuard(ctx, true)
	if err != nil {
		return nil, err
	}
	s.gateway, err = guard.Open(ctx, s.id, setup, record)
	return s.gateway, err
}

// egressLinks describes the sandbox's egress networks.
func (s *sandbox) egressLinks() (links []control.Link) {
	for i, n := range s.spec.Networks {
		if n.Exit == "" {
			continue
		}
		layout := s.layouts[n.Name]
		links = append(links, control.Link{
			Box:     n.Exit,
			Bridge:  s.bridge(i),
			Address: netip.PrefixFrom(layout.Gateway, layout.Subnet.Bits()),
			From:    layout.Boxes[n.Exit],
		})
	}
	return links
}
