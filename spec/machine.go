package spec

import "net/netip"

// A Machine says what a box is on a backend of virtual machines. Its memory and
// CPUs are the box's Limits, and each of the box's Networks is a NIC, in order.
type Machine struct {
	// The disk comes from exactly one of these: a built-in image's name, the
	// absolute path of an OVA, and the tag of a template on the server.
	BuiltIn, OVA, Template string
	// NoAgent says that the machine has no guest agent, and so takes no commands.
	NoAgent bool
	UEFI    bool
	// DiskBus is scsi or ide, and NICModel is virtio or e1000. Empty means the first.
	DiskBus, NICModel string
	// OS and CPU are Proxmox's ostype and CPU model. Empty leaves them to the source.
	OS, CPU string
}

// BuiltIns names the images that a Machine can ask for.
func BuiltIns() []string { return []string{"debian13", "kali2025.4", "ubuntu24.04"} }

// A Segment describes a network of machines in full, in place of the Network's
// Subnet and Gateway. With no Subnets it is a bare Ethernet.
type Segment struct {
	Subnets []Subnet
	// Existing says that the network is the operator's: the VNet that has Alias
	// or, if that is empty, whatever the NICs of the box's template are on.
	Existing bool
	Alias    string
}

// A Subnet is a range of IPv4 addresses on a Segment.
type Subnet struct {
	Prefix  netip.Prefix
	Gateway netip.Addr
	// Open lets the subnet reach the internet, if its Network is open too.
	Open bool
	// DHCP has the first and last address of each range to hand out.
	DHCP [][2]netip.Addr
}

// OffMachines returns the problems that the spec's virtual machines cause on a backend of containers.
// A box that is only a machine is refused. If the box has an image or a build too, its Machine is ignored.
func (s *Spec) OffMachines() (refused, ignored []Problem) {
	for _, b := range s.Boxes {
		if b.Machine == nil {
			continue
		}
		key := b.Key("x-paddock.vm")
		if b.Image == "" && b.Build == nil {
			refused = append(refused, s.Origin.Problem(key,
				"this is a virtual machine, which only the proxmox backend runs; choose that, or in a compose file name an image too"))
		} else {
			ignored = append(ignored, s.Origin.Problem(key, "ignored: the service runs as a container here"))
		}
	}
	return refused, ignored
}
