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
	// Open gives it a way out, if its Network is open.
	Open bool
	// DHCP has the first and last address of each range to hand out.
	DHCP [][2]netip.Addr
}

// OffMachines returns what a backend of containers must refuse in the spec, and what it passes over.
func (s *Spec) OffMachines() (refused, ignored []Problem) {
	for _, b := range s.Boxes {
		if key := b.Key("x-paddock.vm"); b.Machine != nil && b.Image == "" && b.Build == nil {
			refused = append(refused, s.Origin.Problem(key, "this is a virtual machine, which only the proxmox backend runs; choose that, or in a compose file name an image too"))
		} else if b.Machine != nil {
			ignored = append(ignored, s.Origin.Problem(key, "ignored: the service runs as a container here"))
		}
	}
	return refused, ignored
}
