package kubernetes

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheServersHostInEverySpelling(t *testing.T) {
	for _, server := range []string{"https://127.0.0.1:6443", "https://127.0.0.1/prefix", "127.0.0.1:6443", "127.0.0.1"} {
		file := filepath.Join(t.TempDir(), "config")
		must(t, os.WriteFile(file, []byte(`{"clusters": [{"name": "c", "cluster": {"server": "`+server+`"}}],
			"contexts": [{"name": "c", "context": {"cluster": "c"}}]}`), 0o600))
		c, err := newCluster(&settings{kubeconfigs: []string{file}}, "c", "evals")
		must(t, err)
		if got := c.serverHost(); got != "127.0.0.1" {
			t.Errorf("%s: got %q", server, got)
		}
	}
}
