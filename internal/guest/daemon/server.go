//go:build linux || windows

package daemon

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"syscall"
	"time"

	"paddock/internal/guest/users"
	"paddock/internal/guest/wire"
)

// A server answers the host's requests.
type server struct {
	spawner  *spawner
	registry *registry
}

func newServer() (*server, error) {
	spawner, err := newSpawner()
	if err != nil {
		return nil, err
	}
	return &server{spawner: spawner, registry: newRegistry()}, nil
}

func (s *server) handle(r *wire.Request) *wire.Reply {
	for _, id := range r.Release {
		s.registry.release(id)
	}
	reply, err := s.dispatch(r)
	if err != nil {
		return errorReply(err)
	}
	threads, _ := runtime.ThreadCreateProfile(nil)
	reply.Tasks = uint32(threads)
	return reply
}

func errorReply(err error) *wire.Reply {
	reply := &wire.Reply{Errno: errorCode(err), Message: err.Error()}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		reply.Message = errno.Error()
	}
	return reply
}

// errorCode returns the code for err in wire.Reply.Errno. It goes by err's type and number, never by its text.
func errorCode(err error) string {
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		return refusal.Errno
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		// Some numbers have no name, and the host would take an empty code for a success.
		return cmp.Or(errnoName(errno), wire.ErrnoIO)
	}
	return wire.ErrnoIO
}

func (s *server) dispatch(r *wire.Request) (*wire.Reply, error) {
	switch r.Op {
	case wire.OpHello:
		return &wire.Reply{Code: wire.Version, PIDs: []uint32{uint32(os.Getpid())}, User: users.Current(), InitTasks: initTasks()}, nil
	case wire.OpRelease:
		return new(wire.Reply), nil
	case wire.OpLookup:
		return withFileTimeout(r, lookUpUser)
	case wire.OpSettle:
		settle(r.Wait)
		return &wire.Reply{InitTasks: initTasks()}, nil
	case wire.OpSweep:
		return &wire.Reply{PIDs: sweep(r)}, nil
	case wire.OpRead, wire.OpWrite:
		return withFileTimeout(r, s.handleFile)
	case wire.OpWatch:
		return withFileTimeout(r, watchQueue)
	default:
		return s.handleCommand(r)
	}
}

func lookUpUser(r *wire.Request) (*wire.Reply, error) {
	user, err := users.Lookup(r.Path, r.Groups)
	if err != nil {
		return nil, err
	}
	return &wire.Reply{User: user}, nil
}

func (s *server) handleFile(r *wire.Request) (*wire.Reply, error) {
	f, err := getOrCreate(s.registry, r.ID, func() (*file, error) { return openFile(r) })
	if err != nil {
		return nil, err
	}
	if r.Op == wire.OpWrite {
		return new(wire.Reply), f.write(r)
	}
	return f.read(r)
}

func (s *server) handleCommand(r *wire.Request) (*wire.Reply, error) {
	c, err := getOrCreate(s.registry, r.ID, func() (*command, error) {
		if r.Op != wire.OpStart {
			return nil, errUnknownID
		}
		return startCommand(s.spawner, r)
	})
	if err != nil {
		return nil, err
	}
	return c.handle(r), nil
}

// fileTimeout bounds one step on a file. Only a file system that the agent serves can take so long.
// It is shorter than the time that the host waits before it gives a guest up.
const fileTimeout = 15 * time.Second

// withFileTimeout handles a request that touches files. If that takes too long, the handler is left running.
func withFileTimeout(r *wire.Request, handle func(*wire.Request) (*wire.Reply, error)) (*wire.Reply, error) {
	var reply *wire.Reply
	done := make(chan error, 1)
	go func() {
		var err error
		reply, err = handle(r)
		done <- err
	}()
	select {
	case err := <-done:
		return reply, err
	case <-time.After(fileTimeout):
		return nil, syscall.ETIMEDOUT
	}
}
