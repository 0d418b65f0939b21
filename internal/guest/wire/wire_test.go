package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

// roundTrip encodes and decodes a random message. It compares the messages and
// not their frames, so that it notices a field which is not encoded at all.
func roundTrip[M any, P interface {
	*M
	Message
}](t *rapid.T) {
	sent := rapid.Make[M]().Draw(t, "message")
	var got M
	tag, err := ReadFrame(bytes.NewReader(Frame(nil, 7, P(&sent))), MaxRequest, P(&got))
	emptyToNil(reflect.ValueOf(&sent).Elem())
	if err != nil || tag != 7 || !reflect.DeepEqual(got, sent) {
		t.Fatalf("got %+v, tag %d, %v; sent %+v", got, tag, err, sent)
	}
}

func emptyToNil(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			emptyToNil(v.Field(i))
		}
	case reflect.Array:
		for i := range v.Len() {
			emptyToNil(v.Index(i))
		}
	case reflect.Slice:
		if v.Len() == 0 {
			v.SetZero()
		}
	}
}

func TestEveryFieldSurvives(t *testing.T) {
	rapid.Check(t, roundTrip[Request])
	rapid.Check(t, roundTrip[Reply])
}

func TestRepliesAreBounded(t *testing.T) {
	for name, reply := range map[string]*Reply{
		"size": {Output: [2][]byte{make([]byte, MaxReply)}},
		"list": {PIDs: make([]uint32, MaxList+1)},
	} {
		if _, err := ReadFrame(bytes.NewReader(Frame(nil, 1, reply)), MaxReply, new(Reply)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v, want ErrMalformed", name, err)
		}
	}
}

func handshake(host, guest Key) (hostErr, guestErr error) {
	a, b := net.Pipe()
	done := make(chan error)
	go func() {
		defer b.Close()
		_, _ = b.Write([]byte{RelayConnected})
		_, _ = io.ReadFull(b, make([]byte, 1))
		done <- guest.Accept(b)
	}()
	hostErr = host.Attach(a)
	a.Close()
	return hostErr, <-done
}

func TestBothSidesNeedTheKey(t *testing.T) {
	key := NewKey()
	if h, g := handshake(key, key); h != nil || g != nil {
		t.Errorf("same key: host %v, guest %v", h, g)
	}
	if h, g := handshake(key, NewKey()); !errors.Is(h, ErrGone) || g == nil {
		t.Errorf("other key: host %v, guest %v", h, g)
	}
	// This false host ignores the guest's proof, and makes up one of its own.
	forged := struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(make([]byte, 64)), io.Discard}
	if err := key.Accept(forged); !errors.Is(err, ErrMalformed) {
		t.Errorf("forged proof: %v", err)
	}
}

func TestExchangesAreSealed(t *testing.T) {
	key, other := NewKey(), NewKey()
	sealed := key.SealRequest(3, &Request{Op: OpHello, Data: []byte("x")})[1:]
	if tag, err := key.OpenRequest(bytes.NewReader(sealed), new(Request)); tag != 3 || err != nil {
		t.Fatalf("intact request: %d, %v", tag, err)
	}
	for i := range sealed {
		changed := bytes.Clone(sealed)
		changed[i] ^= 1
		if _, err := key.OpenRequest(bytes.NewReader(changed), new(Request)); err == nil {
			t.Errorf("accepted a request changed at byte %d", i)
		}
	}
	output := append([]byte{RelayConnected}, key.SealReply(3, &Reply{Code: 9})...)
	if r, err := key.OpenReply(output, 3); err != nil || r.Code != 9 {
		t.Errorf("intact reply: %v, %v", r, err)
	}
	if _, err := key.OpenReply(output, 4); err == nil {
		t.Error("accepted the reply to another request")
	}
	if _, err := other.OpenReply(output, 3); err == nil {
		t.Error("accepted a reply under another key")
	}
}
