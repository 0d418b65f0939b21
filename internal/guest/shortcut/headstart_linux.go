package shortcut

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"paddock/internal/guest/process"
)

// Inspect's program is slow to start, so what one request starts has a head start on the next request, and callers
// rely on that. Inspect does not even wait for the proxy of its agent bridge to listen. So a request that starts
// a process is answered when that process is ready, or after these times at the latest.
const (
	jobHeadStart   = 500 * time.Millisecond
	shellHeadStart = 2 * time.Second
	proxyHeadStart = time.Minute
)

// longestPause is the most time between two looks at the new processes.
const longestPause = 16 * time.Millisecond

// A headStart is the wait for the processes that the server starts for one request.
type headStart struct {
	limit   time.Duration
	isReady func(started []process.Info) bool
	server  int
	// earlier has the server's children from before the request.
	earlier map[int]bool
}

// newHeadStart must be called before the request is sent. It returns nil if the request starts nothing that needs one.
func newHeadStart(request, serverDir string) *headStart {
	hasMethod := func(name string) bool { return strings.HasPrefix(request, `{"jsonrpc": "2.0", "method": "`+name+`"`) }
	h := &headStart{earlier: map[int]bool{}}
	switch {
	case hasMethod("bash_session_new_session"), hasMethod("bash_session") && strings.Contains(request, `"restart": true`):
		h.limit, h.isReady = shellHeadStart, isAtPrompt
	case hasMethod("exec_remote_start"):
		h.limit, h.isReady = jobHeadStart, areAsleep
		if port, found := proxyPort(request); found {
			h.limit, h.isReady = proxyHeadStart, func([]process.Info) bool { return isListening(port) }
		}
	default:
		return nil
	}
	record, _ := readSmallFile(path.Join(serverDir, pidFile))
	if _, err := fmt.Sscanf(record, `{"pid": %d`, &h.server); err != nil {
		return nil
	}
	for _, p := range process.Others() {
		h.earlier[p.PID] = p.Parent == h.server
	}
	return h
}

// proxyPort returns the port of the agent bridge's proxy, if the request starts that.
func proxyPort(request string) (port int, found bool) {
	_, rest, _ := strings.Cut(request, `"BRIDGE_MODEL_SERVICE_PORT": "`)
	_, err := fmt.Sscanf(rest, "%d", &port)
	return port, err == nil && port > 0 && strings.Contains(request, ` model_proxy", `)
}

// wait returns when the new processes have ended, or have been seen ready twice in a row.
func (h *headStart) wait(stop <-chan struct{}) {
	deadline := time.After(h.limit)
	wasReady := false
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		started := h.started()
		isReady := h.isReady(started)
		if len(started) == 0 || isReady && wasReady {
			return
		}
		wasReady = isReady
		select {
		case <-time.After(pause):
		case <-deadline:
			return
		case <-stop:
			return
		}
	}
}

// started returns the server's new children that are alive, and their descendants.
func (h *headStart) started() []process.Info {
	children := map[int][]process.Info{}
	for _, p := range process.Others() {
		if !p.Dead() && !h.earlier[p.PID] {
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	// The list grows while it is read. Each parent is taken once, even if reused ids make a cycle.
	found := children[h.server]
	delete(children, h.server)
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
		delete(children, found[i].PID)
	}
	return found
}

func areAsleep(started []process.Info) bool {
	return !slices.ContainsFunc(started, func(p process.Info) bool { return p.State == 'R' || p.State == 'D' })
}

// isAtPrompt reports whether a new shell has finished the commands in its startup files.
func isAtPrompt(started []process.Info) bool { return len(started) == 1 && areAsleep(started) }

// isListening reports whether an IPv4 socket listens on a port. If that cannot be known, it says yes.
func isListening(port int) bool {
	table, err := os.ReadFile("/proc/net/tcp")
	return err != nil || strings.Contains(string(table), fmt.Sprintf(":%04X 00000000:0000 0A", port))
}
