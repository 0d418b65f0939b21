package helm

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"paddock/internal/isolation/finding"
	"paddock/spec"
)

// OpensNetwork reports whether a policy among the objects may give a box a way out.
func (r *Release) OpensNetwork() bool {
	return slices.ContainsFunc(r.allObjects(), func(m *unstructured.Unstructured) bool {
		// Cilium's policies may hold a list of rules under "specs".
		return isPolicy(m) && (field(m, "spec", "egress") != nil || field(m, "specs") != nil)
	})
}

func isPolicy(m *unstructured.Unstructured) bool {
	return strings.Contains(m.GetKind(), "NetworkPolicy")
}

func field(m *unstructured.Unstructured, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(m.Object, path...)
	return value
}

// Examine returns the findings about all that the templates make. Each has the key and line of location.
func (r *Release) Examine(location spec.Problem) (all []spec.Finding) {
	add := func(box, subject string, findings []spec.Finding) {
		for _, f := range findings {
			f.Box = box
			f.Key = location.Key
			f.Line = location.Line
			f.Message = subject + ": " + f.Message
			all = append(all, f)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Pods)) {
		add(name, "the pod of "+name, ExaminePod(&r.Pods[name].Spec))
	}
	for _, m := range r.allObjects() {
		add("", m.GetKind()+" "+m.GetName(), examineObject(m))
	}
	return all
}

func examineObject(m *unstructured.Unstructured) []spec.Finding {
	var findings findingSet
	findings.add(finding.ExtraResource, "", "the object is made as it is written, outside Paddock's rules")
	switch {
	case allowsIngress(m):
		findings.add(finding.OpenPort, "", "it may let others reach a box; remove it, or admit only the sandbox's own pods")
	case m.GetKind() == "PersistentVolume" && (field(m, "spec", "hostPath") != nil || field(m, "spec", "local") != nil):
		findings.add(finding.WritableMount, "", "it is a folder of the node's (H0); use a storage class")
	}
	for _, pod := range podSpecsIn(m.Object["spec"]) {
		findings = append(findings, ExaminePod(pod)...)
	}
	return findings
}

func allowsIngress(m *unstructured.Unstructured) bool {
	switch m.GetKind() {
	case "Ingress":
		return true
	case "Service":
		serviceType := field(m, "spec", "type")
		return serviceType == "NodePort" || serviceType == "LoadBalancer"
	}
	return isPolicy(m) && field(m, "spec", "ingress") != nil
}

// podSpecsIn finds the pod specs in an object of any kind. It takes any map that has containers for one.
func podSpecsIn(value any) (pods []*core.PodSpec) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			pods = append(pods, podSpecsIn(item)...)
		}
	case map[string]any:
		if v["containers"] != nil {
			text, _ := json.Marshal(v)
			pod := new(core.PodSpec)
			_ = json.Unmarshal(text, pod) // it reads all that it can, and a cluster refuses the rest
			return []*core.PodSpec{pod}
		}
		for _, name := range slices.Sorted(maps.Keys(v)) {
			pods = append(pods, podSpecsIn(v[name])...)
		}
	}
	return pods
}
