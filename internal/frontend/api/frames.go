package api

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"sync"
)

// Upgrade names the protocol of a command that streams.
const Upgrade = "paddock-stream"

// The types of frame. The client sends one FrameStdin and then waits for
// FrameTaken, so input that a command ignores never blocks a signal.
const (
	FrameStdin  = 'i' // bytes; none means the end
	FrameResize = 'w' // a paddock.TerminalSize
	FrameSignal = 's' // a number
	FrameTaken  = 'a' // empty; the command has begun to read the last FrameStdin
	FrameStdout = 'o' // bytes
	FrameStderr = 'e' // bytes
	FrameResult = 'r' // an ExecResult
	FrameError  = 'x' // an Error
)

const maxFrame = 2 << 20

// Frames carries a type byte, a 4-byte big-endian length and that many bytes
// at a time. Sending is safe for concurrent use.
type Frames struct {
	io.Reader
	io.Writer
	mu sync.Mutex
}

// Send writes one frame.
func (f *Frames) Send(kind byte, data []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	header := binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(data)))
	_, err := f.Write(append(header, data...))
	return err
}

// SendJSON writes one frame that holds value.
func (f *Frames) SendJSON(kind byte, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return f.Send(kind, data)
}

// Receive reads one frame.
func (f *Frames) Receive() (kind byte, data []byte, err error) {
	var header [5]byte
	if _, err := io.ReadFull(f, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxFrame {
		return 0, nil, errors.New("a frame is too large")
	}
	data = make([]byte, size)
	_, err = io.ReadFull(f, data)
	return header[0], data, err
}

// Stream returns a writer whose every Write is a frame of this kind.
func (f *Frames) Stream(kind byte) io.Writer { return frameWriter{f, kind} }

type frameWriter struct {
	frames *Frames
	kind   byte
}

func (w frameWriter) Write(p []byte) (int, error) { return len(p), w.frames.Send(w.kind, p) }
