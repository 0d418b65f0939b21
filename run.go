// Package paddock runs commands for untrusted agents in sandboxes.
//
// Start with [NewRun], which owns everything that follows. [Run.Open] turns a
// spec into a [Sandbox], and each [Box] in it runs commands and moves files.
//
// Errors say whose fault they are. An [*UnavailableError] or [*TimeoutError]
// is the agent's business. A [*FaultError] is ours or the infrastructure's,
// and must never be scored. A [*spec.Error] or [ErrInvalid] is the caller's.
package paddock

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/docker/go-units"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/audit/metrics"
	"paddock/internal/image/pin"
	"paddock/internal/run/admission"
	"paddock/internal/run/hostguard"
	"paddock/internal/run/state"
	"paddock/internal/run/warm"
	"paddock/internal/util/once"
	"paddock/internal/util/parallel"
	"paddock/spec"
)

// Options configure a run.
type Options struct {
	// Backends are the ones to choose from, the preferred one first.
	Backends []backend.Backend
	// StateDir holds the records of runs. It defaults to $PADDOCK_STATE_DIR,
	// then to paddock under $XDG_STATE_HOME.
	StateDir string
	// Memory is how many bytes the run's sandboxes may reserve together. It
	// defaults to $PADDOCK_MEMORY, then to nine tenths of the machine's.
	Memory int64
	// AllowPrivate lists the hosts and ranges that an allowlist may lead to
	// although they are not public. If nil, it is read from $PADDOCK_ALLOW_PRIVATE.
	AllowPrivate []string
	// LearnFile, which defaults to $PADDOCK_LEARN, sets OpenOptions.Learn for every
	// sandbox. The allowlist that they needed together is written to it.
	LearnFile string
	// AuditDir holds the audit logs. It defaults to $PADDOCK_AUDIT_DIR, then to audit-v1 in StateDir.
	AuditDir string
	// AuditLimit is the most bytes that the run's audit log may take. It defaults
	// to $PADDOCK_AUDIT_LIMIT, then to 4 GiB.
	AuditLimit int64
	// Warm is how many sandboxes may be started ahead of need, once a spec has
	// been asked for twice. Each still serves one request only.
	Warm int
	// PinBuilds gives every sandbox the image of the first build, as one evaluation
	// needs. Otherwise a request gets a new image when the build's files have changed.
	PinBuilds bool
	// OneShot says that the run will open one sandbox only, so its images need no protection from pruning.
	OneShot bool
	// Logger, if set, is told of starts, removals, waits and faults.
	Logger *slog.Logger
	// Version is Paddock's, for the audit log.
	Version string
}

func (o *Options) stateDir() (string, error) {
	if o.StateDir != "" {
		return o.StateDir, nil
	}
	return state.Dir()
}

func (o *Options) backend(name string) backend.Backend {
	for _, b := range o.Backends {
		if b.Name() == name {
			return b
		}
	}
	return nil
}

// OpenOptions configure one sandbox.
type OpenOptions struct {
	// Backend names the backend, and defaults to $PADDOCK_BACKEND. A named one
	// never falls back; with no name, the first that is available is used.
	Backend string
	// Profile is the least isolation to start with. The spec's and $PADDOCK_PROFILE hold too.
	Profile string
	// Learn lets the boxes that have a way out reach any public host, so that
	// [Sandbox.Network] can say what they need. It is for trusted code only.
	Learn bool
	// Verify, which $PADDOCK_VERIFY also sets, calls [Run.Verify] the first time that
	// the run meets a spec. Unless that passes, the spec does not start.
	Verify bool
	// Targets are further places that Verify should find closed.
	Targets []string
	// Labels are shown in listings.
	Labels map[string]string
	// Notify, if set, is told of warnings and progress, one call at a time.
	Notify backend.Notify
}

// A Run owns sandboxes, and is safe for concurrent use. If its process dies,
// [Cleanup] removes what it left.
type Run struct {
	options  Options
	state    *state.Run
	gate     *admission.Gate
	guard    *hostguard.Guard
	gateway  backend.GatewayOptions
	notebook notebook
	log      runLog
	logger   *slog.Logger
	metrics  *metrics.Metrics
	warm     *warm.Pool[*Sandbox]
	removals chan struct{} // bounds those of Discard
	verdicts once.Map[*Verification]
	images   pin.Set
	// automatic is the backend for requests that name none.
	automatic once.Map[backend.Backend]

	life    context.Context // ends with Close
	end     context.CancelCauseFunc
	opening sync.WaitGroup
	close   func() error

	mu        sync.Mutex
	sandboxes map[string]*Sandbox
	said      map[string]bool
}

// NewRun begins a run. Close it to remove its sandboxes.
func NewRun(options Options) (*Run, error) {
	if text := os.Getenv("PADDOCK_MEMORY"); options.Memory == 0 && text != "" {
		var err error
		if options.Memory, err = units.RAMInBytes(text); err != nil || options.Memory <= 0 {
			return nil, invalid("PADDOCK_MEMORY is %q; set it to a size such as 16g", text)
		}
	}
	dir, err := options.stateDir()
	if err == nil {
		err = options.settleAudit(dir)
	}
	if err != nil {
		return nil, err
	}
	if options.LearnFile = cmp.Or(options.LearnFile, os.Getenv("PADDOCK_LEARN")); options.LearnFile != "" {
		if info, err := os.Stat(filepath.Dir(options.LearnFile)); err != nil || !info.IsDir() {
			return nil, invalid("PADDOCK_LEARN is %q; set it to a file in a folder that exists", options.LearnFile)
		}
	}
	r := &Run{
		options: options, gate: admission.New(options.Memory), gateway: options.gatewayOptions(), notebook: notebook{needed: map[need]bool{}},
		sandboxes: map[string]*Sandbox{}, said: map[string]bool{},
		warm: warm.New[*Sandbox](max(options.Warm, 0)), removals: make(chan struct{}, 16),
	}
	r.images.Strict = options.PinBuilds
	if r.state, err = state.Begin(dir); err != nil {
		return nil, err
	}
	r.logger, r.metrics = cmp.Or(options.Logger, slog.New(slog.DiscardHandler)).With("run", r.ID()), r.newMetrics()
	r.life, r.end = context.WithCancelCause(context.Background())
	r.guard = hostguard.New(hostguard.Local{OwnFolder: dir})
	r.close = sync.OnceValue(r.shutDown)
	return r, nil
}

// ID names the run in listings and on everything that it owns.
func (r *Run) ID() string { return r.state.ID }

// Sandboxes returns the run's sandboxes, oldest first.
func (r *Run) Sandboxes() []*Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.sandboxes), func(a, b *Sandbox) int { return a.created.Compare(b.created) })
}

// Sandbox returns the run's sandbox with this id, or nil.
func (r *Run) Sandbox(id string) *Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sandboxes[id]
}

// Prepare checks s and fetches its images without starting anything. Open does
// the same, so this only serves to fail, or to download, early.
func (r *Run) Prepare(ctx context.Context, s *spec.Spec, options OpenOptions) error {
	ctx, done, err := r.begin(ctx)
	if err != nil {
		return err
	}
	defer done()
	_, err = r.admit(ctx, s, options, r.notifier(options.Notify))
	return err
}

// begin makes Close cancel the work that follows, and wait for done.
func (r *Run) begin(ctx context.Context) (_ context.Context, done func(), _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.Err() != nil {
		return nil, nil, invalid("the run is closed")
	}
	r.opening.Add(1)
	ctx, cancel := within(ctx, r.life)
	return ctx, func() {
		cancel()
		r.opening.Done()
	}, nil
}

// admit returns the plan of a spec that may start, or records why it may not.
func (r *Run) admit(ctx context.Context, s *spec.Spec, options OpenOptions, notify backend.Notify) (*plan, error) {
	plan, err := r.plan(ctx, s, options, notify)
	if err == nil {
		err = r.verifyOnce(ctx, options, plan)
	}
	if err != nil && ctx.Err() == nil {
		r.recordRefusal(s, options, err)
	}
	return plan, err
}

// notifier passes notices on one at a time, and each message once for the run.
func (r *Run) notifier(to backend.Notify) backend.Notify {
	var turn sync.Mutex
	return func(n backend.Notice) {
		if to == nil {
			return
		}
		if n.Kind == backend.Info || n.Kind == backend.Warning {
			r.mu.Lock()
			said := r.said[n.Text]
			r.said[n.Text] = true
			r.mu.Unlock()
			if said {
				return
			}
		}
		turn.Lock()
		defer turn.Unlock()
		to(n)
	}
}

// Close removes every sandbox, kept or not, and ends the run. What it cannot
// remove it names in its error and leaves on record for [Cleanup]. It also
// fails if the audit log lacks a record, or LearnFile a sandbox, that could not be written.
func (r *Run) Close() error { return r.close() }

func (r *Run) shutDown() error {
	r.mu.Lock()
	r.end(&FaultError{Err: ErrRemoved})
	r.mu.Unlock()
	r.opening.Wait()
	r.StopWarming()
	err := parallel.Try(atOnce, r.Sandboxes(), (*Sandbox).Close)
	r.images.Close()
	r.guard.Close()
	ctx, cancel := detached(context.Background())
	defer cancel()
	if sweepErr := sweep(ctx, &r.options, r.state); sweepErr != nil {
		_ = r.record(audit.Record{Kind: audit.KindFault, Error: logged(sweepErr)})
		return errors.Join(err, sweepErr, r.log.close())
	} else if !errors.Is(err, errUnlearnt) {
		err = nil // the sweep has removed what the sandboxes could not
	}
	return errors.Join(err, r.log.close())
}

// atOnce bounds the removals or snapshots that one call has under way.
const atOnce = 16

// within returns a context that ends with either parent, and with its cause.
func within(ctx, life context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if life.Err() != nil {
		cancel(context.Cause(life))
	}
	stop := context.AfterFunc(life, func() { cancel(context.Cause(life)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
