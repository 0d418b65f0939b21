//go:build unix

package tarcopy

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"paddock/internal/testing/lyingguest"
	. "paddock/internal/testing/testimage" //nolint:revive // the archives read like listings this way
)

// countedSize is what a Guard should have counted for all that is below dir.
func countedSize(dir string) (total int64) {
	_ = filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err == nil && name != dir {
			total += entrySize
			if info.Mode().IsRegular() {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

func TestEndlessArchivesStopAtTheLimit(t *testing.T) {
	const limit = 256 << 10
	for name, flood := range lyingguest.Floods() {
		dest := t.TempDir()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := (&Guard{Source: "out", Limit: limit}).Unpack(flood, dest)
		runtime.ReadMemStats(&after)
		// An endless trailer has an error of its own.
		refused := errors.Is(err, ErrTooLarge) || (err != nil && name == "an end without end")
		if !refused || flood.Ended.Load() {
			t.Errorf("%s: got %v, and all was read: %t", name, err, flood.Ended.Load())
		}
		if used := after.TotalAlloc - before.TotalAlloc; countedSize(dest) > limit || used > 16<<20 {
			t.Errorf("%s: wrote %d bytes, and allocated %d", name, countedSize(dest), used)
		}
	}
}

// This is the control for the test above: without a guard, a few blocks of archive become many on the disk.
func TestHolesAreWrittenOut(t *testing.T) {
	flood, ok := maps.Collect(lyingguest.Floods())["a file of holes"]
	if !ok {
		t.Fatal("there is no archive with a file of holes")
	}
	dest := t.TempDir()
	if err := Unpack(flood, dest); err != nil || countedSize(dest) < 2*lyingguest.MaxFlood {
		t.Errorf("wrote %d bytes: %v", countedSize(dest), err)
	}
}

func TestTheLimitIsExact(t *testing.T) {
	archive := Tar(t, Dir("out", 0o755), File("out/file", 0o644, "12345"))
	for limit, want := range map[int64]error{2*entrySize + 5: nil, 2*entrySize + 4: ErrTooLarge, 1<<63 - 1: nil} {
		if err := (&Guard{Source: "out", Limit: limit}).Unpack(bytes.NewReader(archive), t.TempDir()); !errors.Is(err, want) {
			t.Errorf("with %d: got %v, want %v", limit, err, want)
		}
	}
}

func archiveOfLinks(t testing.TB) []byte {
	return Tar(t, Dir("out", 0o755), Dir("out/a", 0o755),
		Symlink("out/a/top", ".."), Symlink("out/a/beside", "./../b/c"), Symlink("out/a/up", "../.."), Symlink("out/a/chain", "top/.."),
		Symlink("out/absolute", "/"), Symlink("out/down", "a/top"), Symlink("out/up", ".."))
}

func TestLinksThatMayLeadOutAreLeftOut(t *testing.T) {
	for all, want := range map[bool]string{
		false: "a a/beside a/top down",
		true:  "a a/beside a/chain a/top a/up absolute down up",
	} {
		dest := t.TempDir()
		g := Guard{Source: "out", Limit: 1 << 20, AllLinks: all}
		err := g.Unpack(bytes.NewReader(archiveOfLinks(t)), dest)
		if got := listTree(dest + "/out"); err != nil || got != want || g.LeftOut+len(strings.Fields(got)) != 8 {
			t.Errorf("got %q, %d left out, %v; want %q", got, g.LeftOut, err, want)
		}
	}
}

func TestAPipeIsNotReplaced(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	err := Unpack(bytes.NewReader(Tar(t, File("file", 0o644, ""))), pipe)
	if info, _ := os.Lstat(pipe); err == nil || info.Mode().Type() != fs.ModeNamedPipe {
		t.Errorf("got %v, and it is now %v", err, info.Mode())
	}
}

// FuzzUnpack checks that all that is made is in its place, within the limit, and leads nowhere else.
func FuzzUnpack(f *testing.F) {
	f.Add(archiveOfLinks(f))
	f.Add(Tar(f, Dir("out", 0o755), File("out/file", 0o6777, "x"), File("out/../sibling", 0o644, "")))
	f.Add(Tar(f, Dir("out", 0o755), Symlink("out/link", "."), Symlink("out/link/up", ".."), Link("out/hard", "out/link")))
	f.Add(Tar(f, Symlink("out", "..")))
	f.Fuzz(func(t *testing.T, archive []byte) {
		const limit = 64 << 10
		top, _ := filepath.EvalSymlinks(t.TempDir())
		dest := filepath.Join(top, "a", "b")
		if err := os.MkdirAll(dest, 0o700); err != nil {
			t.Fatal(err)
		}
		_ = (&Guard{Source: "out", Limit: limit}).Unpack(bytes.NewReader(Resealed(archive)), dest)
		inside := func(name string) bool { return strings.HasPrefix(name+"/", dest+"/out/") }
		_ = filepath.Walk(top, func(name string, info fs.FileInfo, err error) error {
			if err != nil || strings.HasPrefix(dest+"/", name+"/") {
				return nil
			}
			target, err := filepath.EvalSymlinks(name)
			leadsOut := err == nil && !inside(target)
			special := info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0
			if !inside(name) || leadsOut || special {
				t.Errorf("made %q, %v, which leads to %q", name, info.Mode(), target)
			}
			return nil
		})
		if countedSize(dest) > limit {
			t.Errorf("wrote %d bytes", countedSize(dest))
		}
	})
}
