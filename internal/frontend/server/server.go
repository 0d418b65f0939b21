// Package server offers one run over HTTP, as package api describes.
package server

import (
	"context"
	"errors"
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
	inputs      inputStore

	// accepting ends at Release or Close, which cancels the starts in progress.
	accepting     context.Context
	stopAccepting context.CancelFunc
	// Each start holds opening for reading, so that Release can wait for them all.
	opening    sync.RWMutex
	idle       chan struct{}
	becomeIdle func()
}

// New returns a server for run.
func New(run *paddock.Run) *Server {
	s := &Server{run: run, connections: newConnectionLimit(), idle: make(chan struct{})}
	s.accepting, s.stopAccepting = context.WithCancel(context.Background())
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

// Listen starts serving on a socket at path.
func (s *Server) Listen(ctx context.Context, path string) error {
	l, err := api.Listen(ctx, path)
	if err != nil {
		return err
	}
	ready := make(chan struct{})
	l = &firstAccept{Listener: s.connections.apply(l), accepting: ready}
	go func() { _ = s.http.Serve(l) }()
	<-ready
	return nil
}

// A firstAccept closes accepting when the HTTP server first uses it. From then on, that server's shutdown closes it.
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
	s.stopAccepting()
	s.opening.Lock()
	defer s.opening.Unlock()
	defer s.checkIdle()
	s.inputs.clear()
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

// checkIdle closes Idle if the server has been released and keeps no sandbox.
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
	s.stopAccepting()
	err := s.run.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		s.http.Close()
	}
	return err
}
