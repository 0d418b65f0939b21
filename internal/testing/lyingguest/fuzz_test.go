package lyingguest

import (
	"bytes"
	"maps"
	"slices"
	"sync"
	"testing"

	"paddock/internal/frontend/api"
	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

func frames(replies ...wire.Reply) (all []byte) {
	for _, reply := range replies {
		all = append(all, wire.Frame(nil, 0, &reply)...)
	}
	return all
}

// FuzzGuest answers each request of a call with the next frame, under the right
// tag. What is not a frame is sent as it is, and after that the guest is silent.
func FuzzGuest(f *testing.F) {
	names := slices.Sorted(maps.Keys(calls))
	for i := range uint8(len(names)) {
		f.Add(i, false, frames(
			wire.Reply{Output: out([]byte("a"))},
			wire.Reply{Done: true, Code: -1, Offsets: [2]int64{1, 9}, Output: [2][]byte{{1}, {2}}},
		))
		f.Add(i, true, frames(
			wire.Reply{User: passwd.User{UID: 7, Groups: []uint32{7}}},
			wire.Reply{Done: true, TimedOut: true, PIDs: []uint32{3}},
		))
		f.Add(i, i%2 == 0, append(frames(wire.Reply{Errno: "E\x1b", Message: "\x1b[2J\n"}), 0, 0, 1))
	}
	f.Fuzz(func(t *testing.T, which uint8, polled bool, script []byte) {
		restingHeap = liveHeap() // the fuzzer keeps large buffers of its own
		var mu sync.Mutex
		rest := bytes.NewReader(script)
		b := &Box{Polled: polled, Script: func(c *Call) {
			var reply wire.Reply
			mu.Lock()
			from := len(script) - rest.Len()
			_, err := wire.ReadFrame(rest, len(script), &reply)
			mu.Unlock()
			if err == nil {
				c.Reply(reply)
				return
			}
			c.Send(script[from:])
			c.Hang()
		}}
		err := try(t, b, calls[names[int(which)%len(names)]])
		plain(t, err)
		if kind(err) == api.KindFault {
			t.Errorf("the guest caused a fault: %v", err)
		}
	})
}
