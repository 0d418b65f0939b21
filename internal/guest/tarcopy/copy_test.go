package tarcopy

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "paddock/internal/testing/testimage" //nolint:revive // the archives read like listings this way
)

func listTree(dir string) string {
	var names []string
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, _ error) error {
		names = append(names, name)
		return nil
	})
	return strings.Join(names[1:], " ")
}

func TestCopiesAsCpDoes(t *testing.T) {
	from := t.TempDir()
	if err := Unpack(bytes.NewReader(Tar(t, Dir("dir", 0o755), File("dir/file", 0o4755, "x"))), from); err != nil {
		t.Fatal(err)
	}
	if info, _ := os.Stat(from + "/dir/file"); info.Mode()&fs.ModeSetuid != 0 || info.Mode()&0o100 == 0 {
		t.Errorf("mode %v", info.Mode())
	}
	for _, c := range []struct{ source, dest, want string }{
		{"dir", "", "dir dir/file"},
		{"dir/", "new", "new new/file"},
		{"dir/.", "", "file"},
		{"dir/file", "", "file"},
		{"dir/file", "new", "new"},
	} {
		var archive bytes.Buffer
		to := t.TempDir()
		err := Pack(&archive, from+"/"+c.source)
		if err == nil {
			err = (&Guard{Source: c.source, Limit: 1 << 20}).Unpack(&archive, filepath.Join(to, c.dest))
		}
		if got := listTree(to); err != nil || got != c.want {
			t.Errorf("%s to %q: %q, %v; want %q", c.source, c.dest, got, err, c.want)
		}
	}
}

func TestHostileArchivesStayInside(t *testing.T) {
	top := t.TempDir()
	dest := filepath.Join(top, "dest")
	for name, entries := range map[string][]Entry{
		"another name":     {File(".profile", 0o644, "")},
		"a sibling":        {Dir("out", 0o755), File("sibling", 0o644, "")},
		"dots":             {Dir("out", 0o755), File("out/../../escaped", 0o644, "")},
		"an absolute name": {Dir("out", 0o755), File(top+"/escaped", 0o644, "")},
		"a link up":        {Dir("out", 0o755), Symlink("out/link", ".."), File("out/link/sibling", 0o644, "")},
		"an absolute link": {Dir("out", 0o755), Symlink("out/link", top), File("out/link/escaped", 0o644, "")},
		"a hard link":      {Dir("out", 0o755), Link("out/hard", "/etc/passwd")},
		"a link inside":    {Dir("out", 0o755), Symlink("out/link", "."), File("out/link/file", 0o644, "")},
		"a link, then a directory": {
			Dir("out", 0o755), Symlink("out/link", top), Dir("out/link", 0o755), File("out/link/escaped", 0o644, ""),
		},
		"a long name": {Dir("out", 0o755), File("out/"+strings.Repeat("./", maxPath)+"file", 0o644, "")},
	} {
		_ = os.RemoveAll(dest)
		_ = os.Mkdir(dest, 0o755)
		err := (&Guard{Source: "/tmp/out", Limit: 1 << 20, AllLinks: true}).Unpack(bytes.NewReader(Tar(t, entries...)), dest)
		_ = os.RemoveAll(filepath.Join(dest, "out"))
		if got := listTree(top); err == nil || got != "dest" {
			t.Errorf("%s: error %v, and there is %s", name, err, got)
		}
	}
}
