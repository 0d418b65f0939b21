// Package engine finds a Docker engine as the Docker command does, and connects to it.
package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/connhelper"
	"github.com/docker/go-connections/tlsconfig"
	"github.com/moby/moby/client"
)

// An Endpoint says how to reach an engine. It holds paths and no secrets, so it can be stored.
type Endpoint struct {
	Host string `json:"host"`
	// TLS says to use it, with whichever of ca.pem, cert.pem and key.pem are in Certificates.
	TLS          bool   `json:"tls,omitempty"`
	SkipVerify   bool   `json:"skip_verify,omitempty"`
	Certificates string `json:"certificates,omitempty"`
}

// Find goes by DOCKER_HOST, then DOCKER_CONTEXT, then the current context, then the default socket.
func Find() (Endpoint, error) {
	dir := os.Getenv("DOCKER_CONFIG")
	if dir == "" {
		dir = config.Dir()
	}
	host, context := os.Getenv("DOCKER_HOST"), os.Getenv("DOCKER_CONTEXT")
	if host == "" && context == "" {
		file, err := config.Load(dir)
		if err != nil {
			return Endpoint{}, err
		}
		context = file.CurrentContext
	}
	if host == "" && context != "" && context != "default" {
		return fromContext(dir, context)
	}
	e := Endpoint{Host: cmp.Or(host, client.DefaultDockerHost)}
	if !strings.Contains(e.Host, "://") {
		e.Host = "tcp://" + e.Host
	}
	if verify := os.Getenv("DOCKER_TLS_VERIFY") != ""; verify || os.Getenv("DOCKER_TLS") != "" {
		e.TLS, e.SkipVerify, e.Certificates = true, !verify, cmp.Or(os.Getenv("DOCKER_CERT_PATH"), dir)
	}
	return e, nil
}

func fromContext(dir, name string) (Endpoint, error) {
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	var meta struct {
		Endpoints map[string]struct {
			Host          string
			SkipTLSVerify bool
		}
	}
	data, err := os.ReadFile(filepath.Join(dir, "contexts", "meta", id, "meta.json"))
	if err != nil || json.Unmarshal(data, &meta) != nil {
		return Endpoint{}, fmt.Errorf("there is no Docker context %q; \"docker context ls\" lists them", name)
	}
	docker := meta.Endpoints["docker"]
	e := Endpoint{Host: docker.Host, SkipVerify: docker.SkipTLSVerify, Certificates: filepath.Join(dir, "contexts", "tls", id, "docker")}
	_, err = os.Stat(e.Certificates)
	e.TLS = err == nil || e.SkipVerify
	return e, nil
}

// Local reports whether the engine sees this machine's files.
func (e Endpoint) Local() bool { return strings.HasPrefix(e.Host, "unix://") }

// Client connects lazily.
func (e Endpoint) Client() (*client.Client, error) {
	// Far above the library's few, since many sandboxes start at once.
	// With no dialer, net/http would add TLS settings, and the library then use them.
	transport := &http.Transport{MaxIdleConnsPerHost: 64, DialContext: new(net.Dialer).DialContext}
	options := []client.Opt{client.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: client.CheckRedirect}), client.WithAPIVersionFromEnv()}
	helper, err := connhelper.GetConnectionHelper(e.Host)
	if err != nil {
		return nil, err
	} else if helper != nil {
		return client.New(append(options, client.WithHost(helper.Host), client.WithDialContext(helper.Dialer))...)
	}
	if e.TLS && !e.Local() {
		file := func(name string) string {
			if _, err := os.Stat(filepath.Join(e.Certificates, name)); err != nil {
				return ""
			}
			return filepath.Join(e.Certificates, name)
		}
		if transport.TLSClientConfig, err = tlsconfig.Client(tlsconfig.Options{
			CAFile: file("ca.pem"), CertFile: file("cert.pem"), KeyFile: file("key.pem"), InsecureSkipVerify: e.SkipVerify, ExclusiveRootPools: true,
		}); err != nil {
			return nil, err
		}
	}
	return client.New(append(options, client.WithHost(e.Host))...)
}
