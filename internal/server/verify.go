package server

import (
	"context"
	"net/http"

	"paddock"
	"paddock/spec"
)

func (s *Server) verify(w http.ResponseWriter, r *http.Request) error {
	return s.starting(w, r, func(ctx context.Context, from *spec.Spec, options paddock.OpenOptions) (any, error) {
		return s.run.Verify(ctx, from, options)
	})
}

// starting is withSpec for a request that starts sandboxes, which a release cancels and waits for.
func (s *Server) starting(w http.ResponseWriter, r *http.Request, do func(context.Context, *spec.Spec, paddock.OpenOptions) (any, error)) error {
	s.opening.RLock()
	defer s.opening.RUnlock()
	if s.accepting.Err() != nil {
		return invalid("this run has been released, and starts no more sandboxes")
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(s.accepting, cancel)()
	return withSpec(ctx, w, r, func(from *spec.Spec, options paddock.OpenOptions) (any, error) { return do(ctx, from, options) })
}
