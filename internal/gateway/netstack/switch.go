//go:build linux

// Package netstack is one network of one embedded sandbox: an Ethernet switch in
// this process and, unless the network is closed, a gateway to the outside.
//
// No interface of the host's is ever on such a network, so a closed one has
// nothing to escape through, whatever frames a box makes up.
package netstack

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/internal/gateway/proxy"
)

// MTU is large because the cost of a frame hardly depends on its size.
const MTU = proxy.MTU

const (
	headerSize = 14
	typeIPv4   = "\x08\x00"
	typeARP    = "\x08\x06"
)

// MAC returns the hardware address that goes with an IPv4 address.
func MAC(address netip.Addr) net.HardwareAddr {
	return append([]byte{0x02, 0x42}, address.AsSlice()...)
}

// A Switch joins ports. It is safe for concurrent use.
type Switch struct {
	gateway *gateway // nil on a closed network
	readers sync.WaitGroup

	mu    sync.RWMutex
	ports []*port
}

type port struct {
	mac  net.HardwareAddr
	file *os.File
	raw  syscall.RawConn
}

// NewSwitch returns a closed network.
func NewSwitch() *Switch { return new(Switch) }

// Attach adds the box at address. The switch owns file from then on, each
// read and write of which is one frame.
func (s *Switch) Attach(address netip.Addr, file *os.File) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	p := &port{MAC(address), file, raw}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ports = append(s.ports, p)
	s.readers.Go(func() {
		for frame := make([]byte, headerSize+MTU); ; {
			n, err := file.Read(frame)
			if errors.Is(err, os.ErrClosed) || errors.Is(err, io.EOF) {
				return
			} else if n >= headerSize {
				s.forward(p, frame[:n])
			}
		}
	})
	return nil
}

// forward floods what is for no one port, as a real switch does.
func (s *Switch) forward(from *port, frame []byte) {
	if from != nil && s.gateway != nil && s.gateway.take(frame) {
		return
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	to := s.ports
	if i := slices.IndexFunc(to, func(p *port) bool { return bytes.Equal(p.mac, frame[:6]) }); i >= 0 {
		to = to[i : i+1]
	}
	for _, p := range to {
		if p != from {
			// A full port drops the frame: one slow box must not stall the rest.
			_ = p.raw.Control(func(fd uintptr) { _, _ = unix.Write(int(fd), frame) })
		}
	}
}

// Close ends every port and connection.
func (s *Switch) Close() {
	s.mu.Lock()
	ports := s.ports
	s.ports = nil
	s.mu.Unlock()
	for _, p := range ports {
		p.file.Close()
	}
	s.readers.Wait()
	if s.gateway != nil {
		s.gateway.close()
	}
}
