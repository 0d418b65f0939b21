package kubernetes

import (
	"os"
	"path/filepath"
	"testing"

	"paddock/backend"
)

func TestSweepPassesOverARecordThatWasCutShort(t *testing.T) {
	for _, text := range []string{"", `{"Kubeconfigs":["/ho`} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, "0123456789abcdef.json"), []byte(text), 0o600))
		must(t, New(Options{}).Sweep(t.Context(), backend.Owner{Run: "dead", Dir: dir}))
	}
}
