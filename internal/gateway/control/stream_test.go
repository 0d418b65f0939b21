package control

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"paddock/backend"
)

func TestRequestsShareAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() { _ = ServeStream(far, far, idleDriver{}) }()
		stream := NewStream(near, "the stream")
		defer stream.Close()
		client := NewClient(stream, ClientOptions{Sandbox: "a"})
		if _, err := client.Ask(t.Context(), Request{Setup: boxSetup()}); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		followErr := make(chan error)
		go func() { followErr <- client.Follow(ctx) }()
		synctest.Wait()

		wantError(t, NewClient(stream, ClientOptions{Sandbox: "b"}).Flush(t.Context()), "no gateway")
		cancel()
		if err := <-followErr; !errors.Is(err, context.Canceled) {
			t.Errorf("the poll ended with %v", err)
		}
		// This also answers the poll that was abandoned.
		if _, err := client.Ask(t.Context(), Request{Forget: true}); err != nil {
			t.Error(err)
		}
		synctest.Wait()
		if stream.Ended() != nil || len(stream.waiting) != 0 {
			t.Errorf("the stream has ended with %v, and awaits %v", stream.Ended(), stream.waiting)
		}
	})
}

func TestAServerThatDoesNotReadHoldsNoCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		stream := NewStream(near, "the stream")
		defer stream.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := stream.Exchange(ctx, Request{}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

// answeredWith returns a stream whose far end reads one request, sends these bytes and hangs up.
func answeredWith(sent string) *Stream {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		_, _ = bufio.NewReader(far).ReadString('\n')
		_, _ = io.WriteString(far, sent)
	}()
	return NewStream(near, "the stream")
}

func TestHowAStreamEnds(t *testing.T) {
	for sent, want := range map[string]string{
		"":                                   "the stream ended: EOF",
		"panic: out of luck\nmore\n":         "the stream ended: panic: out of luck",
		`{"ID":2}` + "\n":                    "the stream ended: EOF",
		`{"ID":1,"Error":"the last"}` + "\n": "the last",
	} {
		stream := answeredWith(sent)
		if err := NewClient(stream, ClientOptions{}).Flush(t.Context()); err == nil || err.Error() != want {
			t.Errorf("after %q: got %v, want %q", sent, err, want)
		}
		<-stream.Done()
	}
}

type endless struct{ net.Conn }

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat(" ", len(p))), nil }

func TestAReplyIsBounded(t *testing.T) {
	stream := &Stream{conn: endless{}}
	if err := stream.readReplies(1 << 20); !errors.Is(err, bufio.ErrTooLong) {
		t.Errorf("got %v", err)
	}
}

// FuzzReplies answers a request with any bytes. The client must return, count what it
// records, and show none of what is not a reply raw.
func FuzzReplies(f *testing.F) {
	for _, sent := range []string{
		`{"ID":1,"Events":[{}],"Last":1}`, `{"ID":1,"Events":[{},{}],"Last":1}`, `{"ID":1,"Last":18446744073709551615}`,
		`{"ID":1}` + "\n" + `{"ID":1}` + "\n" + `{"ID":1}`, `{"ID":-1}`, "null", "\x1b[2J\xff", strings.Repeat("[", 100_000),
	} {
		f.Add(sent + "\n")
	}
	f.Fuzz(func(t *testing.T, sent string) {
		stream := answeredWith(sent)
		var recorded uint64
		client := NewClient(stream, ClientOptions{Record: func(backend.Event) { recorded++ }})
		_ = client.Flush(t.Context())
		if recorded != client.events.count() {
			t.Errorf("%d events were recorded, and %d would be acknowledged", recorded, client.events.count())
		}
		<-stream.Done()
		why := stream.Ended().Error()
		if len(why) > 4000 || strings.ContainsFunc(why, func(c rune) bool { return unicode.IsControl(c) && c != '\t' }) {
			t.Errorf("the stream ended with %q", why)
		}
	})
}
