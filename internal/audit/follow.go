package audit

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"paddock/internal/util/retry"
)

const followInterval = 200 * time.Millisecond

// Follow returns a reader of a log that waits for more until its run has ended or
// died. It calls waiting before each pause.
func Follow(ctx context.Context, log *os.File, waiting func() error) io.Reader {
	return &follower{ctx: ctx, log: log, waiting: waiting, buffer: make([]byte, 2*maxLine)}
}

type follower struct {
	ctx            context.Context
	log            *os.File
	waiting        func() error
	offset         int64
	buffer, unread []byte
}

func (f *follower) Read(p []byte) (int, error) {
	for len(f.unread) == 0 {
		live := Live(f.log.Name()) // before the read, which then misses nothing
		n, err := f.log.ReadAt(f.buffer, f.offset)
		if n == 0 && !live || err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		// A live writer takes back a line that it cannot finish, so only whole lines are passed on,
		// unless one line fills the buffer.
		if whole := bytes.LastIndexByte(f.buffer[:n], '\n') + 1; live && (whole > 0 || n < len(f.buffer)) {
			n = whole
		}
		f.unread = f.buffer[:n]
		f.offset += int64(n)
		if n > 0 {
			break
		}
		if err := f.waiting(); err != nil {
			return 0, err
		}
		if err := retry.Sleep(f.ctx, followInterval); err != nil {
			return 0, err
		}
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}
