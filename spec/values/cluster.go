package values

import (
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"paddock/spec"
)

const clusterOnly = "it applies to a cluster"

// offCluster calls read, which interprets keys that a cluster is given as they are written.
// The refusals and notes that read records are moved to the lists that hold only on other backends.
func (t *translator) offCluster(read func()) {
	o := &t.Origin
	refusedBefore := len(o.Refused)
	notesBefore := len(o.Notes)
	read()
	t.Cluster.Needed = slices.Concat(t.Cluster.Needed, o.Refused[refusedBefore:])
	t.Cluster.Ignored = slices.Concat(t.Cluster.Ignored, o.Notes[notesBefore:])
	o.Refused = o.Refused[:refusedBefore]
	o.Notes = o.Notes[:notesBefore]
}

// readCluster reads the keys at the top of the file that are about Kubernetes objects.
func (t *translator) readCluster(top object, name string) {
	c := &t.Cluster
	*c = spec.Cluster{
		Labels: top.Get("labels").Object().TextMap(), Annotations: top.Get("annotations").Object().TextMap(),
		Claims: map[string]map[string]any{}, StorageClass: "nfs-csi", Pods: map[string]spec.Pod{}, Values: map[string]any{},
	}
	c.Labels["app.kubernetes.io/name"] = name
	maps.Copy(c.Values, top.Fields)
	c.Values["services"] = map[string]any{}

	t.everyPod = map[string]any{"automountServiceAccountToken": top.Get("automountServiceAccountToken").Bool()}
	top.CopyTo(t.everyPod, "imagePullSecrets", "serviceAccountName")
	if create := top.Get("serviceAccountCreate"); create.Bool() {
		c.Account = top.Get("serviceAccountName").Text()
		if c.Account == "" {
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
		top.Ignore(clusterOnly, "annotations", "labels", "imagePullSecrets", "serviceAccountName", "serviceAccountCreate")
		refuseClusterKeys(top, "automountServiceAccountToken", "additionalResources")
	})
}

// readPlacement reads on which nodes a box of this service runs.
func (t *translator) readPlacement(b *spec.Box, service object) {
	pod := t.Cluster.Pods[b.Name].Spec
	service.CopyTo(pod, "tolerations", "nodeSelector")
	t.offCluster(func() { service.Ignore(clusterOnly, "tolerations", "nodeSelector") })
}
