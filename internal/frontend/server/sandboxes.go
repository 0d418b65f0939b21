package server

import (
	"cmp"
	"context"
	"net/http"
	"strconv"

	"paddock"
	"paddock/spec"
)

func (s *Server) prepare(w http.ResponseWriter, r *http.Request) error {
	return withSpec(r.Context(), w, r, func(ctx context.Context, from *spec.Spec, options paddock.OpenOptions) (any, error) {
		return struct{}{}, s.run.Prepare(ctx, from, options)
	})
}

// starting is withSpec for a request that starts sandboxes. A release cancels such a request and waits for it.
func (s *Server) starting(w http.ResponseWriter, r *http.Request, do specAction) error {
	s.opening.RLock()
	defer s.opening.RUnlock()
	if s.accepting.Err() != nil {
		return invalid("this run has been released, and starts no more sandboxes")
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	stopWatching := context.AfterFunc(s.accepting, cancel)
	defer stopWatching()
	return withSpec(ctx, w, r, do)
}

func (s *Server) verify(w http.ResponseWriter, r *http.Request) error {
	return s.starting(w, r, func(ctx context.Context, from *spec.Spec, options paddock.OpenOptions) (any, error) {
		return s.run.Verify(ctx, from, options)
	})
}

func (s *Server) open(w http.ResponseWriter, r *http.Request) error {
	return s.starting(w, r, func(ctx context.Context, from *spec.Spec, options paddock.OpenOptions) (any, error) {
		sandbox, err := s.run.Open(ctx, from, options)
		if err != nil {
			return nil, err
		}
		if err := ctx.Err(); err != nil {
			// No client is left to learn the sandbox's id and remove it.
			_ = sandbox.Close()
			return nil, err
		}
		return sandbox.Info(), nil
	})
}

func (s *Server) list(w http.ResponseWriter, _ *http.Request) error {
	all := []paddock.Info{}
	for _, sandbox := range s.run.Sandboxes() {
		all = append(all, sandbox.Info())
	}
	return sendJSON(w, all)
}

func (s *Server) release(w http.ResponseWriter, r *http.Request) error {
	if err := s.Release(); err != nil {
		return err
	}
	return s.list(w, r)
}

func (s *Server) remove(w http.ResponseWriter, r *http.Request) error {
	sandbox, err := s.sandbox(r)
	if err != nil {
		return err
	}
	wait, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("wait"), "true"))
	if err != nil {
		return invalid("wait must be true or false")
	}
	if !wait && !sandbox.Info().Kept {
		return sendNothing(w, sandbox.Discard())
	}
	defer s.checkIdle()
	return sendNothing(w, sandbox.Close())
}

func inspect(w http.ResponseWriter, sandbox *paddock.Sandbox) error {
	return sendJSON(w, sandbox.Info())
}

func keep(w http.ResponseWriter, sandbox *paddock.Sandbox) error {
	if err := sandbox.Keep(); err != nil {
		return &paddock.FaultError{Err: err}
	}
	return inspect(w, sandbox)
}
