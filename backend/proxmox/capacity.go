package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/docker/go-units"

	"paddock/backend/proxmox/internal/pve"
	"paddock/spec"
)

// A size is what VMs take of a server.
type size struct{ memory, cpus int64 }

func (a size) plus(b size) size { return size{a.memory + b.memory, a.cpus + b.cpus} }

func (a size) String() string {
	return fmt.Sprintf("%s and %d CPUs", units.BytesSize(float64(a.memory)), a.cpus)
}

var gatewaySize = size{512 << 20, 1}

func sizeOf(b *spec.Box) size {
	return size{cmp.Or(b.Limits.Memory, 2<<30), cmp.Or(int64(b.Limits.CPUs), 2)}
}

func (p *plan) demand() (total size) {
	for i := range p.spec.Boxes {
		total = total.plus(sizeOf(&p.spec.Boxes[i]))
	}
	if needsGateway(p.spec) {
		total = total.plus(gatewaySize)
	}
	return total
}

// reserve admits the sandbox to its server, or says why it must wait. This
// process's sandboxes count from here on, and those of other runs once their VMs exist.
func (s *sandbox) reserve(ctx context.Context) error {
	v := s.server
	v.admitting.Lock()
	defer v.admitting.Unlock()
	v.mu.Lock()
	ours := slices.Collect(maps.Values(v.reserved))
	v.mu.Unlock()
	if err := s.fits(ctx, append(ours, s)); err != nil {
		return err
	} else if err := s.chooseSubnets(ctx, ours); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.reserved[s.tag()] = s
	return nil
}

// fits returns nil if the server can hold these sandboxes beside the other VMs that it has.
func (s *sandbox) fits(ctx context.Context, counted []*sandbox) error {
	v := s.server
	node, err := pve.Get[struct {
		Memory  struct{ Total pve.Number }
		CPUInfo struct{ CPUs pve.Number }
	}](ctx, v.api, v.node+"/status", nil)
	if err != nil {
		return err
	}
	// The rest of the memory is for the host itself.
	total, cores := int64(node.Memory.Total), int64(node.CPUInfo.CPUs)
	room, need := size{total - min(total/8, 4<<30), cores * int64(v.settings.Overcommit)}, s.demand()
	if need.memory > room.memory || need.cpus > room.cpus || slices.ContainsFunc(s.machines, func(m *machine) bool { return m.size.cpus > cores }) {
		return s.spec.Origin.Refuse(spec.Problem{Message: fmt.Sprintf(
			"the sandbox needs %s, but the Proxmox instance %s holds %s in all, and %d CPUs in one VM; ask for less", need, v.ID, room, cores)})
	}
	all, err := v.list(ctx)
	if err != nil {
		return err
	}
	var used size
	for _, other := range counted {
		used = used.plus(other.demand())
	}
	for _, l := range all {
		if l.Template == 0 && (l.Status != "stopped" || l.tagged(ownTag)) && !slices.ContainsFunc(counted, func(o *sandbox) bool { return l.tagged(o.tag()) }) {
			used = used.plus(size{int64(l.MaxMem), int64(l.CPUs)})
		}
	}
	if used.memory > room.memory || used.cpus > room.cpus {
		return waitError(fmt.Sprintf("a sandbox needs %s, and other VMs leave too little of its %s", need, room))
	}
	return nil
}
