package wire

import (
	"bytes"
	"io"
	"reflect"
	"testing"
)

var fuzzKey = Key{1, 2, 3}

// FuzzRequest matters because a guest decodes a request before it checks the proof that follows.
func FuzzRequest(f *testing.F) {
	f.Add(Frame(nil, 1, &Request{Op: OpStart, Release: []uint64{1}, Command: Command{Args: []string{"a", ""}, Rows: 1}, Data: []byte{0}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		checkReencoding(t, data, len(data), new(Request), new(Request))
	})
}

func FuzzReply(f *testing.F) {
	f.Add(Frame(nil, 1, &Reply{Errno: "ENOENT", PIDs: []uint32{1}, Output: [2][]byte{{1}, {2}}}))
	f.Add([]byte("\xff\xff\xff\xff00000000"))
	f.Fuzz(func(t *testing.T, data []byte) {
		checkReencoding(t, data, MaxReply, new(Reply), new(Reply))
	})
}

// checkReencoding checks that, if data decodes at all, the message is the same after it is encoded and decoded again.
func checkReencoding(t *testing.T, data []byte, limit int, first, second Message) {
	tag, err := ReadFrame(bytes.NewReader(data), limit, first)
	if err != nil {
		return
	}
	_, err = ReadFrame(bytes.NewReader(Frame(nil, tag, first)), limit, second)
	if err != nil || !reflect.DeepEqual(first, second) {
		t.Fatalf("%+v came back as %+v, %v", first, second, err)
	}
}

// FuzzSealed checks that, without the key, nothing opens but what was sealed, and only as what it was.
func FuzzSealed(f *testing.F) {
	request := fuzzKey.SealRequest(3, &Request{Op: OpHello})[1:]
	reply := append([]byte{RelayConnected}, fuzzKey.SealReply(3, &Reply{Code: 9, Output: [2][]byte{{1}}})...)
	requestAsReply := append([]byte{RelayConnected}, request[macSize:]...)
	for _, data := range [][]byte{request, reply, reply[:len(reply)-1], requestAsReply, {RelayRefused}, nil} {
		f.Add(data, uint64(3))
		f.Add(data, uint64(4))
	}
	f.Fuzz(func(t *testing.T, data []byte, tag uint64) {
		if _, err := fuzzKey.OpenReply(data, tag); (err == nil) != (tag == 3 && bytes.HasPrefix(data, reply)) {
			t.Errorf("as a reply: %v", err)
		}
		if _, err := fuzzKey.OpenRequest(bytes.NewReader(data), new(Request)); (err == nil) != bytes.HasPrefix(data, request) {
			t.Errorf("as a request: %v", err)
		}
	})
}

// FuzzHandshake checks that no recording passes, even one made with the key, and that little of it is read.
func FuzzHandshake(f *testing.F) {
	var nonce Key
	f.Add(bytes.Join([][]byte{{RelayConnected}, nonce[:], fuzzKey.mac("guest", nonce[:], nonce[:])}, nil))
	f.Add(append(append(nonce[:], fuzzKey.mac("host", nonce[:], nonce[:])...), make([]byte, 100)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, side := range []func(io.ReadWriter) error{fuzzKey.Attach, fuzzKey.Accept} {
			in := bytes.NewReader(data)
			err := side(struct {
				io.Reader
				io.Writer
			}{in, io.Discard})
			if read := len(data) - in.Len(); err == nil || read > 1+len(nonce)+macSize {
				t.Errorf("after %d bytes: %v", read, err)
			}
		}
	})
}
