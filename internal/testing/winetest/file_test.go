package winetest

import (
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"paddock"
)

func TestFiles(t *testing.T) {
	b := open(t)
	for _, content := range []string{noise(17<<20 + 3), "shorter\r\n\x1a", ""} {
		b.write(`new/folders\é.bin`, content)
		b.equal("content", b.read(b.dir+`\NEW\folders\é.bin`), content)
	}
	left, _ := filepath.Glob(hostPath(b.dir + `\part-*`))
	b.equal("parts left", len(left), 0)

	var archive bytes.Buffer
	b.write(`new\folders\file`, "copied")
	b.must(b.ReadTree(t.Context(), "new", &archive, paddock.TreeOptions{}))
	b.must(b.WriteTree(t.Context(), "copy", &archive, paddock.TreeOptions{}))
	b.equal("copy", b.read(`copy\folders\file`), "copied")
}

func TestFileErrors(t *testing.T) {
	b := open(t)
	b.write(`folder\file`, "content")
	check := func(path string, reading, writing error) {
		t.Helper()
		if _, err := b.ReadFile(t.Context(), path, paddock.ReadOptions{Limit: 3}); !errors.Is(err, reading) {
			t.Errorf("reading %s: got %v, want %v", path, err, reading)
		}
		if err := b.WriteFile(t.Context(), path, strings.NewReader("content"), paddock.WriteOptions{}); !errors.Is(err, writing) {
			t.Errorf("writing %s: got %v, want %v", path, err, writing)
		}
	}
	check("absent", syscall.ENOENT, nil)
	check(`Q:\absent\file`, syscall.ENOENT, syscall.ENOENT)
	check("folder", syscall.EISDIR, syscall.EISDIR)
	check(`folder\file`, paddock.ErrTooLarge, nil)
	check(`folder\file\below`, syscall.ENOENT, syscall.ENOTDIR)
	check("a?b", syscall.EINVAL, syscall.EINVAL)
	check("NUL", paddock.ErrNotRegular, paddock.ErrNotRegular)

	// A file that was just read is free to be locked.
	b.read(`folder\file`)
	input, unlock := io.Pipe()
	whileLocked := sync.OnceFunc(func() {
		check(`folder\file`, syscall.EACCES, syscall.EACCES)
		unlock.Close()
	})
	b.output(paddock.Command{Args: []string{subject, "lock", `folder\file`}, Stdin: input, Stdout: onOutput(whileLocked)})
}
