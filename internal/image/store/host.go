package store

import (
	"archive/tar"
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"paddock/internal/run/state"
)

// HostName names the image made of the machine's own /usr. It is used only
// when a spec asks for it, and is never looked for in a registry.
const HostName = "localhost/paddock-host"

// IsHost reports whether text names that image.
func IsHost(text string) bool { return text == HostName || text == HostName+":latest" }

var hostFiles = map[string]string{
	"etc/passwd":        "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/sh\n",
	"etc/group":         "root:x:0:\nusers:x:100:\nnogroup:x:65534:\n",
	"etc/shadow":        "root:*:1:0:99999:7:::\nnobody:*:1:0:99999:7:::\n",
	"etc/login.defs":    "UID_MIN 1000\nGID_MIN 1000\n",
	"etc/nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n",
	"etc/os-release":    "ID=paddock-host\nNAME=\"Paddock host image\"\n",
	"etc/pam.d/other": "auth sufficient pam_rootok.so\nauth required pam_deny.so\n" +
		"account required pam_permit.so\nsession required pam_permit.so\n",
	"etc/profile": "",
	"etc/shells":  "/bin/sh\n/bin/bash\n",
}

// Host returns the image called HostName.
func (s *Store) Host(ctx context.Context) (*Image, error) {
	layer, hostDirs, err := hostLayer()
	if err != nil {
		return nil, err
	}
	settings := hostSettings("/")
	// Reading all the settings is slow, so the cache records which state of the machine its image shows.
	record := struct{ Stamp, ID string }{}
	stamp := digestOf(layer) + settings.stamp()
	var img *Image
	if readJSON(s.path(hostRecordFile), &record) == nil && record.Stamp == stamp {
		img, _ = s.byID(record.ID)
	}
	if img == nil {
		if img, err = s.addHost(ctx, settings, layer); err != nil {
			return nil, err
		}
		record.Stamp = stamp
		record.ID = img.ID
		text, _ := json.Marshal(record)
		_ = state.WriteFile(s.path(hostRecordFile), text) // without it the next run only takes longer
	}
	img.HostDirs = hostDirs
	if named, err := s.Find(HostName); err == nil && named.ID == img.ID {
		return img, nil
	}
	return img, s.setTag(HostName, img.ID)
}

// hostRecordFile is the file that records which host image was made last, and from which state of the machine.
const hostRecordFile = "host.json"

// addHost makes the image of the machine's settings, with top laid over them.
func (s *Store) addHost(ctx context.Context, settings hostSettings, top []byte) (*Image, error) {
	w := newLayerWriter()
	settings.addTo(w)
	bottom, err := w.finish()
	if err != nil {
		return nil, err
	}
	hash := func(layer []byte) v1.Hash { return v1.Hash{Algorithm: "sha256", Hex: hexOf(digestOf(layer))} }
	config, err := json.Marshal(v1.ConfigFile{
		OS:     "linux",
		Config: v1.Config{Env: []string{"LANG=C.UTF-8"}},
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{hash(bottom), hash(top)}},
	})
	if err != nil {
		return nil, err
	}
	return s.add(ctx, config, func(work string) ([]string, error) {
		files := []string{filepath.Join(work, "bottom"), filepath.Join(work, "top")}
		if err := os.WriteFile(files[0], bottom, 0o600); err != nil {
			return nil, err
		}
		return files, os.WriteFile(files[1], top, 0o600)
	})
}

// hostLayer makes the directories and accounts around /usr. From the machine's /etc it takes
// two indexes of /usr, without which many programs there do not start: the
// alternatives links and the dynamic linker's cache. It also returns the directories of the machine to mount.
func hostLayer() (layer []byte, hostDirs []string, err error) {
	w := newLayerWriter()
	for name := range strings.FieldsSeq("etc/skel home mnt opt run srv var/log var/mail") {
		w.dir(name, 0o755)
	}
	w.dir("root", 0o700)
	w.dir("var/tmp", 0o1777)
	w.link("var/run", "/run")
	for name := range strings.FieldsSeq("usr bin sbin lib lib32 lib64 libx32") {
		if target, err := os.Readlink("/" + name); err == nil {
			w.link(name, target)
		} else if info, err := os.Stat("/" + name); err == nil && info.IsDir() {
			w.dir(name, 0o755)
			hostDirs = append(hostDirs, "/"+name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(hostFiles)) {
		h := tar.Header{Name: name, Mode: 0o644}
		if name == "etc/shadow" {
			h.Mode = 0o600
		}
		w.add(h, []byte(hostFiles[name]))
	}
	if cache, err := os.ReadFile("/etc/ld.so.cache"); err == nil {
		w.add(tar.Header{Name: "etc/ld.so.cache", Mode: 0o644}, cache)
	}
	alternatives, _ := filepath.Glob("/etc/alternatives/*")
	for _, name := range alternatives {
		target, _ := os.Readlink(name)
		top, _, _ := strings.Cut(strings.TrimPrefix(target, "/"), "/")
		if slices.Contains([]string{"usr", "bin", "sbin", "lib", "etc"}, top) && !strings.Contains(target, "/man/") {
			w.link(name[1:], target)
		}
	}
	layer, err = w.finish()
	return layer, hostDirs, err
}
