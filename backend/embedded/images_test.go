//go:build linux

package embedded

import (
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"paddock/backend"
	"paddock/internal/image/pin"
	"paddock/internal/image/store"
	"paddock/internal/testing/testimage"
	"paddock/internal/testing/tier"
	"paddock/spec"
)

func TestARunKeepsAnImageThatIsReplaced(t *testing.T) {
	tier.Declare(t, tier.Quick)
	sameForAnyUser(t)
	cache := t.TempDir()
	images := store.NewStore(cache)
	r := New(Options{CacheDir: cache}).Attach(backend.Owner{})
	load := func(version string) {
		img, err := mutate.Config(testimage.Bare(t), v1.Config{Env: []string{"VERSION=" + version}})
		must(t, err)
		_, err = images.Load(t.Context(), testimage.Saved(t, "moving:1", img), "")
		must(t, err)
	}
	var pins pin.Set
	defer pins.Close()
	notices := ""
	prepare := func() *store.Image {
		p, err := r.Prepare(pin.With(t.Context(), &pins), spec.ForImage("moving:1"), func(n backend.Notice) { notices += n.Text })
		must(t, err)
		return p.(*plan).images["default"]
	}
	load("1")
	first := prepare()
	content, err := os.ReadFile(first.Root)
	must(t, err)

	must(t, images.Remove("moving:1"))
	load("2")
	second := prepare()
	restored, err := os.ReadFile(second.Root)
	must(t, err)
	if second.ID != first.ID || string(restored) != string(content) || !strings.Contains(notices, "this run keeps") {
		t.Errorf("the run went from %s to %s, with the notices %q", first.ID, second.ID, notices)
	}
}
