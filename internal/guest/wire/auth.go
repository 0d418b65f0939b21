package wire

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
)

// ErrGone means that the guest is no longer there, or that something else
// answers in its place.
var ErrGone = errors.New("the guest is gone")

// The first byte that a relay prints says whether it reached a listener.
const (
	RelayConnected = '+'
	RelayRefused   = '-'
)

// The first byte on a connection to a guest's socket says what follows.
const (
	ModeStream   = 's'
	ModeExchange = 'x'
)

const macSize = sha256.Size

// A Key is the secret that the host gives a guest once, on standard input.
// Both prove that they hold it on every later connection.
type Key [32]byte

// NewKey returns a random key.
func NewKey() (k Key) {
	rand.Read(k[:])
	return k
}

// Name returns the public name of the guest's socket. It cannot be guessed, and so
// cannot be taken, before the guest listens on it.
func (k *Key) Name() string { return hex.EncodeToString(k.mac("name")[:12]) }

// mac signs parts for one purpose. Only the last part may vary in length.
func (k *Key) mac(purpose string, parts ...[]byte) []byte {
	h := k.signer(purpose)
	for _, p := range parts {
		h.Write(p)
	}
	return h.Sum(nil)
}

func (k *Key) signer(purpose string) hash.Hash {
	h := hmac.New(sha256.New, k[:])
	h.Write(append([]byte(purpose), 0))
	return h
}

// Attach is the host's side of opening a stream through a relay. Each side sends a nonce, and signs both nonces.
func (k *Key) Attach(relay io.ReadWriter) error {
	var status [1]byte
	if _, err := io.ReadFull(relay, status[:]); err != nil {
		return err
	}
	if status[0] != RelayConnected {
		return ErrGone
	}
	hostNonce := NewKey()
	if _, err := relay.Write(append([]byte{ModeStream}, hostNonce[:]...)); err != nil {
		return err
	}
	var answer [len(hostNonce) + macSize]byte
	if _, err := io.ReadFull(relay, answer[:]); err != nil {
		return err
	}
	guestNonce, proof := answer[:len(hostNonce)], answer[len(hostNonce):]
	if !hmac.Equal(proof, k.mac("guest", hostNonce[:], guestNonce)) {
		return ErrGone
	}
	_, err := relay.Write(k.mac("host", hostNonce[:], guestNonce))
	return err
}

// Accept is the guest's side of Attach, after ModeStream has been read.
func (k *Key) Accept(conn io.ReadWriter) error {
	var hostNonce Key
	if _, err := io.ReadFull(conn, hostNonce[:]); err != nil {
		return err
	}
	guestNonce := NewKey()
	if _, err := conn.Write(append(guestNonce[:], k.mac("guest", hostNonce[:], guestNonce[:])...)); err != nil {
		return err
	}
	var proof [macSize]byte
	if _, err := io.ReadFull(conn, proof[:]); err != nil {
		return err
	}
	if !hmac.Equal(proof[:], k.mac("host", hostNonce[:], guestNonce[:])) {
		return ErrMalformed
	}
	return nil
}

// SealRequest returns the whole input of one exchange. The first proof is the
// same each time: it lets the guest turn away a peer without the key before reading more.
func (k *Key) SealRequest(tag uint64, r *Request) []byte {
	frame := Frame(nil, tag, r)
	return bytes.Join([][]byte{{ModeExchange}, k.mac("knock"), frame, k.mac("request", frame)}, nil)
}

// OpenRequest reads what SealRequest made, after ModeExchange has been read.
func (k *Key) OpenRequest(conn io.Reader, r *Request) (tag uint64, err error) {
	var knock [macSize]byte
	if _, err := io.ReadFull(conn, knock[:]); err != nil {
		return 0, err
	}
	if !hmac.Equal(knock[:], k.mac("knock")) {
		return 0, ErrMalformed
	}
	return k.open("request", conn, MaxRequest, r)
}

// SealReply returns the guest's answer in an exchange.
func (k *Key) SealReply(tag uint64, r *Reply) []byte {
	frame := Frame(nil, tag, r)
	return append(frame, k.mac("reply", frame)...)
}

// OpenReply decodes all that a relay printed in the exchange with this tag.
func (k *Key) OpenReply(output []byte, tag uint64) (*Reply, error) {
	if len(output) == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	if output[0] != RelayConnected {
		return nil, ErrGone
	}
	reply := new(Reply)
	got, err := k.open("reply", bytes.NewReader(output[1:]), MaxReply, reply)
	if err == nil && got != tag {
		err = ErrMalformed
	}
	return reply, err
}

// open decodes a frame into m, and checks the signature that follows it.
func (k *Key) open(purpose string, r io.Reader, limit int, m Message) (uint64, error) {
	h := k.signer(purpose)
	tag, err := ReadFrame(io.TeeReader(r, h), limit, m)
	if err != nil {
		return 0, err
	}
	var proof [macSize]byte
	if _, err := io.ReadFull(r, proof[:]); err != nil {
		return 0, err
	}
	if !hmac.Equal(proof[:], h.Sum(nil)) {
		return 0, ErrMalformed
	}
	return tag, nil
}
