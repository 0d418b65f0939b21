package paddock

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/util/portforward"
	"paddock/spec"
)

// Connect joins in and out to a TCP port in the box, until the box's side
// closes. It goes through the guest, so it works without any network, and
// gives the box no way out.
func (b *Box) Connect(ctx context.Context, port uint16, in io.Reader, out io.Writer) error {
	if !b.checking.Load() {
		if _, err := b.announce(audit.Record{Kind: audit.KindPort, Port: &audit.Port{Number: port}}); err != nil {
			return err
		}
	}
	number := strconv.Itoa(int(port))
	err := b.helper(ctx, "port "+number, Command{Args: []string{"connect", number}, Stdin: in, Stdout: out, announced: true})
	return b.sandbox.recordFault(b.name, err)
}

// publish gives a host port to each TCP port that the backend did not, as it
// cannot for a box on a closed network.
func (s *Sandbox) publish(ctx context.Context, b *Box, ports []spec.Port) error {
	for _, p := range ports {
		if p.Protocol != "tcp" || slices.ContainsFunc(b.config.Ports, func(have backend.Port) bool { return have.Number == p.Number && have.Protocol == "tcp" }) {
			continue
		}
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(cmp.Or(p.HostIP, "127.0.0.1"), "0"))
		if err != nil {
			return fmt.Errorf("publishing port %d of service %s: %w", p.Number, b.name, err)
		}
		at := l.Addr().(*net.TCPAddr)
		b.config.Ports = append(b.config.Ports, backend.Port{Number: p.Number, Protocol: "tcp", HostIP: at.IP.String(), HostPort: uint16(at.Port)})
		s.watchers.Go(func() {
			portforward.Serve(b.life, l, func(conn net.Conn) { _ = b.Connect(b.life, p.Number, conn, conn) })
		})
	}
	return nil
}
