package helm

import (
	"encoding/json"
	"fmt"
	"slices"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// serviceLabel marks a chart's pod as a sandbox's box, and names it.
const serviceLabel = "inspect/service"

// takePod reports whether an object makes a sandbox pod, and records that pod. A
// controller would replace a pod that stopped with a blank one, so none is made.
func (r *Release) takePod(object *unstructured.Unstructured, wanted bool) (bool, error) {
	kind := object.GetKind()
	if !wanted || !slices.Contains([]string{"Pod", "StatefulSet", "Deployment", "ReplicaSet"}, kind) {
		return false, nil
	}
	text, _ := object.MarshalJSON()
	pod := new(core.Pod)
	var set apps.StatefulSet // which has all the fields that matter of the others
	into := any(&set)
	if kind == "Pod" {
		into = pod
	}
	if err := json.Unmarshal(text, into); err != nil {
		return false, err
	} else if kind != "Pod" {
		pod.ObjectMeta, pod.Spec = set.Spec.Template.ObjectMeta, set.Spec.Template.Spec
		if pod.Name = set.Name + "-0"; kind == "StatefulSet" {
			pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, set.Spec.ServiceName
		}
	}
	switch name := pod.Labels[serviceLabel]; {
	case name == "":
		return false, nil
	case r.Pods[name] != nil, set.Spec.Replicas != nil && *set.Spec.Replicas != 1:
		return false, fmt.Errorf("several pods have the label %s=%s; give each its own", serviceLabel, name)
	case set.Spec.VolumeClaimTemplates != nil:
		return false, fmt.Errorf("the volumeClaimTemplates of %s would outlive the sandbox; write them as PersistentVolumeClaims", name)
	case len(pod.Spec.Containers) == 0:
		return false, fmt.Errorf("the pod of %s has no container; put the sandbox's first", name)
	default:
		r.Pods[name] = pod
	}
	return true, nil
}
