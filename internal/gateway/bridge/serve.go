//go:build linux

package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"paddock/backend"
	"paddock/internal/gateway/proxy"
)

type server struct {
	walls *walls
	posts sync.Map // of *post, by sandbox

	writing sync.Mutex
	out     *json.Encoder
}

// A post is one sandbox's gateway and its links.
type post struct {
	*proxy.Gateway
	links []*link
}

// Serve answers requests until in ends. It must run in the engine's own network namespace.
func Serve(in io.Reader, out io.Writer) error {
	s := &server{walls: newWalls(), out: json.NewEncoder(out)}
	for decoder := json.NewDecoder(in); ; {
		var r request
		if err := decoder.Decode(&r); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			answer := reply{ID: r.ID}
			if err := s.do(&r); err != nil {
				answer.Error = err.Error()
			}
			s.send(answer)
		}()
	}
}

func (s *server) send(r reply) {
	s.writing.Lock()
	defer s.writing.Unlock()
	_ = s.out.Encode(r) // a broken output ends the process, with SIGPIPE
}

func (s *server) do(r *request) error {
	found, _ := s.posts.Load(r.Sandbox)
	switch p, _ := found.(*post); {
	case r.Op == "wall":
		if err := s.walls.raise(r.Bridges); err != nil {
			return fmt.Errorf("the engine's kernel cannot filter the bridge (%w); load its sch_ingress and cls_bpf modules, or use network_mode: none", err)
		}
	case r.Op == "open":
		return s.open(r)
	case r.Op == "close" && p == nil:
	case p == nil:
		return errors.New("the sandbox has no gateway")
	case r.Op == "allow":
		return p.Allow(context.Background(), r.Rules)
	case r.Op == "flush":
		return p.Flush(context.Background())
	default:
		s.posts.Delete(r.Sandbox)
		return p.close()
	}
	return nil
}

func (s *server) open(r *request) error {
	gateway, err := proxy.New(*r.Config, func(e backend.Event) { s.send(reply{Sandbox: r.Sandbox, Event: &e}) })
	if err != nil {
		return err
	}
	p := &post{Gateway: gateway}
	for _, where := range r.Links {
		l := newLink(where, gateway.Exit(where.Box))
		p.links = append(p.links, l)
		if err := l.plug(); err != nil {
			return errors.Join(fmt.Errorf("joining the network of %s: %w", where.Box, err), p.close())
		}
	}
	s.posts.Store(r.Sandbox, p)
	return nil
}

func (p *post) close() (err error) {
	p.Close()
	for _, l := range p.links {
		err = errors.Join(err, l.unplug())
	}
	return err
}
