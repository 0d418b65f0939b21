//go:build linux

package soak

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock"
	"paddock/backend"
	"paddock/backend/docker"
	"paddock/backend/embedded"
	"paddock/internal/image/store"
)

var (
	samples     = flag.Int("samples", len(faults), "how many samples to run; by default, one for each fault")
	first       = flag.Int("first", 0, "the number of the first sample, to run one again")
	seed        = flag.Uint64("seed", 1, "what the samples and their faults are drawn from; 0 picks one")
	only        = flag.String("fault", "", "give every sample the fault with this `name`")
	concurrency = flag.Int("concurrency", 4, "how many samples run at once")
)

// cache is shared by the tests, so that gVisor is unpacked once.
var cache string

func TestMain(m *testing.M) {
	var err error
	if cache, err = os.MkdirTemp("", "paddock-soak-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(cache)
	m.Run()
}

// onDocker keeps the soak off any engine but the lab's.
var onDocker = os.Getenv("PADDOCK_LAB_IMAGE") != "" && os.Getenv("PADDOCK_BACKEND") == "docker"

// A rig is one run on a backend that can be made to fail.
type rig struct {
	*paddock.Run
	backend *faulty
	image   string
	census  *census
}

func newRig(t *testing.T) *rig {
	inner := embedded.New(embedded.Options{CacheDir: cache})
	image := store.HostName
	if onDocker {
		inner = docker.New(docker.Options{})
		image = "paddock-lab:latest"
	}
	dir := t.TempDir()
	r := &rig{backend: &faulty{Backend: inner}, image: image, census: newCensus(dir)}
	r.backend.created = r.census.own
	run, err := paddock.NewRun(paddock.Options{
		Backends: []backend.Backend{r.backend},
		StateDir: dir,
		AuditDir: filepath.Join(t.TempDir(), "audit"),
	})
	if err != nil {
		t.Fatal(err)
	}
	r.Run = run
	r.census.run = r.ID()
	t.Cleanup(func() { _ = r.Close() })
	return r
}

// draw deals the faults from a pack that is shuffled anew each time it runs out, so a short soak has them all.
func draw(number int) fault {
	if i := slices.IndexFunc(faults, func(f fault) bool { return f.name == *only }); i >= 0 {
		return faults[i]
	}
	pack := rand.New(rand.NewPCG(^*seed, uint64(number/len(faults)))).Perm(len(faults))
	return faults[pack[number%len(faults)]]
}

// maxFailures ends a soak that has shown enough.
const maxFailures = 20

func TestSoak(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	if *only != "" && draw(0).name != *only {
		t.Fatalf("there is no fault %q; -v lists those that a soak met", *only)
	}
	r := newRig(t)
	begun := time.Now()
	t.Logf("seed %d: %d samples on the %s backend, %d at once", *seed, *samples, r.backend.Name(), *concurrency)
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(*concurrency)
	struck := map[string]int{}
	var done, failures int
	for number := *first; number < *first+*samples; number++ {
		group.Go(func() error {
			s := r.sample(t.Context(), number, draw(number))
			err := s.run()
			mu.Lock()
			defer mu.Unlock()
			if s.struck.Load() {
				struck[s.fault.name]++
			}
			done++
			if done%max(*samples/10, 100) == 0 {
				t.Logf("%d samples in %s; %s", done, time.Since(begun).Round(time.Second), usage())
			}
			if err != nil {
				failures++
				t.Errorf("-fault %q -seed %d -first %d -samples 1: %v", s.fault.name, *seed, number, err)
			}
			return nil
		})
		mu.Lock()
		enough := failures >= maxFailures
		mu.Unlock()
		if enough {
			break
		}
	}
	_ = group.Wait()
	t.Logf("%.1f samples a second", float64(done)/time.Since(begun).Seconds())
	for _, name := range slices.Sorted(maps.Keys(struck)) {
		t.Logf("%6d  %s", struck[name], name)
	}

	// A run lasts for days, so what only its end would sweep away is a leak too.
	r.backend.sweeping = func() { expectNone(t, "before the run's sweep", r.census.ofSandboxes) }
	if err := r.closeUnderLoad(t); err != nil {
		t.Error(err)
	}
	expectNone(t, "after the run", r.census.ofRun)
}

// closeUnderLoad ends the run while some samples start and others work.
func (r *rig) closeUnderLoad(t *testing.T) error {
	var busy sync.WaitGroup
	errs := make([]error, *concurrency)
	working := make(chan struct{}, *concurrency)
	for i := range errs {
		busy.Go(func() {
			s := r.sample(t.Context(), -1-i, fault{})
			err := s.open(s.ctx)
			working <- struct{}{}
			for err == nil {
				err = s.work(s.ctx)
			}
			// Open calls a run that is closed already a mistake of the caller's.
			if s.sandbox != nil || !errors.Is(err, paddock.ErrInvalid) {
				errs[i] = expect(err, removed)
			}
		})
	}
	<-working
	err := r.Close()
	busy.Wait()
	return errors.Join(append(errs, err)...)
}

// expectNone gives what is on its way out some time to go.
func expectNone(t *testing.T, when string, find func() map[string][]string) {
	left := find()
	for begun := time.Now(); len(left) > 0 && time.Since(begun) < time.Minute; left = find() {
		time.Sleep(100 * time.Millisecond)
	}
	for kind, things := range left {
		t.Errorf("%s, %d leaked %s: %q", when, len(things), kind, things[:min(len(things), 10)])
	}
}

// usage is for the reader, who can see whether it grows.
func usage() string {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return fmt.Sprintf("%d KiB of heap, %d goroutines, %d descriptors", stats.HeapAlloc>>10, runtime.NumGoroutine(), len(descriptors()))
}
