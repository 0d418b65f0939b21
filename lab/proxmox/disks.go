package main

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// disk is a volume, or a file that volumes are layered on. As on thin LVM,
// a linked clone outlives the template that it came from.
type disk struct {
	file, format string
	size, owner  int
	parent       *disk
	users        int    // counts its volume and the disks on top of it
	seed         string // the seeded template that it descends from
	kept         bool   // the file is not the stand-in's to delete
}

var disks = map[string]*disk{}

func (d *disk) release() {
	if d == nil {
		return
	}
	d.users--
	if d.users == 0 && !d.kept {
		os.Remove(d.file)
		d.parent.release()
	}
}

func freeDisk(volume string) {
	disks[volume].release()
	delete(disks, volume)
}

// allocate adds a volume that qemu-img makes. It takes over a use of the disk's parent.
func (v *vm) allocate(store string, d *disk, args ...string) (string, error) {
	d.format = "qcow2"
	d.owner = v.id
	d.users = 1
	s, err := storageNamed(store)
	if err == nil {
		err = s.checkSpace()
	}
	if err == nil {
		err = unlocked(func() error { return runWithInput(nil, "qemu-img", args...) })
	}
	if err != nil {
		d.release()
		return "", err
	}
	for n := 0; ; n++ {
		if volume := fmt.Sprintf("%s:vm-%d-disk-%d", store, v.id, n); disks[volume] == nil {
			disks[volume] = d
			return volume, nil
		}
	}
}

func (v *vm) emptyDisk(store string, size int) (string, error) {
	d := &disk{file: scratchName(), size: size}
	return v.allocate(store, d, "create", "-f", "qcow2", d.file, strconv.Itoa(size))
}

func (v *vm) copyDisk(store string, from *disk, full bool) (string, error) {
	d := &disk{file: scratchName(), size: from.size, seed: from.seed}
	if full {
		return v.allocate(store, d, "convert", "-U", "-f", from.format, "-O", "qcow2", from.file, d.file)
	}
	d.parent = from
	from.users++
	return v.allocate(store, d, "create", "-f", "qcow2", "-F", from.format, "-b", from.file, d.file)
}

// importDisk layers a volume on the source, which is quicker than to convert it.
func (v *vm) importDisk(store, source string) (string, error) {
	if from := disks[source]; from != nil {
		return v.copyDisk(store, from, true)
	}
	volume, member, inArchive := strings.Cut(source, ".ova/")
	if inArchive {
		volume += ".ova"
	}
	file, err := existingFile(volume)
	if err != nil {
		return "", err
	}
	base := &disk{file: scratchName(), format: strings.TrimPrefix(filepath.Ext(source), "."), users: 1}
	defer base.release()
	err = unlocked(func() (err error) {
		if inArchive {
			err = extract(file, member, base.file)
		} else {
			err = os.Link(file, base.file)
		}
		if err == nil {
			base.size, err = virtualSize(base.file, base.format)
		}
		return err
	})
	if err != nil {
		return "", serverError("cannot import from '%s' - %v", source, err)
	}
	return v.copyDisk(store, base, false)
}

func virtualSize(file, format string) (int, error) {
	out, err := command("qemu-img", "info", "--output=json", "-f", format, file).CombinedOutput()
	var info struct {
		Size    int    `json:"virtual-size"`
		Backing string `json:"backing-filename"`
	}
	if err != nil || json.Unmarshal(out, &info) != nil {
		return 0, serverError("could not parse qemu-img info command output: %s", strings.TrimSpace(string(out)))
	}
	if info.Backing != "" {
		return 0, serverError("backing file not allowed for untrusted image")
	}
	return info.Size, nil
}

func extract(archive, member, to string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	entries := tar.NewReader(file)
	for {
		entry, err := entries.Next()
		if err != nil {
			return serverError("error during extraction: %s: Not found in archive", member)
		}
		if entry.Name == member {
			return save(to, entries)
		}
	}
}
