package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Proxmox waits 3 seconds for a ping and 5 for most commands. An emulated guest
// that has been answering gets longer, since it may only be short of a processor.
const (
	pingPatience    = 3 * time.Second
	busyPatience    = 15 * time.Second
	commandPatience = 2 * time.Minute
)

// agent is the channel to a guest's qemu-ga.
type agent struct {
	vmid      int
	turn      sync.Mutex
	conn      net.Conn
	reader    *bufio.Reader
	answering bool
	wedged    atomic.Bool // by an argument that is not ASCII, until the guest restarts
}

func newAgent(vmid int, conn net.Conn) *agent {
	return &agent{vmid: vmid, conn: conn, reader: bufio.NewReaderSize(conn, 1<<18)}
}

// withAgent makes a handler that has a live agent to itself, and runs with the world unlocked.
func withAgent(handle func(*request, *agent) (any, error)) handler {
	return on(findVM, func(r *request, v *vm) (result any, err error) {
		switch {
		case !v.config.hasAgent():
			return nil, failure("No QEMU guest agent configured")
		case v.machine == nil:
			return nil, failure("VM %d is not running", v.id)
		}
		a := v.machine.agent
		err = slowly(func() (err error) {
			a.turn.Lock()
			defer a.turn.Unlock()
			if a.answering = a.synchronize(); !a.answering {
				return failure("QEMU guest agent is not running")
			}
			result, err = handle(r, a)
			return err
		})
		return result, err
	})
}

// synchronize discards whatever earlier calls left in the channel, in both directions.
func (a *agent) synchronize() bool {
	if a.wedged.Load() {
		time.Sleep(pingPatience)
		return false
	}
	patience := pingPatience
	if a.answering {
		patience = busyPatience
	}
	_ = a.conn.SetDeadline(time.Now().Add(patience))
	id := rand.IntN(1 << 30)
	if _, err := a.conn.Write(append([]byte{0xff}, encodeCommand("guest-sync-delimited", object{"id": id})...)); err != nil {
		return false
	}
	for {
		if _, err := a.reader.ReadBytes(0xff); err != nil {
			return false
		}
		line, err := a.reader.ReadBytes('\n')
		if err != nil {
			return false
		}
		var reply message
		if json.Unmarshal(line, &reply) == nil && string(reply.Return) == strconv.Itoa(id) {
			return true
		}
	}
}

func (a *agent) timeout(name string) error {
	a.answering = false
	return failure("VM %d qga command '%s' failed - got timeout", a.vmid, name)
}

// call runs a command, and decodes what it returns into the result unless that is nil.
func (a *agent) call(name string, args object, result any) error {
	_ = a.conn.SetDeadline(time.Now().Add(commandPatience))
	var line []byte
	_, err := a.conn.Write(encodeCommand(name, args))
	if err == nil {
		// A guest that restarts never answers, so only a large reply is given long to begin.
		if name != "guest-exec-status" && name != "guest-file-read" {
			_ = a.conn.SetDeadline(time.Now().Add(2 * busyPatience))
		}
		line, err = a.reader.ReadBytes('\n')
	}
	reply := struct {
		Return any
		Error  *struct{ Desc string }
	}{Return: result}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return a.timeout(name)
	case err != nil:
		return failure("VM %d qga command '%s' failed - client closed connection", a.vmid, name)
	case json.Unmarshal(line, &reply) != nil:
		return failure("VM %d qga command '%s' failed - malformed JSON string", a.vmid, name)
	case reply.Error == nil:
		return nil
	case name == "guest-exec-status":
		// Newer agents than the guest's say this, with the number garbled.
		return failure("Agent error: PID ld does not exist")
	}
	return failure("Agent error: %s", reply.Error.Desc)
}
