package kubernetes

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"

	gorilla "github.com/gorilla/websocket"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/rest"

	"paddock/internal/util/termsafe"
)

// maxFrame keeps a message in one frame, since a node does not reassemble frames.
const maxFrame = 32 << 10

var frameBuffers sync.Pool

// An upgrader opens one WebSocket. client-go's own holds 66 KiB of buffers for each, even when it is idle.
type upgrader struct {
	gorilla.Dialer
	dial func(ctx context.Context, network, address string) (net.Conn, error)
	conn *gorilla.Conn
}

// upgrade sends a request with the current credentials, and returns its WebSocket.
func (c *cluster) upgrade(request *http.Request) (*gorilla.Conn, error) {
	u := &upgrader{dial: c.config.Dial, Dialer: gorilla.Dialer{
		Proxy:           c.config.Proxy,
		Subprotocols:    []string{remotecommand.StreamProtocolV4Name},
		WriteBufferSize: maxFrame + 1024,
		WriteBufferPool: &frameBuffers,
	}}
	if u.dial == nil {
		u.dial = new(net.Dialer).DialContext
	}
	if u.Proxy == nil {
		u.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	var err error
	if u.TLSClientConfig, err = rest.TLSConfigFor(c.config); err != nil {
		return nil, err
	}
	authorised, err := rest.HTTPWrappersForConfig(c.config, u)
	if err != nil {
		return nil, err
	}
	response, err := authorised.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if u.conn == nil {
		return nil, upgradeError(response)
	}
	return u.conn, nil
}

// upgradeError describes a response that is not a WebSocket.
func upgradeError(response *http.Response) error {
	body, _ := io.ReadAll(response.Body)
	message := termsafe.Line(string(body))
	err := fmt.Errorf("%s: %s", response.Status, message)
	if response.StatusCode == http.StatusForbidden && strings.Contains(message, rbacPhrase) {
		return &rbacError{err}
	}
	return err
}

// RoundTrip returns a refusal as a response, from which a credential program learns that its token has expired.
func (u *upgrader) RoundTrip(request *http.Request) (response *http.Response, err error) {
	// Once it has connected, the library heeds only a deadline. So a cancellation closes the connection.
	stop := func() bool { return false }
	defer func() { stop() }()
	u.NetDialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := u.dial(ctx, network, address)
		if err == nil {
			stop = context.AfterFunc(request.Context(), func() { conn.Close() })
		}
		return conn, err
	}
	u.conn, response, err = u.DialContext(request.Context(), strings.Replace(request.URL.String(), "http", "ws", 1), request.Header)
	if response != nil {
		return response, nil
	}
	return nil, err
}
