package helm

import (
	"encoding/json"
	"fmt"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// serviceLabel marks a chart's pod as a sandbox's box, and names it.
const serviceLabel = "inspect/service"

// addSandboxPod records the sandbox pod that an object would create, and reports whether there is one.
// The pod replaces its controller, which would swap a pod that stopped for a blank one.
func (r *Release) addSandboxPod(object *unstructured.Unstructured) (added bool, err error) {
	text, _ := object.MarshalJSON()
	pod := new(core.Pod)
	var controller apps.StatefulSet // which has all the fields that matter of the other kinds
	switch kind := object.GetKind(); kind {
	case "Pod":
		err = json.Unmarshal(text, pod)
	case "StatefulSet", "Deployment", "ReplicaSet":
		err = json.Unmarshal(text, &controller)
		pod = firstPod(&controller, kind)
	default:
		return false, nil
	}
	if err != nil {
		return false, err
	}

	name := pod.Labels[serviceLabel]
	switch {
	case name == "":
		return false, nil
	case r.Pods[name] != nil, controller.Spec.Replicas != nil && *controller.Spec.Replicas != 1:
		return false, fmt.Errorf("several pods have the label %s=%s; give each its own", serviceLabel, name)
	case controller.Spec.VolumeClaimTemplates != nil:
		return false, fmt.Errorf("the volumeClaimTemplates of %s would outlive the sandbox; write them as PersistentVolumeClaims", name)
	case len(pod.Spec.Containers) == 0:
		return false, fmt.Errorf("the pod of %s has no container; put the sandbox's first", name)
	}
	r.Pods[name] = pod
	return true, nil
}

// firstPod returns a pod from a controller's template, named as a StatefulSet names its first.
func firstPod(controller *apps.StatefulSet, kind string) *core.Pod {
	pod := &core.Pod{ObjectMeta: controller.Spec.Template.ObjectMeta, Spec: controller.Spec.Template.Spec}
	pod.Name = controller.Name + "-0"
	if kind == "StatefulSet" {
		pod.Spec.Hostname = pod.Name
		pod.Spec.Subdomain = controller.Spec.ServiceName
	}
	return pod
}
