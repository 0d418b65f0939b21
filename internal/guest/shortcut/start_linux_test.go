package shortcut

import (
	"os"
	"path/filepath"
	"testing"
)

func TestCreationTime(t *testing.T) {
	const system = "cpu 1 2 3\nbtime 1798865692\nprocesses 5\n"
	if got, err := creationTime(1234567, system); got != 1798878037.67 || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := creationTime(1234567, "cpu 1 2 3\n"); err == nil {
		t.Error("a system without a boot time passed")
	}
}

func TestAFailedStartLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	launcher := filepath.Join(dir, "launcher")
	if err := os.WriteFile(launcher, []byte("#!/bin/sh\necho \"$@\" >\"$INSPECT_SANDBOX_TOOLS_DIR/../ran\"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := StartServer([]string{"", launcher, "start-server"}); err == nil {
		t.Error("a server that exited counts as started")
	}
	if args, _ := os.ReadFile(filepath.Join(dir, "ran")); string(args) != "server\n" {
		t.Errorf("the server got the arguments %q", args)
	}
	if _, err := os.Stat(filepath.Join(dir, serverDirName)); err == nil {
		t.Error("the server's directory is left")
	}
}

func TestAnEarlierServersFilesAreLeftAlone(t *testing.T) {
	dir := t.TempDir()
	earlier := filepath.Join(dir, serverDirName)
	if err := os.Mkdir(earlier, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "launcher"), nil, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := StartServer([]string{"", filepath.Join(dir, "launcher"), "start-server"}); !os.IsExist(err) {
		t.Errorf("got %v", err)
	}
	if left, err := os.ReadDir(earlier); len(left) != 0 || err != nil {
		t.Errorf("the directory now has %v, %v", left, err)
	}
}
