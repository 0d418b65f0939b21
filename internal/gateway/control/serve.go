//go:build linux

package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"paddock/backend"
	"paddock/internal/gateway/netstack"
	"paddock/internal/gateway/proxy"
)

const (
	// maxEvents wait for the owner. The rest are counted.
	maxEvents = 20_000
	maxLinks  = 256
	tokenTime = 10 * time.Second
)

type server struct {
	turning sync.Mutex
	turn    uint64
	gateway *proxy.Gateway

	mu      sync.Mutex
	events  []backend.Event
	first   uint64 // how many came before events
	skipped map[string]int64
	leased  []string
}

// Serve is the gateway's main process.
func Serve(socket string) error {
	control, err := new(net.ListenConfig).Listen(context.Background(), "unix", socket)
	if err != nil {
		return err
	}
	s := &server{skipped: map[string]int64{}}
	for {
		conn, err := control.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			for in, out := json.NewDecoder(conn), json.NewEncoder(conn); ; {
				var r Request
				if in.Decode(&r) != nil || out.Encode(s.answer(&r)) != nil {
					return
				}
			}
		}()
	}
}

// Attach joins standard input and output to the gateway beside it.
func Attach(socket string) error {
	for tries := 0; ; tries++ {
		conn, err := new(net.Dialer).DialContext(context.Background(), "unix", socket)
		if err != nil && tries < 500 {
			time.Sleep(20 * time.Millisecond)
			continue
		} else if err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{os.Stdin})
			_ = conn.(*net.UnixConn).CloseWrite()
		}()
		_, err = io.Copy(struct{ io.Writer }{os.Stdout}, struct{ io.Reader }{conn})
		return err
	}
}

func (s *server) answer(r *Request) (reply Reply) {
	if err := s.apply(r); err != nil {
		reply.Error = err.Error()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Seen > s.first && r.Seen-s.first <= uint64(len(s.events)) {
		s.events, s.first = slices.Clone(s.events[r.Seen-s.first:]), r.Seen
	}
	for box, count := range s.skipped {
		s.events = append(s.events, backend.Event{Time: time.Now().UTC(), Kind: backend.EventSkipped, Box: box, Count: count})
	}
	clear(s.skipped)
	reply.Events, reply.Last = s.events, s.first+uint64(len(s.events))
	reply.Leased = s.leased
	return reply
}

func (s *server) noteLease(mac string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.leased, mac) {
		s.leased = append(s.leased, mac)
	}
}

func (s *server) apply(r *Request) error {
	s.turning.Lock()
	defer s.turning.Unlock()
	if r.Turn < s.turn {
		return errors.New("the request is out of date")
	} else if s.turn = r.Turn; s.gateway == nil {
		if err := s.open(r); err != nil {
			return err
		}
	}
	if r.Close {
		s.gateway.Close()
	}
	return errors.Join(s.gateway.Allow(context.Background(), r.Rules), s.gateway.Flush(context.Background()))
}

func (s *server) record(e backend.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.events) < maxEvents {
		s.events = append(s.events, e)
	} else {
		s.skipped[e.Box] += max(e.Count, 1)
	}
}

func (s *server) open(r *Request) error {
	if r.Config == nil {
		return errors.New("the gateway has no settings")
	}
	gateway, err := proxy.New(*r.Config, s.record)
	if err == nil && r.Uplink != nil {
		err = r.Uplink.connect()
	}
	for _, segment := range r.Segments {
		if err == nil {
			err = s.serveSegment(segment, gateway.Exit(segment.Exit))
		}
	}
	if err != nil {
		return err
	} else if r.Segments != nil {
		s.gateway = gateway
		return nil
	}
	tunnels := map[string]*netstack.Tunnel{}
	for token, box := range r.Tokens {
		if tunnels[token], err = netstack.NewTunnel(gateway.Exit(box)); err != nil {
			return err
		}
	}
	links, err := new(net.ListenConfig).Listen(context.Background(), "tcp", ":"+strconv.Itoa(Port))
	if err != nil {
		return err
	}
	s.gateway = gateway
	go accept(netutil.LimitListener(links, maxLinks), tunnels)
	return nil
}

func accept(links net.Listener, tunnels map[string]*netstack.Tunnel) {
	for {
		conn, err := links.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors
			continue
		}
		go func() {
			defer conn.Close()
			token := make([]byte, TokenSize)
			_ = conn.SetDeadline(time.Now().Add(tokenTime))
			if _, err := io.ReadFull(conn, token); err != nil || tunnels[string(token)] == nil {
				return
			} else if _, err := conn.Write([]byte{'+'}); err == nil && conn.SetDeadline(time.Time{}) == nil {
				tunnels[string(token)].Serve(conn)
			}
		}()
	}
}
