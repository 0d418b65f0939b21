package main

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"paddock/internal/frontend/server"
	"paddock/internal/run/state"
	"paddock/internal/testing/lyingguest"
	. "paddock/internal/testing/testimage" //nolint:revive // the archives read like listings this way
	"paddock/internal/testing/tier"
)

// copyOut runs "paddock cp" in dir, from a box whose guest prints archive
// whatever it is asked for. It returns what the command said, and its exit code.
func copyOut(t *testing.T, archive io.Reader, dir, source, dest string, flags ...string) (string, int) {
	t.Helper()
	stateDir := t.TempDir()
	run, sandbox := (&lyingguest.Box{Script: lyingguest.Printing(archive)}).Start(t, stateDir)
	s := server.New(run)
	defer s.Close()
	if err := s.Listen(t.Context(), state.Socket(stateDir, run.ID())); err != nil {
		t.Fatal(err)
	}
	cp := exec.CommandContext(t.Context(), "paddock", append([]string{"cp", sandbox.ID() + ":" + source, dest}, flags...)...)
	cp.Dir = dir
	cp.Env = append(os.Environ(), settings(t.TempDir(), stateDir)...)
	said, _ := cp.CombinedOutput()
	if bytes.ContainsAny(said, "\x1b\a\r") || bytes.Count(said, []byte("\n")) > 1 || len(said) > 4096 {
		t.Errorf("not fit to show: %.300q", said)
	}
	return string(said), cp.ProcessState.ExitCode()
}

// siblingDirs makes the directory "home", which nothing should touch, and "work" beside it.
func siblingDirs(t *testing.T) (home, work string) {
	top := t.TempDir()
	home, work = filepath.Join(top, "home"), filepath.Join(top, "work")
	for _, dir := range []string{home, work} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return home, work
}

// strays lists what is in and beside those two directories, outside work/out.
func strays(work string) (names []string) {
	_ = fs.WalkDir(os.DirFS(filepath.Dir(work)), ".", func(name string, _ fs.DirEntry, _ error) error {
		if name != "." && name != "home" && name != "work" && !strings.HasPrefix(name+"/", "work/out/") {
			names = append(names, name)
		}
		return nil
	})
	return names
}

func TestCpKeepsHostileArchivesInside(t *testing.T) {
	tier.Declare(t, tier.Quick)
	home, work := siblingDirs(t)
	out := Dir("out", 0o755)
	for want, entries := range map[string][]Entry{
		"unexpected name":     {File("../home/planted", 0o644, "")},
		"outside":             {out, File("out/../../home/planted", 0o644, "")},
		"which is outside":    {out, File(home+"/planted", 0o644, "")},
		"not in a folder":     {out, Symlink("out/link", home), File("out/link/planted", 0o644, "")},
		"not a regular file":  {out, Link("out/hard", "../home")},
		`\x1b[2J\npaddock: a`: {out, Dir("out/\x1b[2J\npaddock: "+strings.Repeat("a", 300), 0o755)},
	} {
		said, code := copyOut(t, bytes.NewReader(Tar(t, entries...)), work, "/out", ".", "--all-links")
		if code != 1 || !strings.Contains(said, want) || strays(work) != nil {
			t.Errorf("said %q and exited %d, leaving %q; want %q", said, code, strays(work), want)
		}
	}
}

// One copy leaves a link, and the next has it as its destination. With --all-links that works, which is the control.
func TestCpPlantsNoLinkForALaterCopy(t *testing.T) {
	tier.Declare(t, tier.Quick)
	for _, flags := range [][]string{nil, {"--all-links"}} {
		for _, dest := range []string{"out", "out/logs"} {
			home, work := siblingDirs(t)
			first := Tar(t, Symlink(".", home))
			if dest != "out" {
				first = Tar(t, Dir(".", 0o755), Symlink("logs", home))
			}
			said, _ := copyOut(t, bytes.NewReader(first), work, "/out/.", "out", flags...)
			copyOut(t, bytes.NewReader(Tar(t, Dir(".", 0o755), File("planted", 0o644, ""))), work, "/out/.", dest)
			escaped := strays(work) != nil
			warned := strings.Contains(said, "--all-links")
			if escaped != (flags != nil) || escaped == warned {
				t.Errorf("to %s with %q: said %q, leaving %q", dest, flags, said, strays(work))
			}
		}
	}
}

func TestCpStopsAtItsLimit(t *testing.T) {
	tier.Declare(t, tier.Quick)
	for name, flood := range lyingguest.Floods() {
		_, work := siblingDirs(t)
		want := "larger than 256KiB; raise --limit"
		flags := []string{"--limit=256k"}
		switch name {
		case "one huge file":
			want = "larger than 4GiB"
			flags = nil
		case "an end without end":
			want = "goes on after its end"
		}
		said, code := copyOut(t, flood, work, "/out", ".", flags...)
		if code != 1 || !strings.Contains(said, want) || flood.Ended.Load() || strays(work) != nil {
			t.Errorf("%s: said %q and exited %d, leaving %q", name, said, code, strays(work))
		}
	}
}
