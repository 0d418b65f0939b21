package proxmox

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"paddock/spec"
)

func TestABindMountFollowsALinkAtItsSource(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.WriteFile(file, []byte("content"), 0o600))
	must(t, os.Symlink(file, link))
	from := &spec.Box{Mounts: []spec.Mount{{Kind: spec.MountBind, Source: link, Target: "/data", ReadOnly: true}}}
	b := &box{machine: &machine{spec: from}}
	tasks, err := b.setupTasks()
	must(t, err)
	archive := tar.NewReader(bytes.NewReader(tasks[0].input))
	_, err = archive.Next()
	must(t, err)
	content, err := io.ReadAll(archive)
	must(t, err)
	want(t, "the copy", string(content), "content")
}
