package values

import (
	"fmt"
	"strings"

	"paddock/spec"
)

// readMounts reads both forms of volume: the chart's "NAME:PATH", and a Kubernetes volume.
// Kubernetes never fills a volume from the image.
func (t *translator) readMounts(b *spec.Box, service object) {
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
	service.CopyTo(pod.Container, "volumeMounts")
	if volumes != nil {
		pod.Spec["volumes"] = volumes
	}
	t.offCluster(func() { readEmptyDirs(b, native, service) })
}

// readEmptyDirs reads the one kind of Kubernetes volume that needs no cluster.
func readEmptyDirs(b *spec.Box, volumes []value, service object) {
	byName := map[string]spec.Mount{}
	for _, item := range volumes {
		volume := item.Object()
		mount := readEmptyDir(volume.Get("emptyDir").Object())
		byName[volume.Get("name").Text()] = mount
		volume.RefuseUnread(unknownKey)
	}
	mounted := map[string]bool{}
	for _, item := range service.Get("volumeMounts").List() {
		o := item.Object()
		name := o.Get("name")
		mount, declared := byName[name.Text()]
		if !declared || mounted[name.Text()] {
			name.Refuse("%q must be an emptyDir among this service's volumes, and be mounted once", name.Text())
		}
		mounted[name.Text()] = true
		mount.Target = o.Get("mountPath").Text()
		mount.ReadOnly = o.Get("readOnly").Bool()
		b.Mounts = append(b.Mounts, mount)
		o.RefuseUnread(unknownKey)
	}
}

// readEmptyDir returns the mount for an emptyDir, without its target.
func readEmptyDir(o object) spec.Mount {
	mount := spec.Mount{Kind: spec.MountVolume, NoCopy: true}
	if o.Get("medium").Text() == "Memory" {
		mount = spec.Mount{Kind: spec.MountTmpfs, Options: []string{"exec"}}
		if size := o.Get("sizeLimit"); size.Stated() {
			mount.Options = append(mount.Options, fmt.Sprint("size=", readQuantity(size).Value()))
		}
	} else {
		refuseClusterKeys(o, "sizeLimit")
	}
	o.RefuseUnread(unknownKey)
	return mount
}
