package shortcut

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"
)

const (
	// maxChunk is the most of a reply that Inspect's program puts in one chunk.
	maxChunk = 512 << 10
	// spillLifetime is how long Inspect's program keeps a reply that nobody reads.
	spillLifetime = time.Hour
	spillSuffix   = ".jsonrpc"
)

// A chunk is the first part of a reply that is too long to print. Inspect asks its program for the other parts.
type chunk struct {
	id, handle string
	total      int64
}

// envelope returns the line that carries size bytes of the reply, which are given in base64.
func (c chunk) envelope(size int, encoded string) string {
	const format = `{"jsonrpc":"2.0","id":%s,"__inspect_json_rpc_response_chunk__":` +
		`{"version":1,"handle":"%s","offset":0,"next_offset":%d,"total_size":%d,"done":%t,"chunk":"%s"}}` + "\n"
	return fmt.Sprintf(format, c.id, c.handle, size, c.total, int64(size) == c.total, encoded)
}

// largestSize returns how much of the reply fits in an envelope of at most limit bytes.
func (c chunk) largestSize(limit int64) int {
	size := int(min(maxChunk, c.total, limit/4*3))
	for size > 1 && int64(len(c.envelope(size, ""))+base64.StdEncoding.EncodedLen(size)) > limit {
		size--
	}
	return size
}

// spill saves a reply where Inspect's program looks for it, and prints its first chunk.
func spill(stdout io.Writer, serverDir string, first chunk, reply io.Reader, limit int64) error {
	dir := path.Join(serverDir, "chunks")
	_ = os.Mkdir(dir, 0o700)
	if !isPrivateDir(dir) {
		return fmt.Errorf("the folder %s cannot be trusted", dir)
	}
	removeStaleSpills(dir)

	var random [16]byte
	_, _ = rand.Read(random[:])
	first.handle = hex.EncodeToString(random[:])
	file, err := os.OpenFile(path.Join(dir, first.handle+spillSuffix), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	data := make([]byte, first.largestSize(limit))
	_, err = io.CopyN(file, reply, first.total)
	if err == nil {
		_, err = file.ReadAt(data, 0)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return fmt.Errorf("saving the server's reply: %w", err)
	}
	_, err = io.WriteString(stdout, first.envelope(len(data), base64.StdEncoding.EncodeToString(data)))
	return err
}

func removeStaleSpills(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && strings.HasSuffix(entry.Name(), spillSuffix) && time.Since(info.ModTime()) > spillLifetime {
			_ = os.Remove(path.Join(dir, entry.Name()))
		}
	}
}
