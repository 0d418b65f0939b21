package spec

import "slices"

// A Cluster holds what a spec says that only Kubernetes understands. Its maps
// of any are parts of Kubernetes objects, as they would be written in YAML.
type Cluster struct {
	// Context names a kubeconfig context in place of the current one.
	Context string
	// Chart is the directory of a Helm chart that makes every object. The spec's
	// boxes then only name its pods.
	Chart string
	// Values are what Chart, or else Resources, is rendered with.
	Values map[string]any
	// Resources are Helm templates of further objects for each sandbox.
	Resources []string
	// Labels and Annotations are added to a sandbox's objects.
	Labels, Annotations map[string]string
	// Account names a service account to create for the run.
	Account string
	// Claims gives the spec of the PersistentVolumeClaim behind a volume.
	Claims map[string]map[string]any
	// StorageClass is the class of the volumes that several boxes share and that have no
	// entry in Claims. A class that the operator names takes its place.
	StorageClass string
	// Pods has further settings for the pod of each box, by the box's name.
	Pods map[string]Pod
	// Allow is the allowlist on a cluster, for every network, if the spec has no other.
	Allow []string

	// Needed lists the keys that every other backend must refuse, and Ignored
	// those that they ignore.
	Needed, Ignored []Problem
}

// A Pod holds the settings of a box's pod that a Box cannot express.
type Pod struct {
	// Spec is merged into the pod's spec, and Container into the box's container.
	Spec, Container map[string]any
	// Labels are added to the pod.
	Labels map[string]string
	// Seccomp names a profile that every node has, in place of one given as text.
	Seccomp string
	// Ingress, if it is not nil, lists the only ports that neighbours may reach.
	Ingress []Port
}

// On returns a shallow copy of the spec for one kind of backend, and leaves s unchanged.
// On a cluster, Cluster.Allow becomes the allowlist if there is no other. Elsewhere,
// Cluster.Needed and Cluster.Ignored join the Origin's refusals and notes.
func (s *Spec) On(cluster bool) *Spec {
	adapted := *s
	if !cluster {
		adapted.Origin.Refused = slices.Concat(s.Origin.Refused, s.Cluster.Needed)
		adapted.Origin.Notes = slices.Concat(s.Origin.Notes, s.Cluster.Ignored)
	} else if s.Allow == nil && s.Cluster.Allow != nil {
		adapted.Allow = s.Cluster.Allow
		adapted.Networks = slices.Clone(s.Networks)
		for i := range adapted.Networks {
			adapted.Networks[i].Open = true
		}
	}
	return &adapted
}
