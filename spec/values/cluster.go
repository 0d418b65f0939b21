package values

import (
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"paddock/spec"
)

const clusterOnly = "it applies to a cluster"

// offCluster calls read for keys that a cluster takes as they are written. So
// what read refuses or notes holds only for the other backends.
func (t *translator) offCluster(read func()) {
	o := &t.Origin
	refused, notes := len(o.Refused), len(o.Notes)
	read()
	t.Cluster.Needed, o.Refused = slices.Concat(t.Cluster.Needed, o.Refused[refused:]), o.Refused[:refused]
	t.Cluster.Ignored, o.Notes = slices.Concat(t.Cluster.Ignored, o.Notes[notes:]), o.Notes[:notes]
}

// cluster reads the keys at the top of the file that are about Kubernetes objects.
func (t *translator) cluster(top object, name string) {
	c := &t.Cluster
	*c = spec.Cluster{
		Labels: top.Get("labels").Object().TextMap(), Annotations: top.Get("annotations").Object().TextMap(),
		Claims: map[string]map[string]any{}, StorageClass: "nfs-csi", Pods: map[string]spec.Pod{}, Values: map[string]any{},
	}
	c.Labels["app.kubernetes.io/name"] = name
	maps.Copy(c.Values, top.Fields)
	c.Values["services"] = map[string]any{}

	t.everyPod = map[string]any{"automountServiceAccountToken": top.Get("automountServiceAccountToken").Flag()}
	top.Pass("imagePullSecrets serviceAccountName", t.everyPod)
	if create := top.Get("serviceAccountCreate"); create.Flag() {
		if c.Account = top.Get("serviceAccountName").Text(); c.Account == "" {
			create.Refuse("this needs serviceAccountName beside it")
		}
	}
	for _, item := range top.Get("additionalResources").List() {
		text, isText := item.Data.(string)
		if !isText {
			written, _ := yaml.Marshal(item.Object().Fields)
			text = string(written)
		}
		c.Resources = append(c.Resources, text)
	}
	t.offCluster(func() {
		top.Ignore("annotations labels imagePullSecrets serviceAccountName serviceAccountCreate", clusterOnly)
		needsCluster(top, "automountServiceAccountToken additionalResources")
	})
}

// place says on which nodes, and in which runtime, a box of this service runs.
func (t *translator) place(b *spec.Box, service object) {
	pod := t.Cluster.Pods[b.Name].Spec
	if class := service.Get("runtimeClassName"); class.Stated() {
		pod["runtimeClassName"] = class.Text()
	}
	service.Pass("tolerations nodeSelector", pod)
	t.offCluster(func() { service.Ignore("tolerations nodeSelector", clusterOnly) })
}
