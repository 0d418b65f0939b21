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
	order := object{"execute": name}
	if args != nil {
		order["arguments"] = args
	}
	return append(must(json.Marshal(order)), '\n')
}

// monitor speaks QMP.
type monitor struct {
	vmid    int
	turn    sync.Mutex
	conn    net.Conn
	replies chan message
}

func newMonitor(vmid int, conn net.Conn, onReset func()) *monitor {
	m := &monitor{vmid: vmid, conn: conn, replies: make(chan message, 1)}
	go func() {
		defer close(m.replies)
		for decoder := json.NewDecoder(conn); ; {
			var next message
			switch {
			case decoder.Decode(&next) != nil:
				return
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
	m.turn.Lock()
	defer m.turn.Unlock()
	_, _ = m.conn.Write(encodeCommand(name, args))
	reply, ok := <-m.replies
	switch {
	case !ok:
		return nil, failure("VM %d not running", m.vmid)
	case reply.Error != nil:
		return nil, failure("VM %d qmp command '%s' failed - %s", m.vmid, name, reply.Error.Desc)
	}
	return reply.Return, nil
}

// human runs a command of the human monitor's that prints nothing unless it fails.
func (m *monitor) human(line string) error {
	reply, err := m.call("human-monitor-command", object{"command-line": line})
	var text string
	if err == nil && json.Unmarshal(reply, &text) == nil && text != "" {
		return failure("%s", strings.TrimSpace(text))
	}
	return err
}
