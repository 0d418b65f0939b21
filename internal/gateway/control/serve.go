package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// ServeStream answers requests until in ends. The process should end then, since its
// client cannot come back. The client must use [Client.Follow]: a gateway waits for
// room in its queue of events, so that none is lost.
func ServeStream(in io.Reader, out io.Writer, driver Driver) error {
	// Requests that are under way are not waited for. One that is stuck must not keep the networks open.
	return newServer(driver, followed).serve(in, out, new(sync.WaitGroup))
}

// ServeSocket answers requests on a Unix socket, which a client reaches through [Relay].
// The gateway carries on while no client is connected.
func ServeSocket(socket string, driver Driver) error {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", socket)
	if err != nil {
		return err
	}
	return newServer(driver, polled).accept(listener)
}

func (s *server) accept(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			// A client may end its input first, and then read the reply.
			var answering sync.WaitGroup
			defer answering.Wait()
			_ = s.serve(conn, conn, &answering)
		}()
	}
}

// serve answers each request in a goroutine of answering, so that a slow one holds up no other.
func (s *server) serve(in io.Reader, out io.Writer, answering *sync.WaitGroup) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	requests := json.NewDecoder(in)
	replies := json.NewEncoder(out)
	var writing sync.Mutex
	for {
		var r Request
		err := requests.Decode(&r)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		answering.Go(func() {
			reply := s.answer(ctx, &r)
			writing.Lock()
			defer writing.Unlock()
			// A broken socket shows in the next read. A broken standard output ends the process, with SIGPIPE.
			_ = replies.Encode(reply)
		})
	}
}

// Relay joins in and out to the socket of a server on this machine, until the server hangs up.
func Relay(socket string, in io.Reader, out io.Writer) error {
	conn, err := dialStarting(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	// The wrappers hide ReadFrom and WriteTo, so that these are plain copies and never splice.
	go func() {
		_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{in})
		_ = conn.CloseWrite()
	}()
	_, err = io.Copy(struct{ io.Writer }{out}, struct{ io.Reader }{conn})
	return err
}

// dialStarting gives a server that has only just been started ten seconds to listen.
func dialStarting(socket string) (*net.UnixConn, error) {
	const (
		retries = 500
		pause   = 20 * time.Millisecond
	)
	for tries := 0; ; tries++ {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: socket})
		if err == nil || tries == retries {
			return conn, err
		}
		time.Sleep(pause)
	}
}
