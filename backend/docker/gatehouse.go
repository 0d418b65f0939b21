package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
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
	"paddock/internal/gateway/proxy"
	"paddock/internal/gateway/topology"
	"paddock/internal/run/state"
)

const gatewayProgram = "paddock-gateway"

// gatehouse returns the run's container for walls or, with more rights, for
// gateways too. It starts a new one if that has ended.
func (r *run) gatehouse(ctx context.Context, gates bool) (*bridge.Client, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.gatehouses[gates]; c != nil && !c.Lost() {
		return c, nil
	}
	conn, err := r.startGatehouse(ctx, gates)
	if err != nil {
		return nil, fmt.Errorf("starting the container that guards the networks: %w", err)
	}
	r.gatehouses[gates] = bridge.NewClient(conn)
	return r.gatehouses[gates], nil
}

// gatehouseImage holds the one program, so that nothing of an eval's runs with
// its rights. It is named by its content, and stays on the engine for later runs.
func (c *connection) gatehouseImage(ctx context.Context) (string, error) {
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
	if err := errors.Join(put(archive, tar.Header{Name: gatewayProgram, Mode: 0o555}, program), archive.Close()); err != nil {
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

// startGatehouse starts a container that ends and removes itself when our connection to it does.
func (r *run) startGatehouse(ctx context.Context, gates bool) (io.ReadWriteCloser, error) {
	ctx, cancel := finishing(ctx)
	defer cancel()
	image, err := r.gatehouseImage(ctx)
	if err != nil {
		return nil, err
	}
	host := &moby.HostConfig{
		NetworkMode: "host", UsernsMode: "host", CapDrop: []string{"ALL"}, CapAdd: []string{"NET_ADMIN"}, SecurityOpt: []string{"no-new-privileges"},
		ReadonlyRootfs: true, AutoRemove: true, Init: new(false), LogConfig: moby.LogConfig{Type: "none"},
	}
	role := "wall"
	if gates {
		// SYS_ADMIN makes network namespaces.
		role, host.CapAdd = "gateway", append(host.CapAdd, "NET_RAW", "NET_BIND_SERVICE", "SYS_ADMIN")
	}
	if container.IsGVisor(r.info.DefaultRuntime) {
		host.Runtime = "runc" // it must talk to the host's own kernel
	}
	created, err := r.ContainerCreate(ctx, client.ContainerCreateOptions{
		Name: "paddock-" + r.id + "-" + role + "-" + state.NewID()[:4], HostConfig: host,
		Config: &moby.Config{
			Image: image, Entrypoint: []string{"/" + gatewayProgram}, Labels: r.labels(),
			OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
		},
	})
	if err != nil {
		return nil, err
	}
	attached, err := hijack(ctx, func() (client.HijackedResponse, error) {
		attached, err := r.ContainerAttach(ctx, created.ID, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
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

// wall cuts the closed networks among those named off from the engine's host.
func (s *sandbox) wall(ctx context.Context, named func(network string) bool) error {
	var bridges []string
	for i, n := range s.spec.Networks {
		if !n.Open && named(n.Name) {
			bridges = append(bridges, s.bridge(i))
		}
	}
	if bridges == nil {
		return nil
	}
	ctx, cancel := finishing(ctx)
	defer cancel()
	// A second try gets a new container, as after the engine has restarted.
	for retried := false; ; retried = true {
		house, err := s.run.gatehouse(ctx, s.gated())
		if err != nil {
			return err
		} else if err = house.Wall(ctx, bridges...); err == nil || retried || !house.Lost() {
			return err
		}
	}
}

func (s *sandbox) Gateway(ctx context.Context, options backend.GatewayOptions, record func(backend.Event)) (backend.Gateway, error) {
	config := proxy.Config{GatewayOptions: options, Boxes: topology.Gated(s.spec), Sandboxes: []netip.Prefix{s.pool, container.DefaultPool}}
	var links []bridge.Link
	for i, n := range s.spec.Networks {
		if layout := s.layouts[n.Name]; n.Exit != "" {
			links = append(links, bridge.Link{
				Box: n.Exit, Bridge: s.bridge(i), Address: netip.PrefixFrom(layout.Gateway, layout.Subnet.Bits()), From: layout.Boxes[n.Exit],
			})
		}
	}
	ctx, cancel := finishing(ctx)
	defer cancel()
	house, err := s.run.gatehouse(ctx, true)
	if err != nil {
		return nil, err
	}
	s.gateway, err = house.Open(ctx, s.id, config, links, record)
	return s.gateway, err
}
