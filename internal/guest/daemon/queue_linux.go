package daemon

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/wire"
)

const (
	// maxScanned bounds the bytes that one look at a queue reads. Requests beyond that count as incomplete.
	maxScanned = 64 << 20
	// After each change that leaves a queue as it was, the guest pauses for twice as long, between these
	// bounds. So a program that keeps changing the folder, or one above it, cannot keep the guest busy.
	firstQueuePause   = 250 * time.Microsecond
	longestQueuePause = 32 * time.Millisecond
)

// watchQueue answers wire.OpWatch.
func watchQueue(r *wire.Request) (*wire.Reply, error) {
	known, err := wire.DecodeQueue(r.Data)
	if err != nil {
		return nil, err
	}
	queue, err := awaitQueueChange(r.Path, known, time.Now().Add(r.Wait), notifyOfChange)
	if err != nil {
		return nil, err
	}
	return &wire.Reply{Output: [2][]byte{queue.Encode()}}, nil
}

// awaitQueueChange returns the queue in dir once it differs from known, or at the deadline.
func awaitQueueChange(dir string, known *wire.Queue, deadline time.Time, notify func(dir string) notifier) (*wire.Queue, error) {
	for pause := firstQueuePause; ; pause = min(2*pause, longestQueuePause) {
		// The notifier comes before the look, so that no change falls between the two.
		change := notify(dir)
		queue, err := readQueue(dir, known)
		if err != nil || !queue.Equal(known) || !time.Now().Before(deadline) {
			change.close()
			return queue, err
		}
		change.wait(deadline)
		change.close()
		time.Sleep(pause)
	}
}

// readQueue looks at the requests in dir. It does not read again those that are known to be complete.
func readQueue(dir string, known *wire.Queue) (*wire.Queue, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	folder := os.NewFile(uintptr(fd), dir)
	defer folder.Close()
	entries, err := folder.ReadDir(wire.MaxQueue)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}

	queue := &wire.Queue{Incomplete: len(entries) == wire.MaxQueue}
	budget := int64(maxScanned)
	for _, entry := range entries {
		name := entry.Name()
		switch {
		case !strings.HasSuffix(name, ".json") || !entry.Type().IsRegular():
		case slices.Contains(known.Complete, name) || holdsObject(fd, name, &budget):
			queue.Complete = append(queue.Complete, name)
		default:
			queue.Incomplete = true
		}
	}
	slices.Sort(queue.Complete)
	return queue, nil
}

// holdsObject reports whether a file in dir holds a whole JSON object. It takes what it reads from budget.
func holdsObject(dir int, name string, budget *int64) bool {
	f, err := openRegular(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW)
	if err != nil {
		return false
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() > *budget {
		return false
	}
	// A look at the end spares reading a large request again after each of its writes.
	size := info.Size()
	tail := make([]byte, min(size, 16))
	if _, err := f.ReadAt(tail, size-int64(len(tail))); err != nil || !bytes.HasSuffix(bytes.TrimSpace(tail), []byte("}")) {
		return false
	}
	*budget -= size
	var braces braceCounter
	_, err = io.Copy(&braces, io.LimitReader(f, size))
	return err == nil && braces.depth == 0 && !braces.inString
}

// A braceCounter follows how deep JSON text is nested in objects. It does not check that the text is valid.
type braceCounter struct {
	depth             int
	inString, escaped bool
}

func (c *braceCounter) Write(text []byte) (int, error) {
	for _, b := range text {
		switch {
		case c.escaped:
			c.escaped = false
		case b == '"':
			c.inString = !c.inString
		case c.inString:
			c.escaped = b == '\\'
		case b == '{':
			c.depth++
		case b == '}':
			c.depth--
		}
	}
	return len(text), nil
}
