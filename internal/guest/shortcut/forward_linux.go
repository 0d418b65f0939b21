package shortcut

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"paddock/internal/guest/wire"
)

// maxHeaders bounds the lines before the body of a response.
const maxHeaders = 64

// errDisconnected has the words with which the traceback of Inspect's program ends in that case.
var errDisconnected = errors.New("aiohttp.client_exceptions.ServerDisconnectedError: Server disconnected")

// Forward stands for Inspect's program when that posts its input to its server and prints the reply.
// It declines unless the server is running, and returns an exit code.
func Forward(c *Call) int {
	program, ok := c.program()
	if !ok {
		return wire.ExitDeclined
	}
	home, err := filepath.EvalSymlinks(path.Dir(program.path))
	dir := path.Join(home, serverDirName)
	if err != nil || !isPrivateDir(dir) || !isUnlocked(path.Join(dir, lockFile)) {
		return wire.ExitDeclined
	}
	conn, ok := dial(path.Join(dir, socketFile))
	if !ok {
		return wire.ExitDeclined
	}
	done := make(chan struct{})
	defer close(done)
	go func() {
		select {
		case <-c.Stop:
		case <-done:
		}
		conn.Close()
	}()

	headStart := newHeadStart(string(c.Input), dir)
	c.accept(program.stamp)
	err = exchange(c, conn, dir, program.replyLimit)
	if err == nil {
		if headStart != nil {
			headStart.wait(c.Stop)
		}
		return 0
	}
	if !c.stopped() {
		fmt.Fprintln(c.Stderr, err)
	}
	return 1
}

func (c *Call) stopped() bool {
	select {
	case <-c.Stop:
		return true
	default:
		return false
	}
}

// exchange posts the request and prints the reply, of which it holds only a little at a time.
func exchange(c *Call, conn *os.File, serverDir string, limit int64) error {
	const head = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
	// A server that refuses a request may answer before it has read it all.
	_, _ = fmt.Fprintf(conn, head, len(c.Input), c.Input)
	response := bufio.NewReader(conn)
	size, err := readHead(response)
	if err != nil {
		return err
	}
	if id, ok := requestID(string(c.Input)); ok && size >= limit {
		return spill(c.Stdout, serverDir, chunk{id: id, total: size}, response, limit)
	}
	if _, err := io.CopyN(c.Stdout, response, size); err != nil {
		return errDisconnected
	}
	_, err = io.WriteString(c.Stdout, "\n")
	return err
}

// readHead reads an HTTP response up to its body, and returns the body's size. Like Inspect's program, it ignores the status.
func readHead(response *bufio.Reader) (size int64, err error) {
	size = -1
	for range maxHeaders {
		line, err := response.ReadSlice('\n')
		if err != nil {
			return 0, errDisconnected
		}
		text := strings.ToLower(strings.TrimSpace(string(line)))
		if value, found := strings.CutPrefix(text, "content-length:"); found {
			if size, err = strconv.ParseInt(strings.TrimSpace(value), 10, 64); err != nil {
				break
			}
		}
		if text == "" && size >= 0 {
			return size, nil
		}
		if text == "" {
			break
		}
	}
	return 0, errors.New("the server's response is malformed")
}

// requestID returns the id with which Inspect ends a request. A notification has none.
func requestID(request string) (id string, found bool) {
	withoutBrace := strings.TrimSuffix(request, "}")
	before := strings.TrimRight(withoutBrace, "0123456789")
	id = withoutBrace[len(before):]
	return id, id != "" && strings.HasSuffix(before, `, "id": `)
}
