package daemon

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"paddock/internal/guest/wire"
)

// overtaken opens a file, and starts a write of its last chunk, which has overtaken the first.
func overtaken(t *testing.T) (f *file, path string, lastWrite <-chan error) {
	path = filepath.Join(t.TempDir(), "file")
	f, err := openFile(&wire.Request{Op: wire.OpWrite, Path: path})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	result := make(chan error, 1)
	go func() { result <- f.write(&wire.Request{Offset: 3, Data: []byte("two"), EOF: true}) }()
	synctest.Wait()
	return f, path, result
}

func TestChunksAreWrittenInOrderAndOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, path, lastWrite := overtaken(t)
		first := &wire.Request{Data: []byte("one")}
		if err := errors.Join(f.write(first), f.write(first), <-lastWrite, f.write(first)); err != nil {
			t.Fatal(err)
		}
		if content, err := os.ReadFile(path); string(content) != "onetwo" {
			t.Errorf("the file has %q, %v", content, err)
		}
	})
}

func TestAWaitingChunkFailsWhenTheFileIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, _, lastWrite := overtaken(t)
		f.Close()
		if err := <-lastWrite; !errors.Is(err, os.ErrClosed) {
			t.Errorf("the write gave %v", err)
		}
	})
}
