package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/util/lockedmap"
	"paddock/internal/util/once"
	"paddock/spec"
)

// A server is one instance, as this process uses it.
type server struct {
	Instance
	settings *settings
	api      *pve.Client
	nodePath string

	facts      once.Map[*facts]
	templates  once.Map[*template] // by tag
	programCDs once.Map[*programCD]

	// reservations has this process's sandboxes, from their admission to their removal.
	reservations lockedmap.Map[mark, *sandbox]
	// localRuns has the ids of this process's runs that hold a lease. They are alive even if an outage has let the lease expire.
	localRuns lockedmap.Map[string, bool]

	applies applyBatcher
	running runningCache

	// admissionMu is held while a sandbox looks for room and reserves it.
	admissionMu sync.Mutex
	// ruleRemovalMu is held while firewall rules are removed, since each removal changes the positions of the others.
	ruleRemovalMu sync.Mutex
	// lastFailure is nil until the server has failed.
	lastFailure atomic.Pointer[time.Time]
}

func newServer(s *settings, i Instance, api *pve.Client) *server {
	return &server{Instance: i, settings: s, api: api, nodePath: "/nodes/" + i.Node}
}

func (srv *server) String() string {
	return fmt.Sprintf("%s (node %s at %s)", srv.ID, srv.Node, srv.address())
}

// failureCooldown is how long other servers are preferred to one that has failed.
const failureCooldown = time.Minute

// recordFailure starts the server's cooldown and names it in the error, unless the error is the spec's.
func (srv *server) recordFailure(err error) error {
	if isSpecError(err) {
		return err
	}
	now := time.Now()
	srv.lastFailure.Store(&now)
	return fmt.Errorf("the Proxmox instance %s: %w", srv, err)
}

func (srv *server) failedRecently() bool {
	failed := srv.lastFailure.Load()
	return failed != nil && time.Since(*failed) < failureCooldown
}

// facts are what does not change about a server during a run.
type facts struct {
	// staticDHCP says that the server's DHCP honours addresses that are reserved by MAC, which takes AISI's patch.
	staticDHCP bool
	// addresses are the node's own and its API's, each with the length of its network.
	addresses []netip.Prefix
}

type nodeInterface struct{ CIDR, CIDR6 string }

// connect returns the server's facts, and gathers them on the first call.
func (srv *server) connect(ctx context.Context) (*facts, error) {
	return srv.facts.Get(ctx, "", func() (*facts, error) { return srv.gatherFacts(ctx) })
}

// gatherFacts retries no request, so that a wrong address is reported at once.
func (srv *server) gatherFacts(ctx context.Context) (*facts, error) {
	var about struct{ Version string }
	if err := srv.api.Once(ctx, http.MethodGet, "/version", nil, &about); err != nil {
		return nil, err
	}
	majorText, _, _ := strings.Cut(about.Version, ".")
	if major, _ := strconv.Atoi(majorText); major < 9 {
		return nil, fmt.Errorf("it runs Proxmox VE %.20q; upgrade it to 9 or later", about.Version)
	}
	var interfaces []nodeInterface
	if err := srv.api.Once(ctx, http.MethodGet, srv.nodePath+"/network", nil, &interfaces); err != nil {
		return nil, fmt.Errorf("%w; is %q the node's name (PROXMOX_NODE)?", err, srv.Node)
	}
	f := &facts{staticDHCP: strings.Contains(about.Version, "aisi")}
	for _, i := range interfaces {
		for _, text := range []string{i.CIDR, i.CIDR6} {
			if p, err := netip.ParsePrefix(text); err == nil {
				f.addresses = append(f.addresses, p)
			}
		}
	}
	// Behind a proxy the API's name may not resolve, and behind a tunnel it resolves to loopback.
	resolved, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", srv.Host)
	for _, address := range resolved {
		address = address.Unmap()
		known := slices.ContainsFunc(f.addresses, func(p netip.Prefix) bool { return p.Addr() == address })
		if address.IsGlobalUnicast() && !known {
			f.addresses = append(f.addresses, singleAddress(address))
		}
	}
	return f, nil
}

// singleAddress returns the prefix that has only this address.
func singleAddress(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

func isSpecError(err error) bool {
	_, ok := errors.AsType[*spec.Error](err)
	return ok
}

// ignoreNotFound makes a removal idempotent.
func ignoreNotFound(err error) error {
	if pve.IsNotFound(err) {
		return nil
	}
	return err
}

// ignoreAlreadyExists makes a creation idempotent. It is only for names that nobody else would use.
func ignoreAlreadyExists(err error) error {
	if pve.IsAlreadyExists(err) {
		return nil
	}
	return err
}
