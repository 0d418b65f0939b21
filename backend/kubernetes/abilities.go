package kubernetes

import "paddock/backend"

func (*kubernetes) Traits() backend.Traits {
	return backend.Traits{Host: 2, Remote: true, Cluster: true, Outage: outage}
}
