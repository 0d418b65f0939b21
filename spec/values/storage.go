package values

import (
	"fmt"
	"strings"

	"paddock/spec"
)

// mounts reads both forms of volume. Kubernetes never fills one from the image.
func (t *translator) mounts(b *spec.Box, service object) {
	var native []value
	for _, item := range service.Get("volumes").List() {
		if short, ok := item.Data.(string); ok {
			parts := append(strings.Split(short, ":"), "")
			if len(parts) > 3 {
				item.Note("ignored, as by the chart: what follows the path in %q", short)
			}
			b.Mounts = append(b.Mounts, spec.Mount{Kind: spec.MountVolume, Source: parts[0], Target: parts[1], NoCopy: true})
			continue
		}
		native = append(native, item)
	}
	pod := t.Cluster.Pods[b.Name]
	var volumes []any
	for _, item := range native {
		volumes = append(volumes, item.Data)
	}
	if service.Pass("volumeMounts", pod.Container); volumes != nil {
		pod.Spec["volumes"] = volumes
	}
	t.offCluster(func() { emptyDirs(b, native, service) })
}

// emptyDirs reads the one kind of Kubernetes volume that needs no cluster.
func emptyDirs(b *spec.Box, volumes []value, service object) {
	own := map[string]spec.Mount{}
	for _, item := range volumes {
		volume := item.Object()
		empty, mount := volume.Get("emptyDir").Object(), spec.Mount{Kind: spec.MountVolume, NoCopy: true}
		if size := empty.Get("sizeLimit"); empty.Get("medium").Text() == "Memory" {
			if mount = (spec.Mount{Kind: spec.MountTmpfs, Options: []string{"exec"}}); size.Stated() {
				mount.Options = append(mount.Options, fmt.Sprint("size=", quantity(size).Value()))
			}
		} else {
			needsCluster(empty, "sizeLimit")
		}
		own[volume.Get("name").Text()] = mount
		empty.Done(unknownKey)
		volume.Done(unknownKey)
	}
	mounted := map[string]bool{}
	for _, item := range service.Get("volumeMounts").List() {
		o := item.Object()
		name := o.Get("name")
		mount, declared := own[name.Text()]
		if !declared || mounted[name.Text()] {
			name.Refuse("%q must be an emptyDir among this service's volumes, and be mounted once", name.Text())
		}
		mount.Target, mount.ReadOnly, mounted[name.Text()] = o.Get("mountPath").Text(), o.Get("readOnly").Flag(), true
		b.Mounts = append(b.Mounts, mount)
		o.Done(unknownKey)
	}
}
