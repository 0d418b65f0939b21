package docker

import (
	"context"
	"encoding/binary"
	"io"

	"github.com/moby/moby/client"
)

// A stream is a process's standard input and output. The engine puts a header
// before each piece of the output.
type stream struct {
	client.HijackedResponse
	left int
	// notStarted, which is set for a guest until it has said something, turns the engine's complaint into an error.
	notStarted func(complaint string) error
}

func (s *stream) Read(p []byte) (int, error) {
	for s.left == 0 {
		var header [8]byte
		if _, err := io.ReadFull(s.Reader, header[:]); err != nil {
			return 0, err
		}
		s.left = int(binary.BigEndian.Uint32(header[4:]))
	}
	if s.notStarted != nil {
		// When it cannot run a program, the engine says so in place of its
		// output. The guest never starts with a letter.
		if start, _ := s.Reader.Peek(min(s.left, 500)); len(start) > 0 && start[0] >= 'A' {
			return 0, s.notStarted(string(start))
		}
		s.notStarted = nil
	}
	n, err := s.Reader.Read(p[:min(len(p), s.left)])
	s.left -= n
	return n, err
}

func (s *stream) Write(p []byte) (int, error) { return s.Conn.Write(p) }
func (s *stream) Close() error                { return s.Conn.Close() }

// hijack gives up on attach when ctx ends. The library does not, once it has connected.
func hijack(ctx context.Context, attach func() (client.HijackedResponse, error)) (*stream, error) {
	var attached client.HijackedResponse
	done := make(chan error)
	go func() {
		var err error
		attached, err = attach()
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil {
				attached.Close()
			}
		}
	}()
	select {
	case err := <-done:
		if err != nil {
			return nil, err
		}
		return &stream{HijackedResponse: attached}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
