package store

import (
	"archive/tar"
	"bytes"
	"crypto/md5"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"
)

func TestHostSettingsShowNothingPrivate(t *testing.T) {
	root := hostSettings(t.TempDir())
	status := "Conffiles:\n"
	write := func(name, shipped, content string, mode fs.FileMode) {
		must(t, os.MkdirAll(filepath.Dir(root.path(name)), 0o755))
		must(t, os.WriteFile(root.path(name), []byte(content), mode))
		if shipped != "" {
			status += fmt.Sprintf(" /%s %x\n", name, md5.Sum([]byte(shipped)))
		}
	}
	write("etc/tool/shipped.conf", "as shipped", "as shipped", 0o644)
	write("etc/java-17/security/java.security", "a=1", "a=2\nstore.password=hunter2\nurl=http://me:hunter2@mirror.test/\nb=3", 0o644)
	write("etc/maven/settings.xml", "<settings/>", "<password>hunter2</password>", 0o644)
	write("etc/tool/unreadable.conf", "x", "x", 0o640)
	write("etc/closed/shipped.conf", "x", "x", 0o644)
	must(t, os.Chmod(root.path("etc/closed"), 0o750))
	write("etc/environment", "", "TOKEN=hunter2", 0o644)
	write("etc/ssl/private/host.key", "", "hunter2", 0o644)
	write("etc/ssl/certs/this-machine.pem", "", "its name", 0o644)
	write("etc/pam.d/su", "x", "x", 0o644)
	must(t, os.Symlink("/etc/environment", root.path("etc/services")))
	before := root.stamp()
	write(packageDatabase, "", status, 0o644)
	if root.stamp() == before {
		t.Error("new packages leave the stamp as it was")
	}

	w := newLayerWriter()
	root.addTo(w)
	layer, err := w.finish()
	must(t, err)
	got := map[string]string{}
	for archive := tar.NewReader(bytes.NewReader(layer)); ; {
		h, err := archive.Next()
		if err != nil {
			break
		}
		content, _ := io.ReadAll(archive)
		got[h.Name] = string(content)
	}
	want := map[string]string{
		"etc/tool/shipped.conf": "as shipped", "etc/java-17/security/java.security": "a=2\n\n\nb=3", "etc/services": "",
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}
