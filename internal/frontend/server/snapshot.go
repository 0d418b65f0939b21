package server

import (
	"context"
	"net/http"
)

// A snapshotter is a sandbox or one of its boxes.
type snapshotter interface {
	Snapshot(ctx context.Context, name string) error
	Restore(ctx context.Context, name string) error
}

// withSnapshots acts on the box that the route names, or else on its sandbox.
func (s *Server) withSnapshots(do func(snapshotter, context.Context, string) error) handler {
	return func(w http.ResponseWriter, r *http.Request) (err error) {
		var target snapshotter
		if r.PathValue("box") == "" {
			target, err = s.sandbox(r)
		} else {
			target, err = s.box(r)
		}
		if err != nil {
			return err
		}
		return sendNothing(w, do(target, r.Context(), r.URL.Query().Get("name")))
	}
}
