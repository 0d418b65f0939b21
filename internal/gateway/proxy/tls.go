package proxy

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"io"

	"golang.org/x/crypto/cryptobyte"
)

const (
	recordHandshake = 22
	recordHeader    = 5
	messageHeader   = 4
	versionSize     = 2
	randomSize      = 32

	typeClientHello     = 1
	extensionServerName = 0
	nameTypeHost        = 0

	// maxHello bounds the records of one ClientHello.
	maxHello = 64 << 10
	// accessDenied is a record with that fatal alert.
	accessDenied = "\x15\x03\x03\x00\x02\x02\x31"
	// serverRandomEnd is where the random of a ServerHello ends, counted from the start of its record.
	serverRandomEnd = recordHeader + messageHeader + versionSize + randomSize
)

// retryRandom is the random of a ServerHello that asks for a second ClientHello.
var retryRandom = sha256.Sum256([]byte("HelloRetryRequest"))

// tls checks the name in each ClientHello, and leaves the rest alone.
func (g *inspector) tls() error {
	if err := g.passHello(); err != nil {
		return err
	}
	if isHelloRetry(<-g.replyStart) {
		if err := g.passUntilHandshake(); err != nil {
			return err
		}
		if err := g.passHello(); err != nil {
			return err
		}
	}
	return g.pass(theRest)
}

func isHelloRetry(reply []byte) bool {
	return len(reply) >= serverRandomEnd && bytes.Equal(reply[serverRandomEnd-randomSize:serverRandomEnd], retryRandom[:])
}

// peekRecord returns the type of the next record, and the size of what follows its header.
func (g *inspector) peekRecord() (kind byte, size int, err error) {
	header, err := g.in.Peek(recordHeader)
	if err != nil {
		return 0, 0, err
	}
	return header[0], int(binary.BigEndian.Uint16(header[3:])), nil
}

// passUntilHandshake passes on the records that come before the next handshake record.
func (g *inspector) passUntilHandshake() error {
	for {
		kind, size, err := g.peekRecord()
		if err != nil || kind == recordHandshake {
			return err
		}
		if err := g.pass(int64(recordHeader + size)); err != nil {
			return err
		}
	}
}

// passHello passes on one ClientHello, which may span records, once all of it is checked.
func (g *inspector) passHello() error {
	malformed := &refusal{reason: "the TLS handshake is malformed", tls: true}
	var records, message []byte
	for !isWholeMessage(message) {
		kind, size, err := g.peekRecord()
		if err != nil {
			return err
		}
		if kind != recordHandshake || size == 0 || len(records)+size > maxHello {
			return malformed
		}
		record := make([]byte, recordHeader+size)
		if _, err := io.ReadFull(g.in, record); err != nil {
			return err
		}
		records = append(records, record...)
		message = append(message, record[recordHeader:]...)
	}
	name, ok := serverName(message)
	if !ok {
		return malformed
	}
	if refused := g.checkName("SNI", name); refused != nil {
		refused.tls = true
		return refused
	}
	return g.send(records)
}

// isWholeMessage reports whether a handshake message has as many bytes as its header says.
func isWholeMessage(message cryptobyte.String) bool {
	var body cryptobyte.String
	return message.Skip(1) && message.ReadUint24LengthPrefixed(&body)
}

// serverName returns the name in a ClientHello, which is empty if it has none.
// It accepts no message that two servers could read differently.
func serverName(message []byte) (name string, ok bool) {
	extensions, ok := helloExtensions(message)
	if !ok {
		return "", false
	}
	for !extensions.Empty() {
		var kind uint16
		var data cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&data) {
			return "", false
		}
		if kind != extensionServerName {
			continue
		}
		if name != "" {
			return "", false // the extension is repeated
		}
		name, ok = onlyHostName(data)
		if !ok {
			return "", false
		}
	}
	return name, true
}

// helloExtensions returns the extensions of a ClientHello that nothing follows.
func helloExtensions(message cryptobyte.String) (extensions cryptobyte.String, ok bool) {
	var kind uint8
	var body, session, ciphers, compression cryptobyte.String
	ok = message.ReadUint8(&kind) && kind == typeClientHello &&
		message.ReadUint24LengthPrefixed(&body) && message.Empty() &&
		body.Skip(versionSize+randomSize) &&
		body.ReadUint8LengthPrefixed(&session) &&
		body.ReadUint16LengthPrefixed(&ciphers) &&
		body.ReadUint8LengthPrefixed(&compression)
	if !ok || body.Empty() {
		return nil, ok
	}
	ok = body.ReadUint16LengthPrefixed(&extensions) && body.Empty()
	return extensions, ok
}

// onlyHostName reads a server_name extension, which must list one host name and nothing else.
func onlyHostName(extension cryptobyte.String) (name string, ok bool) {
	var kind uint8
	var list, host cryptobyte.String
	ok = extension.ReadUint16LengthPrefixed(&list) && extension.Empty() &&
		list.ReadUint8(&kind) && kind == nameTypeHost &&
		list.ReadUint16LengthPrefixed(&host) && !host.Empty() && list.Empty()
	return string(host), ok
}
