package wire

import (
	"encoding/binary"
	"io"
)

// A link joins a pod to its gateway. The pod sends its token and the gateway one
// byte. Both then send IPv4 packets, each of which states its own length.
const (
	LinkMTU    = 9000
	LinkHeader = 20
)

// LinkAddress is a pod's address on its link. The range is reserved for such use.
var LinkAddress = [4]byte{192, 0, 0, 2}

// ReadPackets calls take for each packet, which it must not keep, until the stream fails.
func ReadPackets(r io.Reader, take func(packet []byte)) error {
	for packet := make([]byte, 1<<16); ; {
		if _, err := io.ReadFull(r, packet[:LinkHeader]); err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint16(packet[2:]))
		if size < LinkHeader {
			return ErrMalformed
		} else if _, err := io.ReadFull(r, packet[LinkHeader:size]); err != nil {
			return err
		}
		take(packet[:size])
	}
}
