package pve

import (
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
	// RetryFor is how long a request is retried while the server is unreachable, or something is locked.
	RetryFor time.Duration
	// Wrap, if it is set, wraps the transport, and so sees every request.
	Wrap func(http.RoundTripper) http.RoundTripper
}

// New returns a client. It does not connect yet.
func New(config Config) (*Client, error) {
	tlsConfig, err := config.tlsConfig()
	if err != nil {
		return nil, err
	}
	var transport http.RoundTripper = &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 30 * time.Second,
		DialContext:         (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
		MaxIdleConnsPerHost: 64,
		// The server drops a connection that is idle for five seconds.
		IdleConnTimeout: 4 * time.Second,
		// The server drops a large reply that it has to compress.
		DisableCompression: true,
	}
	if config.Wrap != nil {
		transport = config.Wrap(transport)
	}
	// A redirect would take the extra headers to another host.
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{config: config, http: &http.Client{Transport: transport, CheckRedirect: noRedirects}}, nil
}

func (c *Config) tlsConfig() (*tls.Config, error) {
	switch {
	case c.Fingerprint != "":
		return trustFingerprint(c.Fingerprint)
	case c.CAFile != "":
		roots, err := readCAs(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("the CA file: %w; use a copy of the server's /etc/pve/pve-root-ca.pem", err)
		}
		return &tls.Config{RootCAs: roots}, nil
	}
	return &tls.Config{InsecureSkipVerify: c.Insecure}, nil
}

// trustFingerprint accepts only the certificate with this SHA-256 sum, whoever signed it.
func trustFingerprint(fingerprint string) (*tls.Config, error) {
	want, err := hex.DecodeString(strings.ReplaceAll(fingerprint, ":", ""))
	if err != nil || len(want) != sha256.Size {
		return nil, errors.New(`the fingerprint is not a SHA-256 sum; copy it from "pvenode cert info"`)
	}
	verify := func(state tls.ConnectionState) error {
		if sha256.Sum256(state.PeerCertificates[0].Raw) == [sha256.Size]byte(want) {
			return nil
		}
		return &tls.CertificateVerificationError{
			UnverifiedCertificates: state.PeerCertificates,
			Err:                    errors.New("it is not the pinned one"),
		}
	}
	return &tls.Config{InsecureSkipVerify: true, VerifyConnection: verify}, nil
}

func readCAs(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return roots, nil
}
