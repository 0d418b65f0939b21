// Package kubernetes runs each box as a pod. It needs nothing installed in the
// cluster, only that it enforces NetworkPolicy. See docs/kubernetes.md.
package kubernetes

import (
	"context"
	"sync"
	"time"

	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/internal/util/once"
	"paddock/spec"
)

// Options are the operator's settings. Each that is empty is read from the
// variable that docs/kubernetes.md gives for it.
type Options struct {
	// Kubeconfig is a file to read in place of $KUBECONFIG or the user's own.
	Kubeconfig string
	// Context is for the specs that name none.
	Context   string
	Namespace string
	// HelperImage has BusyBox's programs, and receives the guest and the gateway.
	HelperImage string
	// RuntimeClass is for the boxes that name none. CLUSTER_DEFAULT leaves it to the cluster.
	RuntimeClass string
	// StorageClass is for the volumes that several boxes share.
	StorageClass string
	// Requests, such as "cpu=100m,memory=256Mi", is the most that a box reserves unless it says so itself.
	Requests string
	// PullPolicy is for the images whose spec states none. By default it is Kubernetes's, which pulls :latest each time.
	PullPolicy string
	// Registry, such as "registry.example/evals", is where built images are pushed.
	Registry string
	// Proxy is an HTTP proxy for gateways to use.
	Proxy string
	// AllowNode starts sandboxes although they can reach their node or the API server.
	AllowNode bool
	// Lease is how long a run's objects outlast its last sign of life.
	Lease time.Duration
	// StartTime bounds a pod's start, once it has a node.
	StartTime time.Duration
}

type kubernetes struct {
	settings func() (*settings, error)
	clusters once.Map[*cluster] // by kubeconfig context
}

var _ optional.Claimer = (*kubernetes)(nil)

// New returns the backend. It reads its settings, and connects, when it is first used.
func New(options Options) backend.Backend {
	return &kubernetes{settings: sync.OnceValues(func() (*settings, error) { return readSettings(options) })}
}

func (*kubernetes) Name() string { return "kubernetes" }

// outage is how long the API server may be unreachable before that is a fault.
// It is long enough for a control plane to be upgraded.
const outage = 5 * time.Minute

// Claims takes the charts and values files that no other backend could run, if there is a cluster.
func (k *kubernetes) Claims(s *spec.Spec) bool {
	return s.Cluster.Values != nil && len(s.Cluster.Needed) > 0 && k.Available(context.Background()) == nil
}

// Available contacts no server, since a spec may name its own context.
func (k *kubernetes) Available(context.Context) error {
	s, err := k.settings()
	if err != nil {
		return err
	}
	return s.checkKubeconfig()
}
