package cli

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"paddock/internal/frontend/api"
	"paddock/internal/util/portforward"
)

func (a *app) forwardPort() *cobra.Command {
	return &cobra.Command{
		Use: "forward SANDBOX[/BOX] [LOCAL:]PORT", Short: "Reach a TCP port in a box, even one without a network",
		Long: `Reach a TCP port in a box, even one without a network, until interrupted.

It listens on loopback, at LOCAL or else at a free port, and prints the address.`,
		Example: "  paddock forward 3fa9 5900:5900", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			local, port, both := strings.Cut(args[1], ":")
			if !both {
				local, port = "", local
			}
			if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
				return usageError(fmt.Errorf("%q is not a port from 1 to 65535", port))
			}
			t, err := a.findLive(args[0])
			if err != nil {
				return err
			}
			l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+cmp.Or(local, "0"))
			if err != nil {
				return fmt.Errorf("%w; leave out the local port to get a free one", err)
			}
			fmt.Println(l.Addr())
			portforward.Serve(ctx, l, func(conn net.Conn) {
				_, err := t.Stream(ctx, t.path()+"/ports/"+port, nil, api.Streams{Stdin: conn, Stdout: conn, Stderr: io.Discard})
				if err != nil && ctx.Err() == nil {
					say("%v", err)
				}
			})
			return nil
		},
	}
}
