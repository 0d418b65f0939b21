package docker

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strconv"
	"sync"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/bridge"
	"paddock/spec"
)

type sandbox struct {
	*plan
	*connection // the run's

	run     *run
	id      string
	layouts map[string]container.Layout
	gateway *bridge.Gateway
	// copies is where the engine keeps the files that were copied in.
	copies    string
	strangers int // times in a row that a subnet was taken by no sandbox

	// Names are recorded before the engine is asked, so that Remove misses nothing.
	mu                            sync.Mutex
	containers, networks, volumes []string
}

func (s *sandbox) name(part string) string { return "paddock-" + s.id + "-" + part }

func (s *sandbox) labels() map[string]string {
	return map[string]string{runLabel: s.run.id, sandboxLabel: s.id}
}

func (p *plan) Create(ctx context.Context, owner backend.Owner, id string, notify backend.Notify) (backend.Sandbox, error) {
	r, err := p.backend.run(p.connection, owner)
	if err != nil {
		return nil, err
	}
	p.warnOfDefaults(notify)
	s := &sandbox{plan: p, connection: r.connection, run: r, id: id, layouts: map[string]container.Layout{}}
	if err := s.create(ctx, notify); err != nil {
		ctx, cancel := finishing(ctx)
		defer cancel()
		return nil, errors.Join(err, s.Remove(ctx))
	}
	return s, nil
}

func (s *sandbox) create(ctx context.Context, notify backend.Notify) error {
	// In one order, or two sandboxes could each hold a fixed subnet that the other waits for.
	order := make([]int, len(s.spec.Networks))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return s.spec.Networks[a].Subnet.Compare(s.spec.Networks[b].Subnet) })
	for _, i := range order {
		if err := s.createNetwork(ctx, i, notify); err != nil {
			return err
		}
	}
	if err := s.wall(ctx, func(string) bool { return true }); err != nil {
		return err
	}
	for _, name := range s.spec.Volumes {
		s.volumes = append(s.volumes, s.name(name))
		ctx, cancel := finishing(ctx)
		_, err := s.VolumeCreate(ctx, client.VolumeCreateOptions{Name: s.name(name), Labels: s.labels()})
		if cancel(); err != nil {
			return err
		}
	}
	return s.copyFiles(ctx)
}

func (s *sandbox) Remove(ctx context.Context) error {
	var gateway errgroup.Group
	if s.gateway != nil {
		gateway.Go(func() error { return s.gateway.Close(ctx) })
	}
	err := s.remove(ctx, s.containers, s.networks, s.volumes)
	if err != nil {
		// Something that we do not know by name may hold a volume.
		err = s.sweep(ctx, sandboxLabel+"="+s.id)
	}
	return errors.Join(err, gateway.Wait())
}

// guestVolume is the run's, unless the box could make it writable and so
// change the guest of other samples.
func (s *sandbox) guestVolume(ctx context.Context, b *spec.Box) (string, error) {
	if !b.Security.Privileged && len(b.Security.Options) == 0 && !slices.ContainsFunc(b.Security.CapAdd, func(name string) bool {
		return name == "ALL" || name == "SYS_ADMIN" || name == "DAC_READ_SEARCH"
	}) {
		return s.run.guestVolume(ctx, s.images[b.Name])
	}
	name := "paddock-guest-" + s.id + "-" + b.Name
	s.mu.Lock()
	s.volumes = append(s.volumes, name)
	s.mu.Unlock()
	return name, s.fillWithGuest(ctx, name, s.labels(), s.images[b.Name])
}

func (s *sandbox) Start(ctx context.Context, name string) (backend.Box, error) {
	from := s.spec.Box(name)
	guest, err := s.guestVolume(ctx, from)
	if err != nil {
		return nil, err
	}
	made := blueprint{sandbox: s, spec: from, guestVolume: guest, marker: newMarker()}
	options, err := s.containerOptions(made)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.containers = append(s.containers, options.Name)
	s.mu.Unlock()

	ctx, cancel := finishing(ctx)
	defer cancel()
	created, err := s.ContainerCreate(ctx, options)
	if err != nil {
		return nil, err
	}
	// Older engines take only one network at creation.
	for _, a := range from.Networks[min(1, len(from.Networks)):] {
		if _, err := s.NetworkConnect(ctx, s.name(a.Network), client.NetworkConnectOptions{Container: created.ID, EndpointConfig: s.endpointOn(from, a)}); err != nil {
			return nil, err
		}
	}
	started, err := s.startContainer(ctx, created.ID, made)
	if err != nil {
		return nil, err
	}
	return started, nil
}

// startContainer starts a container that is new, or has stopped.
func (s *sandbox) startContainer(ctx context.Context, id string, made blueprint) (*box, error) {
	from, img := made.spec, s.images[made.spec.Name]
	if _, err := s.ContainerStart(ctx, id, client.ContainerStartOptions{}); err != nil {
		return nil, err
	}
	// The box's ports exist only now. They are walled before any command runs.
	if err := s.wall(ctx, func(network string) bool {
		return slices.ContainsFunc(from.Networks, func(a spec.Attachment) bool { return a.Network == network })
	}); err != nil {
		return nil, err
	}
	found, err := s.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	if err != nil {
		return nil, err
	}
	return &box{
		connection: s.connection, id: id, from: made, group: findGroup(id, found.Container.State.Pid),
		terminal: from.Terminal, extraGroups: len(from.Groups), started: found.Container.State.StartedAt,
		config: backend.Config{
			Env: container.Environment(from, img.env, found.Container.Config.Hostname), WorkDir: path.Join("/", cmp.Or(from.WorkDir, img.workDir)),
			Idle: idle(from, img), Health: img.health, Ports: published(found.Container.NetworkSettings), Container: s.name(from.Name),
		},
	}, nil
}

func published(settings *moby.NetworkSettings) (ports []backend.Port) {
	if settings == nil {
		return nil
	}
	for port := range settings.Ports {
		for _, binding := range settings.Ports[port] {
			number, _ := strconv.ParseUint(binding.HostPort, 10, 16)
			ports = append(ports, backend.Port{Number: port.Num(), Protocol: string(port.Proto()), HostIP: binding.HostIP.String(), HostPort: uint16(number)})
		}
	}
	slices.SortFunc(ports, func(a, b backend.Port) int { return cmp.Compare(a.Number, b.Number) })
	return ports
}
