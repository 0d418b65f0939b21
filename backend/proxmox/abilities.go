package proxmox

import "paddock/backend"

func (*proxmox) Traits() backend.Traits {
	return backend.Traits{Host: 3, Remote: true, Machines: true, Outage: outage}
}
