package proxy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"paddock/backend"
	"paddock/internal/gateway/allowlist"
)

// chooseProxy returns the function that gives the operator's proxy for a target, or nil.
func chooseProxy(o backend.GatewayOptions) (func(allowlist.Target) *url.URL, error) {
	for variable, value := range map[string]string{"HTTP_PROXY": o.HTTPProxy, "HTTPS_PROXY": o.HTTPSProxy} {
		if value == "" {
			continue
		} else if !strings.Contains(value, "://") {
			value = "http://" + value
		}
		// The value is not shown, since it may hold a password.
		if u, err := url.Parse(value); err != nil || u.Scheme != "http" || u.Hostname() == "" {
			return nil, fmt.Errorf("the gateway cannot use the proxy in %s; set it to http://[USER:PASSWORD@]HOST:PORT, or unset it", variable)
		}
	}
	choose := (&httpproxy.Config{HTTPProxy: o.HTTPProxy, HTTPSProxy: o.HTTPSProxy, NoProxy: o.NoProxy}).ProxyFunc()
	return func(t allowlist.Target) *url.URL {
		if t.UDP {
			return nil
		}
		to := &url.URL{Scheme: "https", Host: authority(t)}
		if t.Port == 80 {
			to.Scheme = "http"
		}
		proxy, _ := choose(to)
		return proxy
	}, nil
}

func authority(t allowlist.Target) string {
	return net.JoinHostPort(cmp.Or(t.Name, t.Address.String()), strconv.Itoa(int(t.Port)))
}

// credentials is the header line, if any, that a proxy needs.
func credentials(proxy *url.URL) string {
	if proxy.User == nil {
		return ""
	}
	password, _ := proxy.User.Password()
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)) + "\r\n"
}

func (d *dialer) throughProxy(ctx context.Context, proxy *url.URL, t allowlist.Target) (*upstream, error) {
	conn, err := d.connect(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), "80")))
	if err != nil {
		return nil, fmt.Errorf("reaching the proxy: %w", err)
	} else if t.Port == 80 {
		return &upstream{Conn: conn, forwarder: proxy}, nil // most proxies refuse a tunnel to this port
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if err = tunnel(conn, proxy, t); !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("asking the proxy for a tunnel: %w", err)
	}
	return &upstream{Conn: conn}, nil
}

func tunnel(conn net.Conn, proxy *url.URL, t allowlist.Target) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", authority(t), credentials(proxy)); err != nil {
		return err
	}
	// Byte by byte, since what follows the answer is the host's.
	var answer []byte
	for next := make([]byte, 1); !bytes.HasSuffix(answer, []byte("\n\r\n")) && !bytes.HasSuffix(answer, []byte("\n\n")); answer = append(answer, next...) {
		if _, err := io.ReadFull(conn, next); err != nil {
			return err
		} else if len(answer) > maxHead {
			return errors.New("its answer does not end")
		}
	}
	status, _, _ := strings.Cut(string(answer), "\n")
	if fields := strings.Fields(status); len(fields) < 2 || !strings.HasPrefix(fields[1], "2") {
		return fmt.Errorf("it answered %s", quoted(strings.TrimSpace(status)))
	}
	return nil
}
