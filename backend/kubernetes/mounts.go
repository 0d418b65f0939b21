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

const filesVolume = "paddock-files"

// claimed reports whether a volume needs more than a folder on one node.
func (p *plan) claimed(volume string) bool {
	users := 0
	for _, b := range p.spec.Boxes {
		if slices.ContainsFunc(b.Mounts, func(m spec.Mount) bool { return m.Kind == spec.MountVolume && m.Source == volume }) {
			users++
		}
	}
	return volume != "" && (users > 1 || p.spec.Cluster.Claims[volume] != nil)
}

func (p *plan) volumeName(volume string) string {
	return fmt.Sprint("volume-", label(volume, 24), "-", slices.Index(p.spec.Volumes, volume))
}

func (s *sandbox) claims() (claims []*object) {
	for _, volume := range s.spec.Volumes {
		if !s.claimed(volume) {
			continue
		}
		claim := &core.PersistentVolumeClaim{ObjectMeta: s.metadata(s.volumeName(volume))}
		if stated := s.spec.Cluster.Claims[volume]; stated != nil {
			_ = overlay(stated, &claim.Spec) // Check has tried it
		} else {
			claim.Spec.AccessModes = []core.PersistentVolumeAccessMode{core.ReadWriteMany}
			claim.Spec.Resources.Requests = core.ResourceList{core.ResourceStorage: *size(1 << 30)}
			if class := cmp.Or(s.run.StorageClass, s.spec.Cluster.StorageClass); class != "" {
				claim.Spec.StorageClassName = &class
			}
		}
		claims = append(claims, &object{claim, s.run.collection("v1", "persistentvolumeclaims"), "volumes." + volume})
	}
	return claims
}

func inMemory(bytes int64) core.VolumeSource {
	folder := &core.EmptyDirVolumeSource{Medium: core.StorageMediumMemory}
	if bytes > 0 {
		folder.SizeLimit = size(bytes)
	}
	return core.VolumeSource{EmptyDir: folder}
}

func tmpfsSize(m spec.Mount) (bytes int64, err error) {
	for _, option := range m.Options {
		if text, ok := strings.CutPrefix(option, "size="); ok {
			bytes, err = units.RAMInBytes(text)
		}
	}
	return bytes, err
}

// mount gives a box its volumes, and the files that the helper will put in place.
func (s *sandbox) mount(p *core.Pod, main *core.Container, b *spec.Box, made *blueprint) {
	native := slices.Clone(main.VolumeMounts)
	add := func(mount core.VolumeMount, source core.VolumeSource) {
		if !slices.ContainsFunc(p.Spec.Volumes, func(v core.Volume) bool { return v.Name == mount.Name }) {
			p.Spec.Volumes = append(p.Spec.Volumes, core.Volume{Name: mount.Name, VolumeSource: source})
		}
		main.VolumeMounts = append(main.VolumeMounts, mount)
	}
	folder := core.VolumeSource{EmptyDir: new(core.EmptyDirVolumeSource)}
	place := func(f file, target string, readOnly bool) {
		f.name = fmt.Sprint(len(made.files))
		made.files = append(made.files, f)
		add(core.VolumeMount{Name: filesVolume, SubPath: f.name, MountPath: target, ReadOnly: readOnly}, folder)
	}
	seed := core.Container{Name: "paddock-seed", Command: []string{container.GuestPath, "seed"}, VolumeMounts: []core.VolumeMount{programsMount}}
	for i, m := range b.Mounts {
		mount, source := core.VolumeMount{Name: fmt.Sprint("paddock-", i), MountPath: m.Target, ReadOnly: m.ReadOnly}, folder
		switch {
		case slices.ContainsFunc(native, func(v core.VolumeMount) bool { return v.MountPath == m.Target }):
			continue
		case m.Kind == spec.MountBind:
			place(file{source: m.Source, owned: true}, m.Target, true)
			continue
		case m.Kind == spec.MountTmpfs:
			bytes, _ := tmpfsSize(m)
			source = inMemory(bytes)
		case s.claimed(m.Source):
			source = core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: s.metadata(s.volumeName(m.Source)).Name}}
			fallthrough
		case m.Source != "":
			mount.Name = s.volumeName(m.Source)
		}
		if add(mount, source); m.Kind == spec.MountVolume && !m.NoCopy {
			at := path.Join("/.paddock-seed", fmt.Sprint(i))
			seed.Command = append(seed.Command, escape([]string{m.Target, at})...)
			seed.VolumeMounts = append(seed.VolumeMounts, core.VolumeMount{Name: mount.Name, MountPath: at})
		}
	}
	if b.Limits.SharedMemory > 0 {
		add(core.VolumeMount{Name: "paddock-shm", MountPath: "/dev/shm"}, inMemory(b.Limits.SharedMemory))
	}
	for _, f := range b.Files {
		place(file{File: f, owned: true}, f.Path, true)
	}
	const hosts = "/etc/hosts"
	if (b.Networks != nil || b.Hosts != nil) && !slices.ContainsFunc(main.VolumeMounts, func(v core.VolumeMount) bool { return v.MountPath == hosts }) {
		place(file{hosts: true}, hosts, b.ReadOnly)
	}
	if len(seed.VolumeMounts) > 1 {
		seed.Image, seed.ImagePullPolicy, seed.Resources, seed.SecurityContext = main.Image, main.ImagePullPolicy, plain(main.Resources), s.run.helper("").SecurityContext
		asRoot(&seed, "CHOWN", "FOWNER", "FSETID", "DAC_OVERRIDE")
		p.Spec.InitContainers = append(p.Spec.InitContainers, seed)
	}
}
