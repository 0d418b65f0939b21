package lyingguest

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"paddock/backend"
	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

// A Line is the box's end of a stream or an exchange. It has no buffer.
type Line struct {
	net.Conn
	// Key is the one that the host gave this guest.
	Key wire.Key

	user    passwd.User
	dropped chan struct{} // closed when the host lets go
}

// Sleep returns false as soon as the host lets go of the line.
func (l *Line) Sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-l.dropped:
		return false
	}
}

// Hang does nothing until the host lets go of the line.
func (l *Line) Hang() { <-l.dropped }

// Send reports whether the host took all of data.
func (l *Line) Send(data []byte) bool {
	_, err := l.Write(data)
	return err == nil
}

// Attach does an honest relay's and guest's part in opening a stream.
func (l *Line) Attach() bool {
	l.Send([]byte{wire.RelayConnected})
	_, err := l.Read(make([]byte, 1))
	return err == nil && l.Key.Accept(l) == nil
}

// A Call is one request, and the line to answer it on.
type Call struct {
	*Line
	wire.Request
	Tag    uint64
	sealed bool
}

// Encode returns a reply as it would travel.
func (c *Call) Encode(tag uint64, reply wire.Reply) []byte {
	if c.sealed {
		return c.Key.SealReply(tag, &reply)
	}
	return wire.Frame(nil, tag, &reply)
}

// Reply answers the request.
func (c *Call) Reply(reply wire.Reply) { c.Send(c.Encode(c.Tag, reply)) }

type hostEnd struct {
	net.Conn
	drop func()
}

func (h hostEnd) Close() error {
	h.drop()
	return h.Conn.Close()
}

// line leads to the guest that a relay's arguments name, or else to a new one.
func (b *Box) line(user *backend.User, args []string) (io.ReadWriteCloser, *Line) {
	ours, theirs := net.Pipe()
	l := &Line{Conn: theirs, user: passwd.Root(), dropped: make(chan struct{})}
	if args[0] == "relay" {
		first, _ := b.guests.Load(args[1])
		l.Key = first.(*Line).Key
		l.user = first.(*Line).user
	} else if user != nil {
		l.user = passwd.User{UID: user.UID, GID: user.GID, Groups: user.Groups}
	}
	b.Opened.Add(1)
	b.Open.Add(1)
	return hostEnd{ours, sync.OnceFunc(func() {
		b.Open.Add(-1)
		close(l.dropped)
	})}, l
}

func (b *Box) takeKey(l *Line, from io.Reader) {
	_, _ = io.ReadFull(from, l.Key[:])
	b.guests.Store(l.Key.Name(), l)
}

func (b *Box) answer(c *Call) {
	if c.Op != wire.OpHello {
		b.Script(c)
		return
	}
	hello := wire.Reply{Code: wire.Version, PIDs: []uint32{2}, User: c.user}
	if b.Hello != nil {
		b.Hello(&hello)
	}
	c.Reply(hello)
}

func (s fakeBackend) Guest(ctx context.Context, user *backend.User, args ...string) (io.ReadWriteCloser, error) {
	if s.Stuck.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	ours, l := s.line(user, args)
	go func() {
		defer l.Close()
		switch {
		case args[0] != "relay":
			s.takeKey(l, l)
		case s.Relay != nil:
			s.Relay(l)
			return
		case !l.Attach():
			return
		}
		for {
			c := &Call{Line: l}
			var err error
			if c.Tag, err = wire.ReadFrame(l, wire.MaxRequest, &c.Request); err != nil {
				return
			}
			go s.answer(c)
		}
	}()
	return ours, nil
}

type poller struct{ fakeBackend }

// Exchange returns nothing for a program that does not end in time, as Proxmox's does.
func (p poller) Exchange(ctx context.Context, user *backend.User, args []string, input []byte, limit int) ([]byte, error) {
	ours, l := p.line(user, args)
	defer ours.Close()
	if args[0] != "relay" {
		p.takeKey(l, bytes.NewReader(input))
		return nil, nil
	}
	c := &Call{Line: l, sealed: true}
	var err error
	if c.Tag, err = l.Key.OpenRequest(bytes.NewReader(input[1:]), &c.Request); err != nil {
		return nil, err
	}
	go func() {
		defer l.Close()
		if p.Relay != nil && c.Op != wire.OpHello {
			p.Relay(l)
		} else if l.Send([]byte{wire.RelayConnected}) {
			p.answer(c)
		}
	}()
	stop := context.AfterFunc(ctx, func() { ours.Close() })
	defer stop()
	if output, err := io.ReadAll(io.LimitReader(ours, int64(limit))); err == nil {
		return output, nil
	}
	return nil, nil
}
