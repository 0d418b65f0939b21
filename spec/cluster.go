package spec

import "slices"

// A Cluster holds what a spec says that only Kubernetes understands. Its maps
// of any are parts of Kubernetes objects, as they would be written in YAML.
type Cluster struct {
	// Context names a kubeconfig context in place of the current one.
	Context string
	// Chart is the folder of a Helm chart that makes every object. The spec's
	// boxes then only name its pods.
	Chart string
	// Values are what Chart, or else Resources, is rendered with.
	Values map[string]any
	// Resources are Helm templates of further objects for each sandbox.
	Resources []string
	// Labels and Annotations go on a sandbox's objects.
	Labels, Annotations map[string]string
	// Account names a service account to create for the run.
	Account string
	// Claims gives the spec of the PersistentVolumeClaim behind a volume.
	Claims map[string]map[string]any
	// StorageClass is for the other volumes that several boxes share, unless the operator names one.
	StorageClass string
	// Pods adds to the pods of the boxes that it names.
	Pods map[string]Pod
	// Allow is the allowlist on a cluster, for every network, if the spec has no other.
	Allow []string

	// Needed lists the keys that every other backend must refuse, and Ignored
	// those that it passes over.
	Needed, Ignored []Problem
}

// A Pod adds to what a Box says.
type Pod struct {
	// Spec is laid over the pod's spec, and Container over the box's container.
	Spec, Container map[string]any
	// Labels go on the pod.
	Labels map[string]string
	// Seccomp names a profile that every node has, in place of one given as text.
	Seccomp string
	// Ingress, if it is not nil, lists the only ports that neighbours may reach.
	Ingress []Port
}

// On returns the spec as it is to be read on a cluster, or else on any other
// backend. It leaves s unchanged.
func (s *Spec) On(cluster bool) *Spec {
	read := *s
	if !cluster {
		read.Origin.Refused = slices.Concat(s.Origin.Refused, s.Cluster.Needed)
		read.Origin.Notes = slices.Concat(s.Origin.Notes, s.Cluster.Ignored)
	} else if s.Allow == nil && s.Cluster.Allow != nil {
		read.Allow, read.Networks = s.Cluster.Allow, slices.Clone(s.Networks)
		for i := range read.Networks {
			read.Networks[i].Open = true
		}
	}
	return &read
}
