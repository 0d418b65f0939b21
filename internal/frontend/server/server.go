// Package server offers one run over HTTP, as package api describes.
package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"paddock"
	"paddock/internal/frontend/api"
)

// A Server owns a run, and closes it when it ends.
type Server struct {
	run         *paddock.Run
	http        *http.Server
	connections connectionLimit

	// accepting ends with Release, and takes unfinished starts with it.
	accepting  context.Context
	refuse     context.CancelFunc
	opening    sync.RWMutex
	idle       chan struct{}
	becomeIdle func()
}

// New returns a server for run.
func New(run *paddock.Run) *Server {
	s := &Server{run: run, connections: newConnectionLimit(), idle: make(chan struct{})}
	s.accepting, s.refuse = context.WithCancel(context.Background())
	s.becomeIdle = sync.OnceFunc(func() { close(s.idle) })
	mux := http.NewServeMux()
	for pattern, handle := range s.routes() {
		mux.Handle(pattern, handle)
	}
	mux.Handle("/", handler(func(_ http.ResponseWriter, r *http.Request) error {
		return notFound("there is no route %s %s; see /v1/openapi.yaml", r.Method, r.URL.Path)
	}))
	s.http = &http.Server{Handler: s.connections.closeWhenCrowded(mux), ReadHeaderTimeout: time.Minute}
	return s
}

func (s *Server) routes() map[string]handler {
	const box = " /v1/sandboxes/{id}/boxes/{box}/"
	return map[string]handler{
		"GET /metrics":                     s.metrics,
		"GET /v1/openapi.yaml":             describe,
		"POST /v1/prepare":                 s.prepare,
		"POST /v1/verify":                  s.verify,
		"GET /v1/audit":                    s.audit,
		"POST /v1/release":                 s.release,
		"POST /v1/multiplex":               s.multiplex,
		"GET /v1/sandboxes":                s.list,
		"POST /v1/sandboxes":               s.open,
		"GET /v1/sandboxes/{id}":           s.withSandbox(inspect),
		"DELETE /v1/sandboxes/{id}":        s.remove,
		"POST /v1/sandboxes/{id}/keep":     s.withSandbox(keep),
		"GET /v1/sandboxes/{id}/network":   s.network,
		"POST /v1/sandboxes/{id}/network":  s.setNetwork,
		"POST /v1/sandboxes/{id}/tools":    s.recordTool,
		"POST /v1/sandboxes/{id}/snapshot": s.withSnapshots(snapshotter.Snapshot),
		"POST /v1/sandboxes/{id}/restore":  s.withSnapshots(snapshotter.Restore),
		"POST" + box + "snapshot":          s.withSnapshots(snapshotter.Snapshot),
		"POST" + box + "restore":           s.withSnapshots(snapshotter.Restore),
		"POST" + box + "exec":              s.withBox(exec),
		"POST" + box + "stream":            s.withBox(stream),
		"POST" + box + "ports/{port}":      s.withBox(connect),
		"GET" + box + "file":               s.withBox(readFile),
		"PUT" + box + "file":               s.withBox(writeFile),
		"GET" + box + "tree":               s.withBox(readTree),
		"PUT" + box + "tree":               s.withBox(writeTree),
		"GET" + box + "logs":               s.withBox(logs),
	}
}

// Listen starts serving on a socket at path.
func (s *Server) Listen(ctx context.Context, path string) error {
	l, err := api.Listen(ctx, path)
	if err != nil {
		return err
	}
	ready := make(chan struct{})
	go func() { _ = s.http.Serve(&firstAccept{Listener: s.connections.apply(l), accepting: ready}) }()
	<-ready
	return nil
}

// firstAccept says when the server has taken a listener, and so will close it.
type firstAccept struct {
	net.Listener
	once      sync.Once
	accepting chan struct{}
}

func (l *firstAccept) Accept() (net.Conn, error) {
	l.once.Do(func() { close(l.accepting) })
	return l.Listener.Accept()
}

// Release removes the sandboxes that are not kept, and refuses new ones.
func (s *Server) Release() error {
	s.refuse()
	s.opening.Lock()
	defer s.opening.Unlock()
	defer s.checkIdle()
	sandboxes := s.run.Sandboxes()
	errs := make([]error, len(sandboxes))
	var wg sync.WaitGroup
	wg.Go(s.run.StopWarming)
	for i, sandbox := range sandboxes {
		if !sandbox.Info().Kept {
			wg.Go(func() { errs[i] = sandbox.Close() })
		}
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (s *Server) checkIdle() {
	for _, sandbox := range s.run.Sandboxes() {
		if sandbox.Info().Kept {
			return
		}
	}
	if s.accepting.Err() != nil {
		s.becomeIdle()
	}
}

// Idle is closed once the server has been released and keeps no sandbox.
func (s *Server) Idle() <-chan struct{} { return s.idle }

// Close removes every sandbox and stops serving.
func (s *Server) Close() error {
	s.refuse()
	err := s.run.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		s.http.Close()
	}
	return err
}

// A handler either writes a response or returns an error.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		e := api.ErrorOf(err)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(e.Status())
		_ = json.NewEncoder(w).Encode(e)
	}
}

func invalid(format string, args ...any) error {
	return &api.Error{Kind: api.KindInvalid, Message: fmt.Sprintf(format, args...)}
}

func notFound(format string, args ...any) error {
	return &api.Error{Kind: api.KindNotFound, Message: fmt.Sprintf(format, args...)}
}

func describe(w http.ResponseWriter, _ *http.Request) error {
	return sendBytes(w, "application/yaml", api.OpenAPI)
}

func (s *Server) metrics(w http.ResponseWriter, r *http.Request) error {
	s.run.Metrics().ServeHTTP(w, r)
	return nil
}

func (s *Server) withSandbox(next func(http.ResponseWriter, *paddock.Sandbox) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		sandbox, err := s.sandbox(r)
		if err != nil {
			return err
		}
		return next(w, sandbox)
	}
}

func (s *Server) withBox(next func(http.ResponseWriter, *http.Request, *paddock.Box) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		box, err := s.box(r)
		if err != nil {
			return err
		}
		return next(w, r, box)
	}
}

func (s *Server) box(r *http.Request) (*paddock.Box, error) {
	sandbox, err := s.sandbox(r)
	if err != nil {
		return nil, err
	} else if box := sandbox.Box(r.PathValue("box")); box != nil {
		return box, nil
	}
	return nil, notFound("sandbox %s has no box %q", sandbox.ID(), r.PathValue("box"))
}

func (s *Server) sandbox(r *http.Request) (*paddock.Sandbox, error) {
	if sandbox := s.run.Sandbox(r.PathValue("id")); sandbox != nil {
		return sandbox, nil
	}
	return nil, notFound("there is no sandbox %q; it may have been removed", r.PathValue("id"))
}
