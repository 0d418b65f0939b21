package shortcut

import (
	"io"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/guest/wire"
)

// The variables that Inspect's program reads.
const (
	serverDirVariable  = "INSPECT_SANDBOX_TOOLS_DIR"
	replyLimitVariable = "INSPECT_SANDBOX_JSON_RPC_RESPONSE_MAX_BYTES"
)

// minReplyLimit leaves room for the envelope of a chunk.
const minReplyLimit = 4096

// A Call is one use of a shortcut.
type Call struct {
	// Args holds the stamp, and then the command.
	Args           []string
	Env            []string
	Input          []byte
	Stdout, Stderr io.Writer
	// Stop is closed if the call times out or is cancelled.
	Stop <-chan struct{}
}

func (c *Call) variable(name string) string {
	for _, pair := range c.Env {
		if value, found := strings.CutPrefix(pair, name+"="); found {
			return value
		}
	}
	return ""
}

// matches reports whether the files that have this stamp are as the host last knew them.
func (c *Call) matches(stamp string) bool { return c.Args[0] == "" || c.Args[0] == stamp }

// accept tells the host that it must not run the command.
func (c *Call) accept(stamp string) { _, _ = c.Stderr.Write(wire.Acceptance(stamp)) }

// A program is an installation of Inspect's program, as one call would find it.
type program struct {
	path  string
	stamp string
	// replyLimit is the most that the program prints. It gives a longer reply in chunks.
	replyLimit int64
}

// program checks that the command gives one request to Inspect's program, and that the program is unchanged.
func (c *Call) program() (p program, ok bool) {
	if len(c.Args) != 3 || !strings.HasPrefix(c.Args[1], "/") || !slices.Equal(c.Args[2:], []string{"exec"}) {
		return p, false
	}
	limit, err := strconv.ParseInt(c.variable(replyLimitVariable), 10, 64)
	if err != nil || limit < minReplyLimit || c.variable(serverDirVariable) != "" {
		return p, false
	}
	stamp, ok := programStamp(c.Args[1])
	return program{path: c.Args[1], stamp: stamp, replyLimit: limit}, ok && c.matches(stamp)
}
