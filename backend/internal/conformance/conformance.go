// Package conformance holds every backend to the same behaviour. A backend's
// tests call [Run].
package conformance

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/internal/testing/tier"
	"paddock/spec"
)

// Config is what the suite needs from a backend's tests.
type Config struct {
	Backend backend.Backend
	// Image has bash, coreutils, grep, util-linux and python3, runs as root, and knows the
	// user nobody.
	Image string
	// BareImage has no shell. BareCommand is a static program in it that exits 0.
	BareImage   string
	BareCommand []string
	// Machine is what every box is made from on a backend of virtual machines,
	// with Limits. It has what Image has.
	Machine *spec.Machine
	Limits  spec.Limits
	// GuestTier is the tier of the checks that test only the guest, and so add little on a further backend.
	GuestTier tier.Tier
	// PolledTier is the tier of the second pass.
	PolledTier tier.Tier
	// StreamsOnly leaves out the second pass, for a backend on which each exchange is slow.
	StreamsOnly bool
	// Unseal is for a backend on which no network is open. It lets a sandbox reach
	// everything, so that it can be the control of an isolation check.
	Unseal func(t *testing.T, sandbox string)
	// Freeze, if it is set, pauses the sandbox's default box from outside, and leaves it so.
	Freeze func(t *testing.T, sandbox *paddock.Sandbox)
}

type checks map[string]func(*fixture)

// Run runs the suite over the backend's own transport, and again over polled
// exchanges of which some are lost.
func Run(t *testing.T, config Config) {
	t.Run("direct", func(t *testing.T) {
		run(t, config, execChecks, fileChecks, damageChecks, lifeChecks, roughChecks, streamChecks, footprintChecks, scoringChecks,
			serviceChecks, isolationChecks, allowlistChecks, valuesChecks, snapshotChecks, auditChecks)
	})
	if config.StreamsOnly {
		return
	}
	polled := config
	polled.Backend = wrap(config.Backend, func(b backend.Box) backend.Box { return &lossyPoller{Box: b} })
	t.Run("polled", func(t *testing.T) { run(t, polled, execChecks, fileChecks, damageChecks) })
}

func run(t *testing.T, config Config, groups ...checks) {
	for _, group := range groups {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				group[name](&fixture{T: t, Config: config})
			})
		}
	}
}

// A fixture is one check's own run.
type fixture struct {
	*testing.T
	Config
	private []string // what the operator admits
	run     *paddock.Run
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// onCluster reports whether boxes are pods, which cannot do all that containers can.
func (f *fixture) onCluster() bool { return f.Backend.Traits().Cluster }

func (f *fixture) onMachines() bool { return f.Backend.Traits().Machines }

// refusedOnMachines is for a check of what only containers have. On machines it
// returns true, once it has seen that the spec is refused for this key.
func (f *fixture) refusedOnMachines(s *spec.Spec, key string) bool {
	f.Helper()
	if f.onMachines() {
		_, err := f.tryOpen(s)
		f.contains("the refusal", as[*spec.Error](f, err).Error(), key)
	}
	return f.onMachines()
}

// containersOnly skips a check that has no meaning on machines.
func (f *fixture) containersOnly(why string) {
	if f.onMachines() {
		f.Skip(why)
	}
}

// inGVisorPod reports whether the box is one of several containers in one gVisor. Its process 1 can then be killed.
func (b *box) inGVisorPod() bool {
	return b.f.onCluster() && strings.Contains(b.sh("uname -r"), "gvisor")
}

// rated checks a sandbox's profile, given its network level.
func (b *box) rated(network int) {
	b.f.Helper()
	equal(b.f, "profile", b.sandbox.Info().Profile, fmt.Sprintf("T0.H%d.N%d", max(b.f.Backend.Traits().Host, 1), network))
}

func (f *fixture) tryOpen(s *spec.Spec) (*paddock.Sandbox, error) {
	if f.run == nil {
		var err error
		f.run, err = paddock.NewRun(paddock.Options{Backends: []backend.Backend{f.Backend}, StateDir: f.TempDir(), AllowPrivate: f.private})
		f.must(err)
		f.Cleanup(func() { f.must(f.run.Close()) })
	}
	for i := range s.Boxes {
		if f.onMachines() {
			s.Boxes[i].Machine, s.Boxes[i].Limits = f.Machine, f.Limits
		}
	}
	return f.run.Open(f.Context(), s, paddock.OpenOptions{Backend: f.Backend.Name()})
}

func (f *fixture) spec(changes ...func(*spec.Box)) *spec.Spec {
	s := spec.ForImage(f.Image)
	s.Boxes[0].WorkDir = "/tmp"
	for _, change := range changes {
		change(&s.Boxes[0])
	}
	return s
}

// open starts an idle box that works in /tmp.
func (f *fixture) open(changes ...func(*spec.Box)) *box {
	f.Helper()
	sandbox, err := f.tryOpen(f.spec(changes...))
	f.must(err)
	return &box{f, sandbox.Default(), sandbox}
}

func asNobody(b *spec.Box) { b.User = "nobody" }

func running(script string) func(*spec.Box) {
	return func(b *spec.Box) { b.Idle, b.Entrypoint, b.Command = false, []string{}, bash(script).Args }
}

type box struct {
	f *fixture
	*paddock.Box
	sandbox *paddock.Sandbox
}

func bash(script string) paddock.Command {
	return paddock.Command{Args: []string{"bash", "-c", script}}
}

func (b *box) try(c paddock.Command) (*paddock.Result, error) { return b.Exec(b.f.Context(), c) }

func (b *box) run(c paddock.Command) *paddock.Result {
	b.f.Helper()
	result, err := b.try(c)
	b.f.must(err)
	return result
}

// output runs a command that must succeed.
func (b *box) output(c paddock.Command) string {
	b.f.Helper()
	result := b.run(c)
	if result.ExitCode != 0 {
		b.f.Fatalf("%.200q: exit code %d: %s", c.Args, result.ExitCode, result.Stderr.Text())
	}
	return string(result.Stdout.Data)
}

func (b *box) sh(script string) string {
	b.f.Helper()
	return strings.TrimSpace(b.output(bash(script)))
}

func (b *box) shAs(user, script string) string {
	b.f.Helper()
	c := bash(script)
	c.User = user
	return strings.TrimSpace(b.output(c))
}

// sleepers counts the processes that run "sleep seconds".
func (b *box) sleepers(seconds int) string {
	b.f.Helper()
	return b.sh(fmt.Sprintf(`n=0; for p in /proc/[0-9]*; do mapfile -d '' a <$p/cmdline && [[ ${a[*]} == "sleep %d" ]] && ((n++)); done 2>/dev/null; echo $n`, seconds))
}

// await waits for a file that a command in flight will create.
func (b *box) await(file string) {
	b.f.Helper()
	c := bash("until [ -e " + file + " ]; do sleep 0.02; done")
	c.Timeout = 3 * time.Minute
	b.output(c)
}

// background runs c and returns a function that waits for its outcome.
func background(do func() (*paddock.Result, error)) func() (*paddock.Result, error) {
	var result *paddock.Result
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = do()
		done <- err
	}()
	return func() (*paddock.Result, error) {
		err := <-done
		return result, err
	}
}

func equal[T comparable](f *fixture, what string, got, want T) {
	f.Helper()
	if got != want {
		f.Errorf("%s: got %.300v, want %.300v", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func (f *fixture) is(what string, err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Errorf("%s: got error %v, want %v", what, err, want)
	}
}

func (f *fixture) contains(what, got, want string) {
	f.Helper()
	if !strings.Contains(got, want) {
		f.Errorf("%s: got %.500q, want %q in it", what, got, want)
	}
}

func as[E error](f *fixture, err error) E {
	f.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		f.Fatalf("got error %v (%[1]T), want a %T", err, typed)
	}
	return typed
}

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}
