package docker

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"paddock"
	"paddock/backend"
	"paddock/backend/embedded"
	"paddock/internal/run/state"
	"paddock/internal/testing/testimage"
	"paddock/spec"
)

const dockerfile = `FROM paddock-lab:latest AS wanted
ARG WORD
COPY . /context
RUN echo $WORD >/word
FROM wanted
RUN false
`

func TestBuild(t *testing.T) {
	t.Parallel()
	inLab(t)
	const composeFile = `
services:
  default: {build: {context: app, target: wanted, args: {WORD: built}}, command: sleep infinity, network_mode: none}`
	s := load(t,
		"compose.yaml", composeFile,
		"app/Dockerfile", dockerfile,
		"app/.dockerignore", "*\n!kept",
		"app/kept", state.NewID(),
		"app/ignored", "")
	for _, b := range []backend.Backend{New(Options{}), embedded.New(embedded.Options{CacheDir: t.TempDir()})} {
		run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{b}, StateDir: t.TempDir()})
		must(t, err)
		defer run.Close()
		builds := 0
		options := paddock.OpenOptions{Backend: b.Name(), Notify: func(n backend.Notice) {
			builds += strings.Count(n.Text, "COPY . /context")
		}}

		s.Boxes[0].Build.Prebuilt = true
		says(t, run.Prepare(t.Context(), s, options), "--sandbox-prebuilt")
		for _, prebuilt := range []bool{false, false, true} {
			s.Boxes[0].Build.Prebuilt = prebuilt
			sandbox, err := run.Open(t.Context(), s, options)
			must(t, err)
			want(t, b.Name(), sh(t, sandbox.Default(), "cat /word; ls -A /context"), "built\nkept")
		}
		want(t, b.Name()+": builds", fmt.Sprint(builds), "1")
	}

	s.Boxes[0].Build = &spec.Build{Context: s.Boxes[0].Build.Context}
	says(t, newRun(t, Options{}).Prepare(t.Context(), s, paddock.OpenOptions{}), "RUN false")
}

func TestPull(t *testing.T) {
	inLab(t)
	var manifests atomic.Int32
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user+password != "usersecret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if strings.Contains(r.URL.Path, "/manifests/") {
			manifests.Add(1)
		}
		inner.ServeHTTP(w, r)
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	tag, err := name.NewTag(host + "/private:1")
	must(t, err)
	must(t, remote.Write(tag, testimage.Bare(t), remote.WithAuth(&authn.Basic{Username: "user", Password: "secret"})))
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	prepare := func(more string) (asked bool, err error) {
		manifests.Store(0)
		s := load(t, "c.yaml", "services:\n  default:\n    image: "+tag.String()+"\n    "+more)
		err = newRun(t, Options{}).Prepare(t.Context(), s, paddock.OpenOptions{})
		return manifests.Load() > 0, err
	}

	_, err = prepare("")
	says(t, err, "c.yaml:3: services.default.image")
	says(t, err, "docker login")
	config := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte("user:secret")))
	must(t, os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), []byte(config), 0o600))
	for _, c := range []struct {
		more         string
		asks, starts bool
	}{
		{"x-local: true", false, false},
		{"x-local: false", true, true},
		{"", false, true},
		{"pull_policy: always", true, true},
	} {
		if asked, err := prepare(c.more); asked != c.asks || (err == nil) != c.starts {
			t.Errorf("%q: asked the registry: %t; error: %v", c.more, asked, err)
		}
	}
}
