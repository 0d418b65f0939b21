package erofs

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	reader "github.com/erofs/go-erofs"

	. "paddock/internal/testing/testimage" //nolint:revive // the layers read like listings this way
)

// build returns a line for each file, as another implementation reads the image.
func build(t *testing.T, layers ...[]byte) (listing []string, err error) {
	out, err := os.Create(filepath.Join(t.TempDir(), "image"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	w := NewWriter(out)
	for _, layer := range layers {
		if err := w.AddLayer(bytes.NewReader(layer)); err != nil {
			return nil, err
		}
	}
	if _, err := w.Close(); err != nil {
		t.Fatal(err)
	}
	if fsck, err := exec.LookPath("fsck.erofs"); err == nil {
		if message, err := exec.Command(fsck, out.Name()).CombinedOutput(); err != nil {
			t.Errorf("fsck.erofs: %v: %s", err, message)
		}
	}
	image, err := reader.Open(out)
	if err != nil {
		t.Fatal(err)
	}
	err = fs.WalkDir(image, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == "." || name == "tmp" {
			return err
		}
		info, err := fs.Lstat(image, name)
		if err != nil {
			return err
		}
		stat := info.Sys().(*reader.Stat)
		content := ""
		if info.Mode().IsRegular() {
			data, _ := fs.ReadFile(image, name)
			content = fmt.Sprintf("%.20s x%d", bytes.Trim(data, "\x00"), stat.Nlink)
		} else if !info.IsDir() {
			content, _ = fs.ReadLink(image, name)
		}
		listing = append(listing, strings.TrimSpace(fmt.Sprintf("%s %v %d %s", name, stat.Mode, stat.UID, content)))
		return nil
	})
	return listing, err
}

func expect(t *testing.T, want string, layers ...[]byte) {
	t.Helper()
	listing, err := build(t, layers...)
	if got := strings.Join(listing, "\n"); err != nil || got != strings.ReplaceAll(strings.TrimSpace(want), "\t", "") {
		t.Errorf("got\n%s\n%v\nwant%s", got, err, want)
	}
}

func TestOwnersModesAndLinks(t *testing.T) {
	expect(t, `
		bin Lrwxrwxrwx 0 usr/bin
		shared dtrwxrwxrwx 5
		sparse -rw-r--r-- 0 end x1
		usr drwxr-xr-x 0
		usr/bin drwxr-xr-x 0
		usr/bin/su urwxr-xr-x 70000 su x2
		usr/bin/twin urwxr-xr-x 70000 su x2`,
		Tar(t, Symlink("bin", "usr/bin"), Dir("shared", 0o1777).OwnedBy(5), File("./usr/bin/su", 0o4755, "su").OwnedBy(70000),
			File("sparse", 0o644, strings.Repeat("\x00", 1<<20)+"end"), Entry{Header: tar.Header{Name: "disk", Typeflag: tar.TypeBlock}}),
		Tar(t, Link("bin/twin", "/bin/su")))
}

func TestWhiteouts(t *testing.T) {
	expect(t, `
		opaque drwxr-xr-x 0
		opaque/after -rw-r--r-- 0  x1
		opaque/sub drwxr-xr-x 0
		opaque/sub/before -rw-r--r-- 0  x1
		replaced -rw-r--r-- 0 new x1
		twin -rw-r--r-- 0 old x1`,
		Tar(t, File("gone/file", 0o644, ""), File("opaque/old", 0o644, ""), File("opaque/sub/old", 0o644, ""),
			File("replaced", 0o644, "old"), Link("twin", "replaced")),
		Tar(t, File(".wh.gone", 0, ""), File("opaque/sub/before", 0o644, ""), File("opaque/.wh..wh..opq", 0, ""),
			File("opaque/after", 0o644, ""), File("replaced", 0o644, "new"), File(".wh.replaced", 0, "")))
}

func TestNothingLeadsOutside(t *testing.T) {
	outside := t.TempDir()
	listing, err := build(t, Tar(t, Symlink("absolute", outside), Symlink("relative", "../../../../.."+outside),
		File("absolute/a", 0o644, ""), File("relative/b", 0o644, ""),
		File("../../.."+outside+"/c", 0o644, ""), File(outside+"/d", 0o644, "")))
	inside := slices.DeleteFunc(listing, func(line string) bool { return !strings.HasPrefix(line, outside[1:]+"/") })
	if entries, _ := os.ReadDir(outside); err != nil || len(entries) > 0 || len(inside) != 4 {
		t.Errorf("on the host: %v; in the image: %v; %v", entries, inside, err)
	}
	for name, layer := range map[string][]byte{
		"a hard link to the host": Tar(t, Link("stolen", "../../etc/passwd")),
		"a loop":                  Tar(t, Symlink("loop", "loop"), File("loop/file", 0o644, "")),
		"a cut":                   Tar(t, File("file", 0o644, strings.Repeat("x", 2000)))[:1500],
	} {
		if _, err := build(t, layer); err == nil {
			t.Errorf("accepted %s", name)
		}
	}
}

func TestLargeDirectory(t *testing.T) {
	var entries []Entry
	for i := range 3000 {
		entries = append(entries, File(fmt.Sprintf("%s%d", strings.Repeat("+x", i%100), i), 0o644, "y"))
	}
	if listing, err := build(t, Tar(t, entries...)); err != nil || len(listing) != len(entries) {
		t.Errorf("listed %d files: %v", len(listing), err)
	}
}
