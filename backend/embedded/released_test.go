//go:build linux

package embedded

import (
	"fmt"
	"os"
	"testing"

	"paddock/internal/testing/released"
	"paddock/internal/testing/tier"
)

// Empty directories stand in for control groups, which are removed in the same way.
func TestADeadRunOfTheReleaseIsCleanedUp(t *testing.T) {
	tier.Declare(t, tier.Quick)
	recorded := t.TempDir()
	forged := t.TempDir()
	record := func(group string) string { return fmt.Sprintf(`{"unified":false,"dirs":{"memory":%q}}`, group) }
	released.CleanUpDeadRun(t, newBackend(), map[string]string{
		released.SandboxID + "/default/cgroup.json":            record(recorded),
		released.SandboxID + "/cut-short/cgroup.json":          `{"unif`,
		released.SandboxID + "/" + volumesDir + "/cgroup.json": record(forged),
	})
	if _, err := os.Stat(recorded); err == nil {
		t.Error("the recorded control group is still there")
	}
	if _, err := os.Stat(forged); err != nil {
		t.Errorf("a file among the volumes was taken for a record: %v", err)
	}
}
