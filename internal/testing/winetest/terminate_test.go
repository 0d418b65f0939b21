package winetest

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"paddock"
)

// An orphan is a command's grandchild, which is connected to the test while it lives.
type orphan struct {
	*box
	listener net.Listener
}

func (b *box) listen() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	b.must(err)
	b.t.Cleanup(func() { listener.Close() })
	return listener
}

// orphan returns a command that leaves an orphan, prints "ready", and goes on as the subject does with the arguments in then.
func (b *box) orphan(then ...string) (orphan, paddock.Command) {
	o := orphan{b, b.listen()}
	return o, command(append([]string{subject, "orphan", o.listener.Addr().String()}, then...)...)
}

func (o orphan) alive() bool {
	o.t.Helper()
	conn, err := o.listener.Accept()
	o.must(err)
	defer conn.Close()
	o.must(conn.SetDeadline(time.Now().Add(time.Minute)))
	_, _ = conn.Write([]byte{1})
	_, err = io.ReadFull(conn, make([]byte, 1))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		o.t.Fatal("the orphan is stuck")
	}
	return err == nil
}

// onOutput calls a function when a command prints.
type onOutput func()

func (f onOutput) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

// This is also the control of the tests below.
func TestBackgroundLivesOn(t *testing.T) {
	b := open(t)
	o, c := b.orphan()
	c.Timeout = time.Hour
	b.equal("output", b.output(c), "ready")
	b.output(command(subject, "pwd")) // this request releases the first command
	b.equal("alive", o.alive(), true)
}

func TestTimeoutEndsTheTree(t *testing.T) {
	b := open(t)
	bystander, c := b.orphan()
	b.output(c)
	// The timeout grows until it leaves time to make the orphan.
	for timeout := time.Second; ; timeout *= 2 {
		o, c := b.orphan("sleep")
		c.Timeout = timeout
		_, err := b.Exec(t.Context(), c)
		late, ok := errors.AsType[*paddock.TimeoutError](err)
		if !ok || timeout > time.Minute {
			t.Fatal(err)
		}
		if string(late.Stdout.Data) == "ready" {
			b.equal("alive", o.alive(), false)
			break
		}
	}
	b.equal("another command's is alive", bystander.alive(), true)
}

func TestCancellingEndsTheTree(t *testing.T) {
	b := open(t)
	o, c := b.orphan("sleep")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c.Stdout = onOutput(cancel)
	if _, err := b.Exec(ctx, c); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	b.equal("alive", o.alive(), false)
}

func TestSignalEndsTheTree(t *testing.T) {
	b := open(t)
	o, c := b.orphan("sleep")
	signals := make(chan syscall.Signal, 8)
	c.Signals = signals
	c.Stdout = onOutput(func() { signals <- syscall.SIGTERM })
	b.equal("exit code", b.run(c).ExitCode, 143)
	b.equal("alive", o.alive(), false)
}

func TestLosingTheGuestEndsTheTree(t *testing.T) {
	b := open(t)
	o, c := b.orphan("kill-parent")
	_, err := b.Exec(t.Context(), c)
	if _, ok := errors.AsType[*paddock.UnavailableError](err); !ok {
		t.Fatal(err)
	}
	b.equal("alive", o.alive(), false)
	b.equal("the next command", b.output(command(subject, "pwd")), b.dir)
}
