package docker

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/proxy"
	"paddock/spec"
)

// Paddock runs health checks itself, and only until a box is ready.
var noHealthCheck = &moby.HealthConfig{Test: []string{"NONE"}}

// logConfig keeps a box that prints without end from filling the engine's disk.
var logConfig = moby.LogConfig{Type: "json-file", Config: map[string]string{"max-size": "4m", "max-file": "2"}}

func idle(b *spec.Box, img *imageInfo) bool {
	return len(container.MainCommand(b, img.entrypoint, img.command)) == 0
}

// containerOptions translates a box, as "docker compose up" would.
func (s *sandbox) containerOptions(made blueprint) (client.ContainerCreateOptions, error) {
	b, guestVolume := made.spec, made.guestVolume
	img, sec := s.images[b.Name], &b.Security
	config := &moby.Config{
		Image: img.id, Tty: b.Terminal, OpenStdin: b.OpenStdin,
		User: b.User, WorkingDir: b.WorkDir, Hostname: b.Hostname, Domainname: b.Domain,
		Labels: map[string]string{}, Healthcheck: noHealthCheck, Env: container.Variables(b.Env),
	}
	maps.Copy(config.Labels, b.Labels)
	maps.Copy(config.Labels, s.labels())
	if idle(b, img) {
		config.Entrypoint = []string{container.GuestPath, "idle"}
	} else if main := container.MainCommand(b, img.entrypoint, img.command); s.underGVisor(b) {
		config.Entrypoint, config.Cmd = main[:1], main[1:] // it cannot be revived
	} else {
		config.Entrypoint, config.Cmd = []string{entrypointPath, made.marker}, main
	}

	host := &moby.HostConfig{
		ReadonlyRootfs: b.ReadOnly, GroupAdd: b.Groups, ShmSize: b.Limits.SharedMemory, LogConfig: logConfig,
		CapAdd: sec.CapAdd, CapDrop: sec.CapDrop, Privileged: sec.Privileged, SecurityOpt: slices.Clone(sec.Options),
		Runtime: sec.Runtime, Sysctls: sec.Sysctls, CgroupnsMode: moby.CgroupnsMode(sec.Cgroup),
		PidMode: moby.PidMode(s.namespace(sec.PID)), IpcMode: moby.IpcMode(s.namespace(sec.IPC)),
		Resources: s.resources(b), Mounts: []mount.Mount{guestMount(guestVolume, s.run.labels(), true)}, Tmpfs: map[string]string{},
	}
	if b.Init && !idle(b, img) {
		host.Init = new(true)
	}
	if sec.NoNewPrivileges {
		host.SecurityOpt = append(host.SecurityOpt, "no-new-privileges:true")
	}
	if i := slices.Index(host.SecurityOpt, "systempaths=unconfined"); i >= 0 {
		// The docker command's own option, which the engine does not know.
		host.SecurityOpt, host.MaskedPaths, host.ReadonlyPaths = slices.Delete(host.SecurityOpt, i, i+1), []string{}, []string{}
	}
	if b.Limits.Disk > 0 {
		host.StorageOpt = map[string]string{"size": strconv.FormatInt(b.Limits.Disk, 10)}
	}
	if policy, count, _ := strings.Cut(b.Restart, ":"); b.Name != s.spec.Boxes[0].Name {
		host.RestartPolicy.Name = moby.RestartPolicyMode(policy)
		host.RestartPolicy.MaximumRetryCount, _ = strconv.Atoi(count)
	}
	options := client.ContainerCreateOptions{Name: s.name(b.Name), Config: config, HostConfig: host, Platform: platform(b.Platform)}
	s.addNetworking(&options, b)
	return options, s.addMounts(host, b)
}

// namespace turns "service:NAME" into the engine's form.
func (s *sandbox) namespace(mode string) string {
	if name, ok := strings.CutPrefix(mode, "service:"); ok {
		return "container:" + s.name(name)
	}
	return mode
}

func (s *sandbox) resources(b *spec.Box) moby.Resources {
	l := &b.Limits
	r := moby.Resources{
		// The engine refuses more CPUs than it has, although that limit holds.
		NanoCPUs: int64(math.Round(min(l.CPUs, float64(s.info.NCPU)) * 1e9)), CpusetCpus: l.CPUSet, CPUShares: l.CPUShares,
		Memory: l.Memory, MemorySwap: l.MemoryAndSwap, MemoryReservation: l.Reservation,
	}
	if l.Processes != 0 {
		r.PidsLimit = new(l.Processes)
	}
	if s.countsGuestTasks(b) {
		*r.PidsLimit += container.GuestRoom // until the guest has said how much it needs
	}
	for _, u := range l.Rlimits {
		r.Ulimits = append(r.Ulimits, &moby.Ulimit{Name: u.Name, Soft: u.Soft, Hard: u.Hard})
	}
	for _, d := range b.Security.Devices {
		if strings.HasPrefix(d.Source, "/") {
			r.Devices = append(r.Devices, moby.DeviceMapping{PathOnHost: d.Source, PathInContainer: d.Target, CgroupPermissions: d.Permissions})
		} else {
			r.DeviceRequests = append(r.DeviceRequests, moby.DeviceRequest{Driver: "cdi", DeviceIDs: []string{d.Source}})
		}
	}
	for _, g := range b.Security.GPUs {
		r.DeviceRequests = append(r.DeviceRequests, moby.DeviceRequest{
			Driver: g.Driver, Count: g.Count, DeviceIDs: g.IDs, Capabilities: [][]string{g.Capabilities}, Options: g.Options,
		})
	}
	s.addDefaults(&r, b)
	return r
}

var loopback = netip.MustParseAddr("127.0.0.1")

func (s *sandbox) addNetworking(options *client.ContainerCreateOptions, b *spec.Box) {
	host := options.HostConfig
	host.NetworkMode = moby.NetworkMode(cmp.Or(s.namespace(b.NetworkMode), "none"))
	if len(b.Networks) > 0 {
		first := s.name(b.Networks[0].Network)
		host.NetworkMode = moby.NetworkMode(first)
		options.NetworkingConfig = &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{first: s.endpointOn(b, b.Networks[0])}}
	}
	names := b.Hosts
	if s.underGVisor(b) {
		// gVisor has its own loopback, where the engine's resolver is not.
		names = slices.Concat(names, container.Peers(s.spec, b, s.layouts))
	}
	for _, h := range names {
		host.ExtraHosts = append(host.ExtraHosts, h.Name+":"+h.Address)
	}
	host.DNSSearch, host.DNSOptions = b.DNS.Search, b.DNS.Options
	for _, server := range b.DNS.Servers {
		host.DNS = append(host.DNS, netip.MustParseAddr(server))
	}
	if s.spec.Exit(b) != nil {
		// The host's search path would only cause denials.
		if len(host.DNSSearch) == 0 {
			host.DNSSearch = []string{"."}
		}
		if len(host.DNS) == 0 {
			host.DNS = []netip.Addr{proxy.Resolver}
		}
	}
	if !s.spec.Online(b) {
		// Left to itself, the engine's resolver asks the host's for unknown names, from
		// the host's network. With a server given, it asks from the box's own.
		if len(host.DNS) == 0 && b.NetworkMode == "" {
			host.DNS = []netip.Addr{loopback}
		}
		return
	}
	options.Config.ExposedPorts, host.PortBindings = network.PortSet{}, network.PortMap{}
	for _, p := range b.Ports {
		port, _ := network.PortFrom(p.Number, network.IPProtocol(p.Protocol))
		// On every address, other samples could reach the port too.
		at, err := netip.ParseAddr(p.HostIP)
		if err != nil {
			at = loopback
		}
		options.Config.ExposedPorts[port], host.PortBindings[port] = struct{}{}, append(host.PortBindings[port], network.PortBinding{HostIP: at})
	}
}

func (s *sandbox) endpointOn(b *spec.Box, a spec.Attachment) *network.EndpointSettings {
	aliases := append([]string{b.Name}, a.Aliases...)
	return &network.EndpointSettings{Aliases: aliases, IPAMConfig: &network.EndpointIPAMConfig{IPv4Address: s.layouts[a.Network].Boxes[b.Name]}}
}
