package kubernetes

import (
	"time"

	"paddock/backend"
)

func (*kubernetes) Traits() backend.Traits {
	return backend.Traits{
		Host:            2,
		OnlyByRequest:   true,
		Remote:          true,
		Cluster:         true,
		NoOpenNetworks:  true,
		ReusableSubnets: true,
		ExitDelay:       4 * time.Second, // a cluster's nodes report only every second or so
		Outage:          outage,
	}
}
