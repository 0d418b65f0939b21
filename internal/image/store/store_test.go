package store

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	reader "github.com/erofs/go-erofs"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"paddock/internal/testing/testimage"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sampleImage(t *testing.T, word string) v1.Image {
	return testimage.New(t, v1.Config{Env: []string{"WORD=" + word}},
		testimage.Tar(t, testimage.File("lower", 0o644, "lower")), testimage.Tar(t, testimage.File("word", 0o644, word)))
}

func checkImage(t *testing.T, s *Store, name, word string) {
	t.Helper()
	img, err := s.Find(name)
	must(t, err)
	f, err := os.Open(img.Root)
	must(t, err)
	defer f.Close()
	root, err := reader.Open(f)
	must(t, err)
	lower, _ := fs.ReadFile(root, "lower")
	upper, _ := fs.ReadFile(root, "word")
	if got := fmt.Sprintf("%s %s %s", lower, upper, img.Config.Env); got != "lower "+word+" [WORD="+word+"]" {
		t.Errorf("%s holds %s", name, got)
	}
}

// A testRegistry has one image, and lets a test intercept requests.
type testRegistry struct {
	name    string
	layers  []string
	fetches [2]atomic.Int32
	before  atomic.Pointer[func(w http.ResponseWriter, r *http.Request, layer int) (handled bool)]
}

func serve(t *testing.T) *testRegistry {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	img := sampleImage(t, "pulled")
	r := new(testRegistry)
	manifest, err := img.Manifest()
	must(t, err)
	for _, layer := range manifest.Layers {
		r.layers = append(r.layers, layer.Digest.Hex)
	}
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		layer := -1
		for i, hex := range r.layers {
			if request.Method == http.MethodGet && strings.HasSuffix(request.URL.Path, hex) {
				layer = i
				r.fetches[i].Add(1)
			}
		}
		if before := r.before.Load(); before == nil || !(*before)(w, request, layer) {
			inner.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	r.name = server.Listener.Addr().String() + "/team/image:1"
	tag, err := name.NewTag(r.name)
	must(t, err)
	must(t, remote.Write(tag, img))
	return r
}

func (r *testRegistry) intercept(f func(http.ResponseWriter, *http.Request, int) bool) {
	r.before.Store(&f)
}

func quiet(_, _ int64) {}

func TestConcurrentPullsFetchOnce(t *testing.T) {
	r := serve(t)
	dir := t.TempDir()
	var finished atomic.Int32
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if _, err := NewStore(dir).Pull(t.Context(), r.name, func(done, total int64) {
				if done == total {
					finished.Add(1)
				}
			}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	checkImage(t, NewStore(dir), r.name, "pulled")
	if a, b := r.fetches[0].Load(), r.fetches[1].Load(); a != 1 || b != 1 || finished.Load() == 0 {
		t.Errorf("layers fetched %d and %d times; progress finished %d times", a, b, finished.Load())
	}
}

func TestInterruptedPullResumes(t *testing.T) {
	r := serve(t)
	s := NewStore(t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	r.intercept(func(w http.ResponseWriter, _ *http.Request, layer int) bool {
		if layer == 1 {
			// The pull is interrupted only once the first layer is complete.
			for done := []string(nil); len(done) == 0 && ctx.Err() == nil; {
				time.Sleep(time.Millisecond)
				done, _ = filepath.Glob(s.path("work", "*", r.layers[0]))
			}
			_, _ = w.Write([]byte("\x1f"))
			cancel()
		}
		return layer == 1
	})
	if _, err := s.Pull(ctx, r.name, quiet); err == nil {
		t.Fatal("the interrupted pull succeeded")
	}
	if _, err := s.Find(r.name); !errors.Is(err, ErrNotFound) {
		t.Errorf("half an image is visible: %v", err)
	}
	r.before.Store(nil)
	_, err := s.Pull(t.Context(), r.name, quiet)
	must(t, err)
	checkImage(t, s, r.name, "pulled")
	if left, _ := os.ReadDir(s.path("work")); r.fetches[0].Load() != 1 || len(left) > 0 {
		t.Errorf("the finished layer was fetched %d times; left over: %v", r.fetches[0].Load(), left)
	}
}

func TestPullUsesDockerCredentials(t *testing.T) {
	r := serve(t)
	s := NewStore(t.TempDir())
	r.intercept(func(w http.ResponseWriter, request *http.Request, _ int) bool {
		if user, password, _ := request.BasicAuth(); user+password == "usersecret" {
			return false
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	if _, err := s.Pull(t.Context(), r.name, quiet); !errors.Is(err, ErrNotFound) || !strings.Contains(err.Error(), "docker login") {
		t.Errorf("without credentials: %v", err)
	}
	host, _, _ := strings.Cut(r.name, "/")
	config := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte("user:secret")))
	must(t, os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), []byte(config), 0o600))
	_, err := s.Pull(t.Context(), r.name, quiet)
	must(t, err)
	if _, err := s.Pull(t.Context(), host+"/team/other", quiet); !errors.Is(err, ErrNotFound) {
		t.Errorf("a missing image: %v", err)
	}
}

func ociArchive(t *testing.T, img v1.Image, annotations map[string]string) *bytes.Buffer {
	dir := t.TempDir()
	// As buildx writes it: an index below the top, with another platform first.
	otherPlatform := v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}
	inner := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: sampleImage(t, "foreign"), Descriptor: otherPlatform},
		mutate.IndexAddendum{Add: img})
	path, err := layout.Write(dir, empty.Index)
	must(t, err)
	must(t, path.AppendIndex(inner, layout.WithAnnotations(annotations)))
	var buf bytes.Buffer
	zipped := gzip.NewWriter(&buf)
	w := tar.NewWriter(zipped)
	must(t, w.AddFS(os.DirFS(dir)))
	must(t, w.Close())
	must(t, zipped.Close())
	return &buf
}

func TestLoadListRemove(t *testing.T) {
	s := NewStore(t.TempDir())
	load := func(archive io.Reader, name string) {
		t.Helper()
		_, err := s.Load(t.Context(), archive, name)
		must(t, err)
	}
	load(testimage.Saved(t, "saved:latest", sampleImage(t, "a")), "")
	load(testimage.Saved(t, "saved:latest", sampleImage(t, "a")), "alias:2")
	load(ociArchive(t, sampleImage(t, "b"), map[string]string{"org.opencontainers.image.ref.name": "registry.example/oci:1"}), "")
	checkImage(t, s, "saved", "a")
	checkImage(t, s, "library/alias:2", "a")
	checkImage(t, s, "registry.example/oci:1", "b")

	all, err := s.List()
	must(t, err)
	if len(all) != 2 || fmt.Sprint(all[0].Names) != "[alias:2 saved:latest]" || all[0].Size == 0 {
		t.Fatalf("listed %+v", all)
	}
	must(t, s.Remove("saved"))
	checkImage(t, s, "alias:2", "a")
	must(t, s.Remove("alias:2"))
	must(t, s.Remove(hexOf(all[1].ID)[:12]))
	if all, _ := s.List(); len(all) > 0 || !errors.Is(s.Remove("saved"), ErrNotFound) {
		t.Errorf("after removing all: %+v", all)
	}
}

func TestBadArchives(t *testing.T) {
	saved := testimage.Saved(t, "saved:1", sampleImage(t, "a")).Bytes()
	config, err := sampleImage(t, "a").RawConfigFile()
	must(t, err)
	manifest := func(layers string) []byte {
		return testimage.Tar(t, testimage.File("c", 0o644, string(config)), testimage.Symlink("link", "/etc/passwd"),
			testimage.File("l", 0o644, string(testimage.Tar(t, testimage.File("planted", 0o644, "")))),
			testimage.File("manifest.json", 0o644, `[{"Config": "c", "RepoTags": ["x"], "Layers": [`+layers+`]}]`))
	}
	for message, archive := range map[string][]byte{
		"not an image archive":  []byte("FROM scratch"),
		"cut short":             saved[:len(saved)/2],
		"--tag":                 ociArchive(t, sampleImage(t, "a"), nil).Bytes(),
		"reserved":              testimage.Saved(t, HostName, sampleImage(t, "a")).Bytes(),
		"that the image states": manifest(`"l", "l"`),
		`lacks "link"`:          manifest(`"link", "l"`),
		`lacks "/etc/passwd"`:   manifest(`"/etc/passwd", "l"`),
	} {
		s := NewStore(t.TempDir())
		_, err := s.Load(t.Context(), bytes.NewReader(archive), "")
		if all, _ := s.List(); err == nil || !strings.Contains(err.Error(), message) || len(all) > 0 {
			t.Errorf("want an error that says %q; got %v, and images %v", message, err, all)
		}
	}
}
