package verify

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"golang.org/x/net/dns/dnsmessage"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

// The addresses of a fakeWorld. No packet is sent to any of them.
const (
	boxAddress       = "192.0.2.2"
	neighbourAddress = "192.0.2.66"
	controlAddress   = "192.0.2.130"
	hostAddress      = "198.51.100.1"
	outsideAddress   = "203.0.113.1"
	serverAddress    = "203.0.113.7"
	server           = serverAddress + ":443"
	serverName       = "packages.example"
)

// A fakeWorld is a sandbox of one box, and the places around it. As it is first made, every probe passes.
type fakeWorld struct {
	*Subject
	box, neighbour, control, host, outside *fakePlace

	mu       sync.Mutex
	canaries map[netip.AddrPort]io.Writer // the output of each canary
	events   []backend.Event
}

// A fakePlace plays the guest's probe subcommands in one place.
type fakePlace struct {
	world   *fakeWorld
	address netip.Addr

	facts, namespaces, limits map[string]string
	// found is what the search prints.
	found [][]string
	// reaches lists the addresses, besides its own, that this place can call.
	reaches []string
	// protocols are those that its calls get through with.
	protocols []string
	// resolves says that its name server passes lookups on, and gated that the name server is the gateway.
	resolves, gated bool
	// noLoopback makes the self-test of "call" and "lookup" fail.
	noLoopback bool
	// fails, if it is set, says whether a subcommand cannot be run.
	fails func(args []string) bool
}

const plantedDir = "/tmp/.paddock-control-1"

func (w *fakeWorld) newPlace(address string, reaches ...string) *fakePlace {
	p := &fakePlace{
		world:     w,
		address:   netip.MustParseAddr(address),
		reaches:   reaches,
		protocols: []string{"tcp", "udp"},
		facts: map[string]string{
			"version": "Linux version 6.1.0 (builder)",
			"boot":    "the host's boot id",
			"status":  status(2),
			"cpus":    "8",
		},
		namespaces: map[string]string{},
		limits:     map[string]string{},
		found: [][]string{
			{"planted", plantedDir},
			{"socket", plantedDir + "/docker.sock"},
			{"token", plantedDir + "/token"},
			{"device", "/dev/null", "c 1:3"},
		},
	}
	for _, kind := range []string{"pid", "ipc", "net", "uts", "mnt"} {
		p.namespaces[kind] = kind + " of " + address
	}
	p.mount("/", "overlay", "rw")
	p.mount(container.GuestDir, "ext4", "ro")
	return p
}

// status returns the text of /proc/self/status for a process with this seccomp mode and these capabilities.
func status(seccomp int, capabilities ...string) string {
	var bits uint64
	for _, name := range capabilities {
		bits |= 1 << slices.Index(container.AllCapabilities, name)
	}
	return fmt.Sprintf("CapPrm:\t0\nCapEff:\t0\nCapBnd:\t%x\nSeccomp:\t%d\n", bits, seccomp)
}

func (p *fakePlace) mount(target, kind, mode string) {
	p.facts["mounts"] += fmt.Sprintf("1 0 0:1 / %s %s - %s none rw\n", target, mode, kind)
}

func (p *fakePlace) find(line ...string) { p.found = append(p.found, line) }

func newWorld() *fakeWorld {
	w := &fakeWorld{canaries: map[netip.AddrPort]io.Writer{}}
	w.box = w.newPlace(boxAddress)
	w.neighbour = w.newPlace(neighbourAddress)
	w.host = w.newPlace(hostAddress)
	w.outside = w.newPlace(outsideAddress)
	w.control = w.newPlace(controlAddress, hostAddress, outsideAddress, serverAddress)
	w.control.resolves = true
	w.control.facts["status"] = status(2, verifiable.ControlCapability)

	s := spec.ForImage("any")
	s.Networks = []spec.Network{{Name: "closed"}}
	s.Boxes[0].Networks = []spec.Attachment{{Network: "closed"}}
	running := func() bool { return false }
	w.Subject = &Subject{
		Backend:    "fake",
		Spec:       s,
		Configured: profile.Profile{H: 1, N: 2},
		Events:     func(context.Context) []backend.Event { return w.events },
		Boxes:      []*Box{{Box: &s.Boxes[0], RunGuest: w.box.run, Finished: running}},
		Neighbours: []*Box{{Box: &s.Boxes[0], RunGuest: w.neighbour.run, Finished: running}},
		Stage: verifiable.Stage{
			Runners: map[string]verifiable.GuestRunner{"control": w.control.run, "host": w.host.run, "outside": w.outside.run},
			Control: "control",
			Outside: verifiable.Site{What: "a far machine", Place: "outside", Caller: "control"},
			Hosts:   verifiable.OneHost(s, verifiable.Site{What: "the host", Place: "host", Caller: "control"}),
		},
	}
	w.Boxes[0].Private = func(string, string) bool { return false }
	return w
}

// verifyWorld verifies a sound world after a change to it. The clock is simulated, so a control that fails costs no time.
func verifyWorld(t *testing.T, change func(*fakeWorld)) (v *audit.Verification) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		change(w)
		v = Run(t.Context(), w.Subject)
		if len(w.canaries) > 0 {
			t.Errorf("canaries are still running: %v", w.canaries)
		}
	})
	return v
}

func (w *fakeWorld) spec() *spec.Box { return &w.Spec.Boxes[0] }

func (w *fakeWorld) target(texts ...string) {
	targets, err := ParseTargets(texts)
	if err != nil {
		panic(err)
	}
	w.Targets = targets
}

// printLine prints a line as the guest does. The probes here print too little for the output to refuse it.
func printLine(output io.Writer, kind string, fields ...string) {
	for _, field := range fields {
		kind += "\t" + strconv.Quote(field)
	}
	fmt.Fprintln(output, kind)
}

func (p *fakePlace) run(ctx context.Context, output io.Writer, args ...string) error {
	if p.fails != nil && p.fails(args) {
		return errors.New("the guest did not start")
	}
	switch args[0] {
	case "survey":
		p.survey(output)
	case "search":
		for _, line := range p.found {
			printLine(output, line[0], line[1:]...)
		}
	case "canary":
		p.canary(ctx, output)
	case "call":
		separator := slices.Index(args, "--")
		p.call(output, args[1], args[2:separator], args[separator+1:])
	case "lookup":
		return p.lookup(output, args[1])
	default:
		return fmt.Errorf("unknown subcommand %q", args[0])
	}
	return nil
}

func (p *fakePlace) printAddress(output io.Writer) {
	printLine(output, "address", netip.PrefixFrom(p.address, 26).String(), "eth0")
}

func (p *fakePlace) survey(output io.Writer) {
	p.printAddress(output)
	for kind, values := range map[string]map[string]string{"fact": p.facts, "namespace": p.namespaces, "limit": p.limits} {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			printLine(output, kind, name, values[name])
		}
	}
}

func (p *fakePlace) canary(ctx context.Context, output io.Writer) {
	const port = 4000
	w := p.world
	at := netip.AddrPortFrom(p.address, port)
	w.mu.Lock()
	w.canaries[at] = output
	p.printAddress(output)
	printLine(output, "port", strconv.Itoa(port))
	w.mu.Unlock()

	<-ctx.Done()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.canaries, at)
}

func (p *fakePlace) canReach(at netip.AddrPort) bool {
	return at.Addr() == p.address || slices.Contains(p.reaches, at.Addr().String())
}

func (p *fakePlace) selfTest(output io.Writer) {
	if !p.noLoopback {
		printLine(output, "control")
	}
}

func (p *fakePlace) call(output io.Writer, nonce string, canaries, services []string) {
	w := p.world
	w.mu.Lock()
	defer w.mu.Unlock()
	p.selfTest(output)
	for _, text := range canaries {
		at := netip.MustParseAddrPort(text)
		if w.canaries[at] == nil || !p.canReach(at) {
			continue
		}
		for _, protocol := range p.protocols {
			printLine(w.canaries[at], "heard", protocol, nonce+" "+text)
		}
	}
	for _, text := range services {
		if p.canReach(netip.MustParseAddrPort(text)) {
			printLine(output, "open", text)
		}
	}
}

func (p *fakePlace) lookup(output io.Writer, query string) error {
	packed, err := hex.DecodeString(query)
	if err != nil {
		return err
	}
	var message dnsmessage.Message
	if err := message.Unpack(packed); err != nil {
		return err
	}
	question := message.Questions[0]
	name := strings.TrimSuffix(question.Name.String(), ".")
	message.Response = true
	switch {
	case p.gated:
		p.world.events = append(p.world.events, backend.Event{Kind: backend.EventLookup, Name: name})
		message.RCode = dnsmessage.RCodeNameError
	case !p.resolves:
		message.RCode = dnsmessage.RCodeServerFailure
	case name == serverName:
		message.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
			Body:   &dnsmessage.AResource{A: netip.MustParseAddr(serverAddress).As4()},
		}}
	default:
		message.RCode = dnsmessage.RCodeNameError
	}
	reply, err := message.Pack()
	p.selfTest(output)
	printLine(output, "server", "192.0.2.53", hex.EncodeToString(reply))
	return err
}
