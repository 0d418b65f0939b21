package main

import (
	"encoding/json"
	"net"
	"strings"
	"sync"
)

// message is a reply or an event, from the monitor or the agent.
type message struct {
	Return json.RawMessage
	Error  *struct{ Desc string }
	Event  string
}

func encodeCommand(name string, args object) []byte {
	request := object{"execute": name}
	if args != nil {
		request["arguments"] = args
	}
	return append(must(json.Marshal(request)), '\n')
}

// monitor speaks QMP.
type monitor struct {
	vmid    int
	mu      sync.Mutex
	conn    net.Conn
	replies chan message
}

func newMonitor(vmid int, conn net.Conn, onReset func()) *monitor {
	m := &monitor{vmid: vmid, conn: conn, replies: make(chan message, 1)}
	go func() {
		defer close(m.replies)
		decoder := json.NewDecoder(conn)
		for {
			var next message
			if err := decoder.Decode(&next); err != nil {
				return
			}
			switch {
			case next.Event == "RESET":
				onReset()
			case next.Return != nil || next.Error != nil:
				m.replies <- next
			}
		}
	}()
	return m
}

func (m *monitor) call(name string, args object) (json.RawMessage, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, _ = m.conn.Write(encodeCommand(name, args))
	reply, ok := <-m.replies
	switch {
	case !ok:
		return nil, serverError("VM %d not running", m.vmid)
	case reply.Error != nil:
		return nil, serverError("VM %d qmp command '%s' failed - %s", m.vmid, name, reply.Error.Desc)
	}
	return reply.Return, nil
}

// callHuman runs a command of the human monitor's that prints nothing unless it fails.
func (m *monitor) callHuman(line string) error {
	reply, err := m.call("human-monitor-command", object{"command-line": line})
	var text string
	if err == nil && json.Unmarshal(reply, &text) == nil && text != "" {
		return serverError("%s", strings.TrimSpace(text))
	}
	return err
}
