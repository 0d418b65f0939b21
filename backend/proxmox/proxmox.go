// Package proxmox runs each box as a virtual machine on a Proxmox VE server,
// through its REST API alone. See docs/proxmox.md.
package proxmox

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"paddock/backend"
	"paddock/internal/util/once"
	"paddock/spec"
)

// Options are the operator's settings. Each that is empty is read from the
// variable that docs/proxmox.md gives for it.
type Options struct {
	Instances []Instance
	// GatewayTemplate is the tag of a Linux template for gateways, in place of the built-in debian13.
	GatewayTemplate string
	// Mirror is a URL that has each built-in image and its checksums, in a folder of the image's name.
	Mirror string
	// Subnets is the range, at least a /22, that subnets are chosen from.
	Subnets string
	// Proxy is an HTTP proxy for gateways to use.
	Proxy string
	// Overcommit is how many virtual CPUs may share a real one.
	Overcommit int
	// Lease is how long a run's VMs and networks outlast its last sign of life.
	Lease time.Duration
	// BootTime is how long a guest agent may take to answer.
	BootTime time.Duration

	wrap func(http.RoundTripper) http.RoundTripper
}

// An Instance is one node of a server. Its fields are those of an entry in $PROXMOX_CONFIG_FILE.
type Instance struct {
	ID string `json:"instance_id"`
	// Pool is shared by instances that can stand in for each other.
	Pool string `json:"pool_id"`
	Host string `json:"host"`
	Port int    `json:"port"`
	Node string `json:"node"`

	// Token is "USER@REALM!ID=SECRET", and takes the place of the login.
	Token    Secret `json:"token"`
	User     string `json:"user"`
	Realm    string `json:"user_realm"`
	Password Secret `json:"password"`
	// Headers go on every request.
	Headers []Header `json:"extra_headers"`

	// VerifyTLS is true if it is nil. Fingerprint pins the certificate by its SHA-256 sum.
	VerifyTLS   *bool  `json:"verify_tls"`
	CAFile      string `json:"ca_file"`
	Fingerprint string `json:"fingerprint"`

	// ImageStorage holds disks, and FileStorage CDs and imports.
	ImageStorage string `json:"image_storage"`
	FileStorage  string `json:"file_storage"`
}

// A Header is an HTTP header for a proxy in front of a server.
type Header struct {
	Name  string `json:"name"`
	Value Secret `json:"value"`
}

// A Secret is text that is not printed.
type Secret string

func (Secret) String() string { return "***" }

// GoString implements fmt.GoStringer.
func (Secret) GoString() string { return `"***"` }

// MarshalText implements encoding.TextMarshaler.
func (Secret) MarshalText() ([]byte, error) { return []byte("***"), nil }

type proxmox struct {
	settings func() (*settings, error)
	archives once.Map[*archive]
	queues   sync.Map // a turn for each kind of sandbox that waits
}

// New returns the backend. It reads its settings, and connects, when it is first used.
func New(options Options) backend.Backend {
	return &proxmox{settings: sync.OnceValues(func() (*settings, error) { return readSettings(options) })}
}

func (*proxmox) Name() string { return "proxmox" }

// outage is long enough for a server's API to be upgraded.
const outage = 5 * time.Minute

// Claims takes the specs that no backend of containers could run.
func (*proxmox) Claims(s *spec.Spec) bool {
	refused, _ := s.OffMachines()
	return len(refused) > 0
}

// Available asks no server, since a spec names its own pool.
func (p *proxmox) Available(context.Context) error {
	_, err := p.settings()
	return err
}

func (s *settings) pool(name string) []*server {
	return slices.DeleteFunc(slices.Clone(s.servers), func(v *server) bool { return v.Pool != name })
}
