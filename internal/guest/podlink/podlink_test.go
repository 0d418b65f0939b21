package podlink

import (
	"bytes"
	"encoding/binary"
	"testing"
	"testing/iotest"
)

// FuzzPackets checks that a link's bytes are cut where their packets say, and that none is lost or made up.
func FuzzPackets(f *testing.F) {
	packet := append([]byte{0x45, 0, 0, 22}, make([]byte, 18)...)
	f.Add(bytes.Repeat(packet, 3))
	f.Add(append(packet, make([]byte, HeaderSize)...))
	f.Add(packet[:21])
	f.Fuzz(func(t *testing.T, data []byte) {
		rest := data
		_ = ReadPackets(iotest.HalfReader(bytes.NewReader(data)), func(packet []byte) {
			var isNext bool
			rest, isNext = bytes.CutPrefix(rest, packet)
			if !isNext || len(packet) < HeaderSize || int(binary.BigEndian.Uint16(packet[2:])) != len(packet) {
				t.Fatalf("got the packet %x", packet)
			}
		})
		if len(rest) >= HeaderSize {
			if size := int(binary.BigEndian.Uint16(rest[2:])); size >= HeaderSize && size <= len(rest) {
				t.Errorf("a packet of %d bytes was lost", size)
			}
		}
	})
}
