package cli

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"paddock"
)

// operatorFlags configure the metrics and the logs of a long-lived server.
type operatorFlags struct{ metrics, log string }

func addOperatorFlags(cmd *cobra.Command) *operatorFlags {
	f := new(operatorFlags)
	cmd.Flags().StringVar(&f.metrics, "metrics", "",
		"serve /metrics, and nothing else, at this TCP `address`; \":9400\" is on loopback (default: $PADDOCK_METRICS)")
	cmd.Flags().StringVar(&f.log, "log", "", "append JSON logs to this `file`, or - for standard error (default: $PADDOCK_LOG)")
	return f
}

// configure sets how many sandboxes are kept warm, and where the logs go.
func (f *operatorFlags) configure(options *paddock.Options) (err error) {
	options.Warm = min(2*runtime.GOMAXPROCS(0), 16)
	if text := os.Getenv("PADDOCK_WARM"); text != "" {
		options.Warm, err = strconv.Atoi(text)
		if err != nil || options.Warm < 0 {
			return fmt.Errorf("PADDOCK_WARM is %q; set it to how many sandboxes may be started ahead of need, or 0 for none", text)
		}
	}
	to := os.Stderr
	switch name := cmp.Or(f.log, os.Getenv("PADDOCK_LOG")); name {
	case "":
		return nil
	case "-":
	default:
		if to, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			return fmt.Errorf("%w; set --log or PADDOCK_LOG to a file that you may write", err)
		}
	}
	options.Logger = slog.New(slog.NewJSONHandler(to, nil))
	return nil
}

// serveMetrics serves the metrics until stop is called, and returns their address. If none was asked for, it does nothing.
func (f *operatorFlags) serveMetrics(ctx context.Context, metrics http.Handler) (address string, stop func(), err error) {
	address = cmp.Or(f.metrics, os.Getenv("PADDOCK_METRICS"))
	if address == "" {
		return "", func() {}, nil
	}
	var l net.Listener
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		l, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	}
	if err != nil {
		return "", nil, fmt.Errorf("serving metrics: %w; set --metrics or PADDOCK_METRICS to a free address, such as :9400", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	server := &http.Server{Handler: mux, ReadTimeout: time.Minute, WriteTimeout: time.Minute}
	go func() { _ = server.Serve(l) }()
	return l.Addr().String(), func() { server.Close() }, nil
}
