package cli

import (
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/util/termsafe"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// escapedOn keeps a box from driving a terminal that it was not given. Pipes
// and files get the exact bytes.
func escapedOn(f *os.File) io.WriteCloser {
	if isTerminal(f) {
		return termsafe.NewWriter(f)
	}
	return unclosed{f}
}

// An unclosed is a writer whose Close does nothing.
type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

// takeTerminal hands our terminal's keys and size to the command.
func takeTerminal(request *api.ExecRequest, streams *api.Streams) (restore func(), err error) {
	fd := int(os.Stdin.Fd())
	size := func() paddock.TerminalSize {
		cols, rows, err := term.GetSize(fd)
		if err != nil || rows == 0 {
			cols, rows = 80, 24
		}
		return paddock.TerminalSize{Rows: uint16(rows), Cols: uint16(cols)}
	}
	request.Terminal = new(size())
	if !isTerminal(os.Stdin) {
		return func() {}, nil
	}
	old, err := term.MakeRaw(fd)
	if err != nil {
		return nil, err
	}
	changed := make(chan os.Signal, 1)
	sizes := make(chan paddock.TerminalSize, 1)
	signal.Notify(changed, syscall.SIGWINCH)
	streams.Resize = sizes
	go func() {
		for range changed {
			sizes <- size()
		}
	}()
	return func() { _ = term.Restore(fd, old) }, nil
}
