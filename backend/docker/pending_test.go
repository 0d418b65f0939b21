package docker

import (
	"bytes"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"paddock"
	"paddock/backend"
)

func TestWhatTheEngineCreatesLateIsRemoved(t *testing.T) {
	t.Parallel()
	for call, body := range map[string]string{"network": `"Driver":"bridge"`, "volume": `-shared"`, "container": `"sleep"`} {
		t.Run(call, func(t *testing.T) {
			p, options := newProxy(t, nil), paddock.Options{StateDir: t.TempDir()}
			options.Backends = []backend.Backend{New(Options{Host: p.host})}
			run, err := paddock.NewRun(options)
			must(t, err)
			// The call is held back, and its client is cut off.
			var held atomic.Pointer[[]byte]
			p.before.Store(new(func(request []byte) bool {
				late := bytes.Contains(request, []byte("/"+call+"s/create")) && bytes.Contains(request, []byte(body))
				return !late || !held.CompareAndSwap(nil, new(bytes.Clone(request)))
			}))
			if _, err := run.Open(t.Context(), load(t, "c.yaml", twoServices), paddock.OpenOptions{}); !isFault(err) {
				t.Fatalf("got %v", err)
			}
			notes, _ := filepath.Glob(filepath.Join(options.StateDir, "*", run.ID(), "backends/docker", pendingPrefix+"*"))
			if len(notes) != 1 {
				t.Fatalf("there are %d notes", len(notes))
			}
			must(t, os.Chtimes(notes[0], time.Time{}, time.Now().Add(-arrivalTime)))
			must(t, run.Close())
			want(t, "at first", onEngine(t, run.ID()), "")

			// A container needs its network, so this one goes without.
			request := bytes.Replace(*held.Load(), []byte(`"NetworkingConfig"`), []byte(`"NothingAtAllHere"`), 1)
			conn, err := net.Dial("unix", strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://"))
			must(t, err)
			defer conn.Close()
			_, err = conn.Write(request)
			must(t, err)
			status := make([]byte, len("HTTP/1.1 201"))
			_, err = io.ReadFull(conn, status)
			must(t, err)
			want(t, "the engine's answer", string(status), "HTTP/1.1 201")

			_, err = paddock.Cleanup(t.Context(), options)
			must(t, err)
			want(t, "after a cleanup", onEngine(t, run.ID()), "")
			want(t, "volumes without a label", cli(t, nil, "volume", "ls", "-q", "--filter=name="+run.ID()), "")
			if left, _ := filepath.Glob(filepath.Join(options.StateDir, "runs-*", "*")); left != nil {
				t.Errorf("still on record: %v", left)
			}
		})
	}
}
