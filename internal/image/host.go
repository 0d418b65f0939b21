package image

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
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
	"etc/pam.d/other":   "auth sufficient pam_rootok.so\nauth required pam_deny.so\naccount required pam_permit.so\nsession required pam_permit.so\n",
	"etc/profile":       "",
	"etc/shells":        "/bin/sh\n/bin/bash\n",
}

// Host returns the image called HostName.
func (s *Store) Host(ctx context.Context) (*Image, error) {
	layer, folders, err := hostLayer()
	if err != nil {
		return nil, err
	}
	config, err := json.Marshal(v1.ConfigFile{
		OS:     "linux",
		Config: v1.Config{Env: []string{"LANG=C.UTF-8"}},
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{{Algorithm: "sha256", Hex: hexOf(digestOf(layer))}}},
	})
	if err != nil {
		return nil, err
	}
	img, err := s.add(ctx, config, func(work string) ([]string, error) {
		file := filepath.Join(work, "layer")
		return []string{file}, os.WriteFile(file, layer, 0o600)
	})
	if err != nil {
		return nil, err
	}
	img.HostFolders = folders
	if named, err := s.Find(HostName); err == nil && named.ID == img.ID {
		return img, nil
	}
	return img, s.setTag(HostName, img.ID)
}

// hostLayer makes everything around /usr. From the machine's /etc it takes only
// two indexes of /usr, without which many programs there do not start: the
// alternatives links and the dynamic linker's cache.
func hostLayer() (layer []byte, folders []string, err error) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	add := func(h tar.Header, content string) {
		h.Size = int64(len(content))
		headerErr := w.WriteHeader(&h)
		_, writeErr := w.Write([]byte(content))
		err = errors.Join(err, headerErr, writeErr)
	}
	dir := func(name string, mode int64) { add(tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}, "") }
	link := func(name, target string) {
		add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}, "")
	}

	for name := range strings.FieldsSeq("etc/skel home mnt opt run srv var/log var/mail") {
		dir(name, 0o755)
	}
	dir("root", 0o700)
	dir("var/tmp", 0o1777)
	link("var/run", "/run")
	for name := range strings.FieldsSeq("usr bin sbin lib lib32 lib64 libx32") {
		if target, err := os.Readlink("/" + name); err == nil {
			link(name, target)
		} else if info, err := os.Stat("/" + name); err == nil && info.IsDir() {
			dir(name, 0o755)
			folders = append(folders, "/"+name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(hostFiles)) {
		h := tar.Header{Name: name, Mode: 0o644}
		if name == "etc/shadow" {
			h.Mode = 0o600
		}
		add(h, hostFiles[name])
	}
	if cache, err := os.ReadFile("/etc/ld.so.cache"); err == nil {
		add(tar.Header{Name: "etc/ld.so.cache", Mode: 0o644}, string(cache))
	}
	alternatives, _ := filepath.Glob("/etc/alternatives/*")
	for _, name := range alternatives {
		target, _ := os.Readlink(name)
		top, _, _ := strings.Cut(strings.TrimPrefix(target, "/"), "/")
		if slices.Contains([]string{"usr", "bin", "sbin", "lib"}, top) && !strings.Contains(target, "/man/") {
			link(name[1:], target)
		}
	}
	err = errors.Join(err, w.Close())
	return buf.Bytes(), folders, err
}
