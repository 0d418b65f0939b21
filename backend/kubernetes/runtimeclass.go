package kubernetes

import (
	"strings"

	core "k8s.io/api/core/v1"

	"paddock/spec"
)

// clusterDefault, in place of a runtime class, leaves the choice to the cluster.
const clusterDefault = "CLUSTER_DEFAULT"

const runtimeFix = "install gVisor, or opt out of it with runtimeClassName: CLUSTER_DEFAULT in a values file, " +
	"runtime: CLUSTER_DEFAULT in a compose file, or PADDOCK_K8S_RUNTIME_CLASS=CLUSTER_DEFAULT"

// chooseRuntimeClass returns the runtimeClassName of a box's pod, or nil to leave it to the cluster.
// It is the only reader of a spec's runtime class, so a start, Check and Review always agree.
func chooseRuntimeClass(s *spec.Spec, b *spec.Box, operatorDefault string) *string {
	var stated core.PodSpec
	_ = overlay(s.Cluster.Pods[b.Name].Spec, &stated) // Check reports what cannot be read
	class := operatorDefault
	switch {
	case stated.RuntimeClassName != nil:
		class = *stated.RuntimeClassName
	// In a values file that states no class, Runtime is only the loader's default, which yields to the operator's.
	case b.Security.Runtime != "" && s.Cluster.Values == nil:
		class = strings.Replace(b.Security.Runtime, "runsc", "gvisor", 1)
	}
	if class == clusterDefault {
		return nil
	}
	return &class
}

// runtimeClass returns the class that the pod asks for, or "" if it leaves that to the cluster.
func (b *blueprint) runtimeClass() string { return orEmpty(b.podSpec().RuntimeClassName) }

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
