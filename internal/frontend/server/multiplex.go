package server

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
)

// A frameHeader starts each frame of a multiplexed connection. The numbers are big-endian.
type frameHeader struct {
	Call   uint32
	Kind   uint8
	Length uint64
}

// The kinds of frame. The client sends the first two, and the server the others.
const (
	frameRequest = iota + 1 // a whole HTTP request
	frameCancel             // empty; frameEnd still follows
	frameBody               // a part of the response's body
	frameEnd                // the status in decimal, or nothing if the response was cut short
)

// A multiplexer serves many requests at once on one connection, so that a client
// can have more calls under way than it has file descriptors.
type multiplexer struct {
	handler http.Handler

	writing sync.Mutex
	conn    net.Conn

	cancels sync.Map // of context.CancelFunc, by call
}

func (s *Server) multiplex(w http.ResponseWriter, r *http.Request) error {
	hijacker, direct := w.(http.Hijacker)
	if !direct || r.Header.Get("Upgrade") != "paddock-multiplex" {
		return invalid(`this route needs a connection of its own, and the header "Upgrade: paddock-multiplex"`)
	}
	conn, buffered, err := hijacker.Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	const accepted = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: paddock-multiplex\r\n\r\n"
	if _, err := io.WriteString(conn, accepted); err == nil {
		m := &multiplexer{handler: s.http.Handler, conn: conn}
		m.serve(r.Context(), buffered)
	}
	return nil
}

// serve returns when the connection ends, which cancels the calls that are left.
func (m *multiplexer) serve(ctx context.Context, from io.Reader) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		var header frameHeader
		if binary.Read(from, binary.BigEndian, &header) != nil || header.Length > maxJSON {
			return
		}
		payload := new(bytes.Buffer)
		if _, err := io.CopyN(payload, from, int64(header.Length)); err != nil {
			return
		}
		switch header.Kind {
		case frameRequest:
			request, err := http.ReadRequest(bufio.NewReader(payload))
			if err != nil {
				return
			}
			m.start(ctx, header.Call, request)
		case frameCancel:
			if cancel, running := m.cancels.Load(header.Call); running {
				cancel.(context.CancelFunc)()
			}
		default:
			return
		}
	}
}

// start answers a request in the background.
func (m *multiplexer) start(ctx context.Context, call uint32, request *http.Request) {
	ctx, cancel := context.WithCancel(ctx)
	m.cancels.Store(call, cancel)
	go func() {
		defer cancel()
		m.answer(call, request.WithContext(ctx))
	}()
}

func (m *multiplexer) answer(call uint32, request *http.Request) {
	status := ""
	defer func() {
		_ = recover() // as under net/http, a panic cuts one response short
		m.cancels.Delete(call)
		_ = m.send(call, frameEnd, []byte(status))
	}()
	response := &framedResponse{to: m, call: call, header: http.Header{}}
	m.handler.ServeHTTP(response, request)
	status = strconv.Itoa(cmp.Or(response.status, http.StatusOK))
}

func (m *multiplexer) send(call uint32, kind uint8, payload []byte) error {
	header, err := binary.Append(nil, binary.BigEndian, frameHeader{call, kind, uint64(len(payload))})
	if err != nil {
		return err
	}
	m.writing.Lock()
	defer m.writing.Unlock()
	frame := net.Buffers{header, payload}
	_, err = frame.WriteTo(m.conn)
	return err
}

// A framedResponse sends a response's body at once, and drops its headers.
type framedResponse struct {
	to     *multiplexer
	call   uint32
	header http.Header
	status int
}

func (r *framedResponse) Header() http.Header { return r.header }

func (r *framedResponse) WriteHeader(status int) { r.status = cmp.Or(r.status, status) }

func (r *framedResponse) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if err := r.to.send(r.call, frameBody, p); err != nil {
		return 0, err
	}
	return len(p), nil
}
