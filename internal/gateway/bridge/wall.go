//go:build linux

package bridge

import (
	"errors"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// walls cuts bridges off from the machine that holds them.
//
// A bridge without an address still hands the machine broadcasts, IPv6 and any
// frame that a raw socket aims at it. A filter on the bridge's own interface
// drops all of those, and leaves traffic between its ports alone. Frames for
// the bridge protocols, at 01:80:c2:00:00:xx, are handed over at the port where
// they arrive, whatever they carry, so each port has a filter too.
type walls struct {
	mu     sync.Mutex
	walled map[int]bool // bridges and ports, by index
}

var portFilter = []bpf.Instruction{
	bpf.LoadAbsolute{Size: 4},
	bpf.JumpIf{Val: 0x0180c200, SkipTrue: 1},
	bpf.RetConstant{Val: pass},
	bpf.RetConstant{Val: drop},
}

func newWalls() *walls {
	w := &walls{walled: map[int]bool{}}
	go w.watch()
	return w
}

// watch walls the ports that come later, as when the engine restarts a service.
func (w *walls) watch() {
	for ; ; time.Sleep(10 * time.Millisecond) {
		// A subscription ends when it falls behind, and a new one starts with all that exists.
		changes, done := make(chan netlink.LinkUpdate, 256), make(chan struct{})
		if netlink.LinkSubscribeWithOptions(changes, done, netlink.LinkSubscribeOptions{ListExisting: true}) == nil {
			for change := range changes {
				if change.Header.Type != unix.RTM_DELLINK {
					_ = w.port(change.Attrs())
					continue
				}
				w.mu.Lock()
				delete(w.walled, change.Attrs().Index)
				w.mu.Unlock()
			}
		}
		close(done)
	}
}

func (w *walls) port(p *netlink.LinkAttrs) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.walled[p.MasterIndex] {
		return nil
	} else if err := w.add(p.Index, portFilter...); !errors.Is(err, unix.ENODEV) {
		return err
	}
	return nil
}

func (w *walls) add(index int, program ...bpf.Instruction) error {
	if w.walled[index] {
		return nil
	}
	err := filter(index, program...)
	if err == nil {
		w.walled[index] = true
	}
	return err
}

func (w *walls) raise(bridges []string) error {
	for _, name := range bridges {
		bridge, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		w.mu.Lock()
		err = w.add(bridge.Attrs().Index, bpf.RetConstant{Val: drop})
		w.mu.Unlock()
		if err == nil {
			err = w.ports(bridge.Attrs().Index)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ports walls a bridge's ports. The kernel picks them out, since to list every
// interface of a busy engine is slow.
func (w *walls) ports(bridge int) error {
	for {
		r := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
		r.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
		r.AddData(nl.NewRtAttr(unix.IFLA_MASTER, nl.Uint32Attr(uint32(bridge))))
		messages, err := r.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
		if errors.Is(err, netlink.ErrDumpInterrupted) {
			continue
		}
		for _, message := range messages {
			port, failure := netlink.LinkDeserialize(nil, message)
			if failure == nil {
				failure = w.port(port.Attrs())
			}
			err = errors.Join(err, failure)
		}
		return err
	}
}
