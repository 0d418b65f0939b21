package kubernetes

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/docker/go-units"
	core "k8s.io/api/core/v1"

	"paddock/internal/backendkit/container"
	"paddock/spec"
)

// filesVolume holds the files that the helper puts in place for a box.
const filesVolume = "paddock-files"

// needsClaim reports whether a volume needs a PersistentVolumeClaim, and not just a directory on one node.
func (p *plan) needsClaim(volume string) bool {
	users := 0
	for _, b := range p.spec.Boxes {
		if slices.ContainsFunc(b.Mounts, func(m spec.Mount) bool { return m.Kind == spec.MountVolume && m.Source == volume }) {
			users++
		}
	}
	return volume != "" && (users > 1 || p.spec.Cluster.Claims[volume] != nil)
}

func (p *plan) volumeName(volume string) string {
	return fmt.Sprint("volume-", dnsLabel(volume, 24), "-", slices.Index(p.spec.Volumes, volume))
}

func (s *sandbox) volumeClaims() (claims []*object) {
	for _, volume := range s.spec.Volumes {
		if !s.needsClaim(volume) {
			continue
		}
		claim := &core.PersistentVolumeClaim{ObjectMeta: s.metadata(s.volumeName(volume))}
		if stated := s.spec.Cluster.Claims[volume]; stated != nil {
			_ = overlay(stated, &claim.Spec) // Check has tried it
		} else {
			claim.Spec.AccessModes = []core.PersistentVolumeAccessMode{core.ReadWriteMany}
			claim.Spec.Resources.Requests = core.ResourceList{core.ResourceStorage: *byteQuantity(1 << 30)}
			if class := cmp.Or(s.run.StorageClass, s.spec.Cluster.StorageClass); class != "" {
				claim.Spec.StorageClassName = &class
			}
		}
		collection := s.run.collection("v1", "persistentvolumeclaims")
		claims = append(claims, &object{manifest: claim, collection: collection, key: "volumes." + volume})
	}
	return claims
}

func emptyDir() core.VolumeSource { return core.VolumeSource{EmptyDir: new(core.EmptyDirVolumeSource)} }

// memoryDir returns a tmpfs. A size of zero sets no limit.
func memoryDir(size int64) core.VolumeSource {
	dir := &core.EmptyDirVolumeSource{Medium: core.StorageMediumMemory}
	if size > 0 {
		dir.SizeLimit = byteQuantity(size)
	}
	return core.VolumeSource{EmptyDir: dir}
}

func tmpfsSize(m spec.Mount) (bytes int64, err error) {
	for _, option := range m.Options {
		if text, ok := strings.CutPrefix(option, "size="); ok {
			bytes, err = units.RAMInBytes(text)
		}
	}
	return bytes, err
}

// addMounts gives a box its volumes. It returns the files that the helper must put in place.
func (s *sandbox) addMounts(p *core.Pod, main *core.Container, b *spec.Box) []boxFile {
	mounts := mountBuilder{pod: p, main: main}
	native := slices.Clone(main.VolumeMounts)
	for i, m := range b.Mounts {
		switch {
		case hasMountAt(native, m.Target):
			// The spec has stated this mount in Kubernetes's own terms too.
		case m.Kind == spec.MountBind:
			mounts.addFile(boxFile{bindSource: m.Source}, m.Target, true)
		default:
			volume := s.volumeFor(i, m)
			mounts.addVolume(core.VolumeMount{Name: volume.Name, MountPath: m.Target, ReadOnly: m.ReadOnly}, volume.VolumeSource)
			if m.Kind == spec.MountVolume && !m.NoCopy {
				mounts.seed(i, volume.Name, m.Target)
			}
		}
	}
	if b.Limits.SharedMemory > 0 {
		mounts.addVolume(core.VolumeMount{Name: "paddock-shm", MountPath: "/dev/shm"}, memoryDir(b.Limits.SharedMemory))
	}
	for _, f := range b.Files {
		mounts.addFile(boxFile{File: f}, f.Path, true)
	}
	if (b.Networks != nil || b.Hosts != nil) && !hasMountAt(main.VolumeMounts, "/etc/hosts") {
		mounts.addFile(boxFile{isHosts: true}, "/etc/hosts", b.ReadOnly)
	}
	if len(mounts.seedMounts) > 0 {
		p.Spec.InitContainers = append(p.Spec.InitContainers, mounts.seedContainer())
	}
	return mounts.files
}

func hasMountAt(mounts []core.VolumeMount, target string) bool {
	return slices.ContainsFunc(mounts, func(m core.VolumeMount) bool { return m.MountPath == target })
}

// volumeFor returns the volume for a box's mount of the given index, which is not a bind mount.
func (s *sandbox) volumeFor(index int, m spec.Mount) core.Volume {
	anonymous := fmt.Sprint("paddock-", index)
	switch {
	case m.Kind == spec.MountTmpfs:
		size, _ := tmpfsSize(m) // Check has tried it
		return core.Volume{Name: anonymous, VolumeSource: memoryDir(size)}
	case m.Source == "":
		return core.Volume{Name: anonymous, VolumeSource: emptyDir()}
	case s.needsClaim(m.Source):
		name := s.volumeName(m.Source)
		claim := &core.PersistentVolumeClaimVolumeSource{ClaimName: s.metadata(name).Name}
		return core.Volume{Name: name, VolumeSource: core.VolumeSource{PersistentVolumeClaim: claim}}
	}
	return core.Volume{Name: s.volumeName(m.Source), VolumeSource: emptyDir()}
}

// A mountBuilder adds volumes to a pod, and mounts them in the box's container.
type mountBuilder struct {
	pod   *core.Pod
	main  *core.Container
	files []boxFile

	seedArgs   []string // pairs of a path in the image and a volume to copy it to
	seedMounts []core.VolumeMount
}

func (b *mountBuilder) addVolume(mount core.VolumeMount, source core.VolumeSource) {
	if !slices.ContainsFunc(b.pod.Spec.Volumes, func(v core.Volume) bool { return v.Name == mount.Name }) {
		b.pod.Spec.Volumes = append(b.pod.Spec.Volumes, core.Volume{Name: mount.Name, VolumeSource: source})
	}
	b.main.VolumeMounts = append(b.main.VolumeMounts, mount)
}

func (b *mountBuilder) addFile(f boxFile, target string, readOnly bool) {
	f.subPath = fmt.Sprint(len(b.files))
	b.files = append(b.files, f)
	b.addVolume(core.VolumeMount{Name: filesVolume, SubPath: f.subPath, MountPath: target, ReadOnly: readOnly}, emptyDir())
}

// seed has a new volume filled with what the image holds at target, as Docker does.
func (b *mountBuilder) seed(index int, volume, target string) {
	mountPath := path.Join("/.paddock-seed", fmt.Sprint(index))
	b.seedArgs = append(b.seedArgs, escape(target), mountPath)
	b.seedMounts = append(b.seedMounts, core.VolumeMount{Name: volume, MountPath: mountPath})
}

// seedContainer returns the init container in which the guest fills new volumes from the box's image.
func (b *mountBuilder) seedContainer() core.Container {
	return core.Container{
		Name:            "paddock-seed",
		Image:           b.main.Image,
		ImagePullPolicy: b.main.ImagePullPolicy,
		Command:         append([]string{container.GuestPath, "seed"}, b.seedArgs...),
		VolumeMounts:    append([]core.VolumeMount{programsMount}, b.seedMounts...),
		Resources:       onlyCPUAndMemory(b.main.Resources),
		SecurityContext: rootWith("CHOWN", "FOWNER", "FSETID", "DAC_OVERRIDE"),
	}
}
