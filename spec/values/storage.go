package values

import (
	"fmt"
	"strings"

	"paddock/spec"
)

// mounts reads both forms of volume. Kubernetes never fills one from the image.
func (t *translator) mounts(b *spec.Box, service object) {
	var native []value
	for _, item := range service.get("volumes").list() {
		if short, ok := item.data.(string); ok {
			parts := append(strings.Split(short, ":"), "")
			if len(parts) > 3 {
				item.note("ignored, as by the chart: what follows the path in %q", short)
			}
			b.Mounts = append(b.Mounts, spec.Mount{Kind: spec.MountVolume, Source: parts[0], Target: parts[1], NoCopy: true})
			continue
		}
		native = append(native, item)
	}
	pod := t.Cluster.Pods[b.Name]
	var volumes []any
	for _, item := range native {
		volumes = append(volumes, item.data)
	}
	if service.pass("volumeMounts", pod.Container); volumes != nil {
		pod.Spec["volumes"] = volumes
	}
	t.offCluster(func() { emptyDirs(b, native, service) })
}

// emptyDirs reads the one kind of Kubernetes volume that needs no cluster.
func emptyDirs(b *spec.Box, volumes []value, service object) {
	own := map[string]spec.Mount{}
	for _, item := range volumes {
		volume := item.object()
		empty, mount := volume.get("emptyDir").object(), spec.Mount{Kind: spec.MountVolume, NoCopy: true}
		if size := empty.get("sizeLimit"); empty.get("medium").text() == "Memory" {
			if mount = (spec.Mount{Kind: spec.MountTmpfs, Options: []string{"exec"}}); size.stated() {
				mount.Options = append(mount.Options, fmt.Sprint("size=", size.quantity().Value()))
			}
		} else {
			empty.needsCluster("sizeLimit")
		}
		own[volume.get("name").text()] = mount
		empty.done()
		volume.done()
	}
	mounted := map[string]bool{}
	for _, item := range service.get("volumeMounts").list() {
		o := item.object()
		name := o.get("name")
		mount, declared := own[name.text()]
		if !declared || mounted[name.text()] {
			name.refuse("%q must be an emptyDir among this service's volumes, and be mounted once", name.text())
		}
		mount.Target, mount.ReadOnly, mounted[name.text()] = o.get("mountPath").text(), o.get("readOnly").flag(), true
		b.Mounts = append(b.Mounts, mount)
		o.done()
	}
}
