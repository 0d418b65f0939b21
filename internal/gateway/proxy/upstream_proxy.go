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
		}
		if !strings.Contains(value, "://") {
			value = "http://" + value
		}
		// The value is not shown, since it may hold a password.
		if u, err := url.Parse(value); err != nil || u.Scheme != "http" || u.Hostname() == "" {
			const advice = "set it to http://[USER:PASSWORD@]HOST:PORT, or unset it"
			return nil, fmt.Errorf("the gateway cannot use the proxy in %s; %s", variable, advice)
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
	}
	if t.Port == 80 {
		return &upstream{Conn: conn, forwarder: proxy}, nil // most proxies refuse a tunnel to this port
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	err = requestTunnel(conn, proxy, t)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("asking the proxy for a tunnel: %w", err)
	}
	return &upstream{Conn: conn}, nil
}

func requestTunnel(conn net.Conn, proxy *url.URL, t allowlist.Target) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", authority(t), credentials(proxy)); err != nil {
		return err
	}
	head, err := readHead(conn)
	if err != nil {
		return err
	}
	status, _, _ := strings.Cut(head, "\n")
	if fields := strings.Fields(status); len(fields) < 2 || !strings.HasPrefix(fields[1], "2") {
		return fmt.Errorf("it answered %s", quoted(strings.TrimSpace(status)))
	}
	return nil
}

// readHead reads the head of a proxy's answer. It reads one byte at a time, since what follows the head is the host's.
func readHead(r io.Reader) (string, error) {
	var head []byte
	next := make([]byte, 1)
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		if _, err := io.ReadFull(r, next); err != nil {
			return "", err
		}
		if len(head) > maxHead {
			return "", errors.New("its answer does not end")
		}
		head = append(head, next...)
	}
	return string(head), nil
}
