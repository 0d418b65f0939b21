//go:build linux

package embedded

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/internal/image/store"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// A box is one container in a gVisor kernel.
type box struct {
	spec              *spec.Box
	image             *store.Image
	kernel            *kernel
	id, dir, programs string
	hostname, home    string
	user              backend.User
	config            backend.Config
	links             []link
	nameFiles         []spec.File
	resolved          []resolvedMount
	logs              *logTail
	keepStdin         *os.File
	gofer             *hostProcess
	lostGofer         atomic.Bool
	watching          sync.WaitGroup

	mu    sync.Mutex
	first io.ReadWriteCloser // to the guest that init started, until Guest hands it out
	gaps  []string
}

var (
	_ optional.Reviver        = (*box)(nil)
	_ optional.FreezeDetector = (*box)(nil)
	_ optional.GapReporter    = (*box)(nil)
)

func (b *box) Config() backend.Config { return b.config }

func (b *box) Logs(context.Context) ([]byte, error) { return b.logs.bytes(), nil }

func (b *box) Guest(ctx context.Context, user *backend.User, args ...string) (io.ReadWriteCloser, error) {
	if err := b.checkGofer(); err != nil {
		return nil, err
	}
	if user == nil {
		user = &b.user
		first := b.takeFirstGuest()
		if first != nil && args[0] == "serve" {
			return guardedStream{first, b}, nil
		} else if first != nil {
			first.Close()
		}
	}
	stream, err := b.startGuest(ctx, "Start", *user, args...)
	if errors.Is(err, errBoxFull) {
		return nil, backend.ErrObstructed
	} else if err != nil {
		return nil, err
	}
	return guardedStream{stream, b}, nil
}

func (b *box) takeFirstGuest() io.ReadWriteCloser {
	b.mu.Lock()
	defer b.mu.Unlock()
	first := b.first
	b.first = nil
	return first
}

// startGuest has the kernel start the guest program, and returns its standard input and output.
func (b *box) startGuest(ctx context.Context, method string, user backend.User, args ...string) (*os.File, error) {
	// Its standard error is a closed pipe: a box must not hold a descriptor of the host's /dev/null.
	unread, stderr, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	unread.Close()
	defer stderr.Close()
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	request := boxRequest{Process: b.process(user, args...), files: []*os.File{theirs, theirs, stderr}}
	if err := b.call(ctx, method, request, nil); err != nil {
		ours.Close()
		return nil, err
	}
	return ours, nil
}

func (b *box) Wait(ctx context.Context) (backend.Exit, error) {
	for {
		var state boxState
		if err := b.call(ctx, "Watch", boxRequest{KnownGaps: len(b.Gaps())}, &state); err != nil {
			return b.lost(ctx, err)
		}
		progressed := b.noteGaps(state.Gaps)
		if state.Exited {
			return backend.Exit{Code: state.Code, OutOfMemory: state.OutOfMemory}, b.checkGofer()
		} else if !progressed {
			return b.lost(ctx, errors.New("gVisor's answer makes no sense"))
		}
	}
}

// lost explains the end of a box whose kernel has failed a call.
func (b *box) lost(ctx context.Context, failure error) (backend.Exit, error) {
	cause := b.kernel.cause(ctx, failure)
	switch {
	case b.lostGofer.Load():
		return backend.Exit{}, errNoGofer
	case errors.Is(cause, errExhausted):
		return backend.Exit{Code: 137, OutOfMemory: b.kernel.group.OutOfMemory()}, nil
	}
	return backend.Exit{}, cause
}

// maxGaps is more than the kernel has names for.
const maxGaps = 64

// noteGaps takes the kernel's whole list, and reports whether it has grown.
func (b *box) noteGaps(gaps []string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	known := len(b.gaps)
	for i := known; i < min(len(gaps), maxGaps); i++ {
		b.gaps = append(b.gaps, termsafe.Line(gaps[i]))
	}
	return len(b.gaps) > known
}

// Gaps implements ability.GapReporter.
func (b *box) Gaps() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.gaps[:len(b.gaps):len(b.gaps)]
}

// Halt implements ability.Reviver.
func (b *box) Halt(ctx context.Context) error {
	err := b.call(ctx, "Halt", boxRequest{}, nil)
	if err != nil && b.kernel.hasEnded() {
		return nil
	}
	return err
}

// Revive implements ability.Reviver.
func (b *box) Revive(ctx context.Context) (backend.Box, error) {
	if first := b.takeFirstGuest(); first != nil {
		first.Close()
	}
	stream, err := b.startGuest(ctx, "Revive", b.user, "idle")
	if err == nil {
		return revivedBox{b}, stream.Close()
	}
	if err = b.kernel.cause(ctx, err); errors.Is(err, errExhausted) {
		return nil, optional.ErrFilesLost
	}
	return nil, err
}

// A revivedBox has no main command.
type revivedBox struct{ *box }

func (b revivedBox) Config() backend.Config {
	config := b.config
	config.Idle = true
	return config
}

// Frozen implements ability.FreezeDetector.
func (b *box) Frozen(context.Context) bool { return b.kernel.sentry.stopped() || b.gofer.stopped() }
