package proxy

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"io"
)

const (
	recordHandshake = 22
	recordHeader    = 5
	maxHello        = 64 << 10
	// accessDenied is a record with that fatal alert.
	accessDenied = "\x15\x03\x03\x00\x02\x02\x31"
	// A ServerHello's random ends here, and is retryRandom if it asks for a second ClientHello.
	retryEnd = recordHeader + 4 + 2 + 32
)

var retryRandom = sha256.Sum256([]byte("HelloRetryRequest"))

// tls checks the name in each ClientHello, and leaves the rest alone.
func (g *guard) tls() error {
	if err := g.hello(); err != nil {
		return err
	}
	if start := <-g.greeting; len(start) >= retryEnd && bytes.Equal(start[retryEnd-32:retryEnd], retryRandom[:]) {
		for {
			header, err := g.in.Peek(recordHeader)
			if err != nil {
				return err
			} else if header[0] == recordHandshake {
				break
			}
			if err := g.pass(recordHeader + int64(binary.BigEndian.Uint16(header[3:]))); err != nil {
				return err
			}
		}
		if err := g.hello(); err != nil {
			return err
		}
	}
	return g.pass(-1)
}

// hello passes on one ClientHello, which may span records, once all of it is checked.
func (g *guard) hello() error {
	malformed := &refusal{reason: "the TLS handshake is malformed", tls: true}
	var records, message []byte
	for len(message) < 4 || len(message)-4 < int(binary.BigEndian.Uint32(message)&0xffffff) {
		header, err := g.in.Peek(recordHeader)
		if err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint16(header[3:]))
		if header[0] != recordHandshake || size == 0 || len(records)+size > maxHello {
			return malformed
		}
		record := make([]byte, recordHeader+size)
		if _, err := io.ReadFull(g.in, record); err != nil {
			return err
		}
		records, message = append(records, record...), append(message, record[recordHeader:]...)
	}
	name, ok := serverName(message)
	if !ok {
		return malformed
	} else if r := g.hold("SNI", name); r != nil {
		r.tls = true
		return r
	}
	return g.send(records)
}

// serverName reads a ClientHello. It accepts none that two servers could read differently.
func serverName(message []byte) (name string, ok bool) {
	ok = len(message) > 0 && message[0] == 1
	// take cuts size bytes off from, and field cuts off what follows a length of that size.
	take := func(from *[]byte, size int) (part []byte) {
		if ok = ok && size <= len(*from); ok {
			part, *from = (*from)[:size], (*from)[size:]
		}
		return part
	}
	field := func(from *[]byte, size int) []byte {
		length := 0
		for _, b := range take(from, size) {
			length = length<<8 | int(b)
		}
		return take(from, length)
	}
	take(&message, 1)
	body := field(&message, 3)
	take(&body, 2+32) // version and random
	field(&body, 1)   // session
	field(&body, 2)   // ciphers
	field(&body, 1)   // compression
	var extensions []byte
	if len(body) > 0 {
		extensions = field(&body, 2)
	}
	for ok && len(extensions) > 0 {
		if kind, data := take(&extensions, 2), field(&extensions, 2); string(kind) == "\x00\x00" {
			list := field(&data, 2)
			form, host := take(&list, 1), field(&list, 2)
			ok = ok && name == "" && form[0] == 0 && len(host) > 0 && len(list)+len(data) == 0
			name = string(host)
		}
	}
	return name, ok && len(message)+len(body) == 0
}
