package state

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cleanUp does what a cleanup does.
func cleanUp(root string) {
	runs, _ := Runs(root)
	for _, r := range runs {
		if !r.Claim() {
			r.Prune()
		} else {
			_ = r.End()
		}
	}
}

func TestARunThatDiedInBeginOrEndIsPruned(t *testing.T) {
	root := t.TempDir()
	live, err := Begin(root)
	must(t, err)
	for _, id := range []string{"empty", "pending"} {
		must(t, os.Mkdir(newRun(root, id).dir, 0o700))
	}
	must(t, os.WriteFile(filepath.Join(newRun(root, "pending").dir, pendingLock), nil, 0o600))
	cleanUp(root)
	if runs, _ := Runs(root); len(runs) != 1 || runs[0].ID != live.ID {
		t.Errorf("%d runs are left", len(runs))
	}
	must(t, live.End())
}

func TestCleanupsLeaveRunsThatBeginAlone(t *testing.T) {
	root := t.TempDir()
	ctx, stop := context.WithCancel(t.Context())
	var cleaning sync.WaitGroup
	defer cleaning.Wait()
	defer stop()
	cleaning.Go(func() {
		for ctx.Err() == nil {
			cleanUp(root)
		}
	})
	for range 300 {
		r, err := Begin(root)
		must(t, err)
		must(t, r.Save("sandbox", 1))
		if !newRun(root, r.ID).Alive() || len(Records[int](r)) != 1 {
			t.Fatal("a live run lost its lock or its record")
		}
		must(t, r.End())
	}
}
