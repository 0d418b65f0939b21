package pve

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"
)

// Config says how to reach a server.
type Config struct {
	Address string // host:port
	// Token is "USER@REALM!ID=SECRET". Without one, User (as "name@realm") logs in with Password.
	Token, User, Password string
	// The certificate must have Fingerprint, if that is set, or else be signed by
	// a CA in CAFile or, failing that, by one of the machine's.
	Fingerprint, CAFile string
	Insecure            bool
	Headers             map[string]string
	// Patience is how long a request is repeated while the server is away, or something is locked.
	Patience time.Duration
	// Wrap, if it is set, sees every request.
	Wrap func(http.RoundTripper) http.RoundTripper
}

// New returns a client. It does not connect yet.
func New(config Config) (*Client, error) {
	trust, err := config.trust()
	if err != nil {
		return nil, err
	}
	var transport http.RoundTripper = &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, TLSHandshakeTimeout: 30 * time.Second,
		DialContext: (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
		// The server drops a connection that is idle for five seconds, and a large reply that it has to compress.
		IdleConnTimeout: 4 * time.Second, DisableCompression: true, MaxIdleConnsPerHost: 64,
	}
	if config.Wrap != nil {
		transport = config.Wrap(transport)
	}
	// A redirect would take the extra headers to another host.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{config: config, http: &http.Client{Transport: transport, CheckRedirect: stay}}, nil
}

func (c *Config) trust() (*tls.Config, error) {
	switch {
	case c.Fingerprint != "":
		want, err := hex.DecodeString(strings.ReplaceAll(c.Fingerprint, ":", ""))
		if err != nil || len(want) != sha256.Size {
			return nil, errors.New(`the fingerprint is not a SHA-256 sum; copy it from "pvenode cert info"`)
		}
		return &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
			if sha256.Sum256(state.PeerCertificates[0].Raw) != [sha256.Size]byte(want) {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: errors.New("it is not the pinned one")}
			}
			return nil
		}}, nil
	case c.CAFile != "":
		text, err := os.ReadFile(c.CAFile)
		roots := x509.NewCertPool()
		if err == nil && !roots.AppendCertsFromPEM(text) {
			err = fmt.Errorf("%s holds no PEM certificate", c.CAFile)
		}
		if err != nil {
			return nil, fmt.Errorf("the CA file: %w; use a copy of the server's /etc/pve/pve-root-ca.pem", err)
		}
		return &tls.Config{RootCAs: roots}, nil
	}
	return &tls.Config{InsecureSkipVerify: c.Insecure}, nil
}

// A ticket lasts two hours.
const ticketTime = 90 * time.Minute

type ticket struct {
	Ticket  string
	CSRF    string `json:"CSRFPreventionToken"`
	NeedTFA Number
	issued  time.Time
}

type login struct {
	sync.Mutex
	current *ticket
}

// ticket returns a valid ticket other than stale.
func (c *Client) ticket(ctx context.Context, stale *ticket) (*ticket, error) {
	c.login.Lock()
	defer c.login.Unlock()
	if t := c.login.current; t != nil && t != stale && time.Since(t.issued) < ticketTime {
		return t, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	t := &ticket{issued: time.Now().Round(0)}
	request, err := c.withBody(ctx, http.MethodPost, "/access/ticket", Params{"username": c.config.User, "password": c.config.Password})
	if err == nil {
		err = c.send(request, t)
	}
	switch {
	case Status(err) == http.StatusUnauthorized:
		return nil, fmt.Errorf("%s refused the password of %s; check it, the user and the realm", c.config.Address, c.config.User)
	case err != nil:
		return nil, err
	case t.NeedTFA != 0:
		return nil, fmt.Errorf("%s asks %s for a second factor; use an API token", c.config.Address, c.config.User)
	}
	c.login.current = t
	return t, nil
}

func (c *Client) authorised(ctx context.Context, out any, build func() (*http.Request, error)) (err error) {
	var t *ticket
	for range 2 {
		if c.config.Token == "" {
			if t, err = c.ticket(ctx, t); err != nil {
				return err
			}
		}
		var request *http.Request
		if request, err = build(); err != nil {
			return err
		} else if t == nil {
			request.Header.Set("Authorization", "PVEAPIToken="+c.config.Token)
		} else {
			request.Header.Set("Cookie", "PVEAuthCookie="+t.Ticket)
			request.Header.Set("CSRFPreventionToken", t.CSRF)
		}
		if err = c.send(request, out); Status(err) != http.StatusUnauthorized {
			break
		} else if t == nil {
			id, _, _ := strings.Cut(c.config.Token, "=")
			return fmt.Errorf("%s refused the API token %s; check its secret, and that it has not expired", c.config.Address, id)
		}
	}
	return err
}
