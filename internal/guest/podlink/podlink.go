// Package podlink is the format of the TCP connection that joins a pod to its gateway.
//
// The pod sends its token, and the gateway accepts it with one byte. Both then
// send IPv4 packets, each of which states its own length.
package podlink

import (
	"encoding/binary"
	"errors"
	"io"
)

const (
	// MTU is that of the pod's tun device.
	MTU = 9000
	// HeaderSize is the size of an IPv4 header without options.
	HeaderSize = 20
)

// Address is a pod's address on its link. The range is reserved for such use.
var Address = [4]byte{192, 0, 0, 2}

var errMalformed = errors.New("a packet is shorter than its header")

// ReadPackets calls handle for each packet, until the stream fails. handle must not keep the packet.
func ReadPackets(r io.Reader, handle func(packet []byte)) error {
	packet := make([]byte, 1<<16)
	for {
		if _, err := io.ReadFull(r, packet[:HeaderSize]); err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint16(packet[2:]))
		if size < HeaderSize {
			return errMalformed
		}
		if _, err := io.ReadFull(r, packet[HeaderSize:size]); err != nil {
			return err
		}
		handle(packet[:size])
	}
}
