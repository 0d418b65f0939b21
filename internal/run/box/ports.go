package box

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
	"paddock/internal/guest/client"
	"paddock/internal/util/portforward"
)

// Connect joins in and out to a TCP port in the box, through the guest, until the box's side closes.
func (b *Box) Connect(ctx context.Context, port uint16, in io.Reader, out io.Writer) error {
	if _, err := b.recorder.Begin(audit.Record{Kind: audit.KindPort, Port: &audit.Port{Number: port}}); err != nil {
		return err
	}
	return b.connect(ctx, port, in, out)
}

// connect is Connect without a record of the connection.
func (b *Box) connect(ctx context.Context, port uint16, in io.Reader, out io.Writer) error {
	number := strconv.Itoa(int(port))
	err := b.builtin(ctx, "port "+number, client.Command{Args: []string{"connect", number}, Stdin: in, Stdout: out})
	return b.recorder.Fault(err)
}

// publishPorts gives a host port to each TCP port that the backend did not publish, as it
// cannot for a box on a closed network.
func (b *Box) publishPorts(ctx context.Context) error {
	for _, p := range b.spec.Ports {
		published := slices.ContainsFunc(b.ports, func(have backend.Port) bool { return have.Number == p.Number && have.Protocol == "tcp" })
		if p.Protocol != "tcp" || published {
			continue
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(cmp.Or(p.HostIP, "127.0.0.1"), "0"))
		if err != nil {
			return fmt.Errorf("publishing port %d of service %s: %w", p.Number, b.Name(), err)
		}
		at := listener.Addr().(*net.TCPAddr)
		b.ports = append(b.ports, backend.Port{Number: p.Number, Protocol: "tcp", HostIP: at.IP.String(), HostPort: uint16(at.Port)})
		life := b.first.life
		b.group.Life.Go(func() {
			portforward.Serve(life, listener, func(conn net.Conn) { _ = b.Connect(life, p.Number, conn, conn) })
		})
	}
	return nil
}
