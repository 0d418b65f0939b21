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
	"time"

	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/util/once"
)

// A server is one instance, as this process uses it.
type server struct {
	Instance
	settings *settings
	api      *pve.Client
	node     string // its path in the API

	facts     once.Map[*facts]
	templates once.Map[*template]
	programs  once.Map[*disc]
	applier   applier
	ruling    sync.Mutex // held while the node's rules are removed, which moves the others
	admitting sync.Mutex
	watching  watchList

	mu        sync.Mutex
	reserved  map[string]*sandbox // by tag, from admission to removal
	leases    map[string]*lease   // by run
	restUntil time.Time           // it failed, so others are tried first
}

func newServer(s *settings, i Instance, api *pve.Client) *server {
	return &server{Instance: i, settings: s, api: api, node: "/nodes/" + i.Node, reserved: map[string]*sandbox{}, leases: map[string]*lease{}}
}

func (v *server) String() string {
	return fmt.Sprintf("%s (node %s at %s)", v.ID, v.Node, net.JoinHostPort(v.Host, strconv.Itoa(v.Port)))
}

// facts are what does not change about a server during a run.
type facts struct {
	// reserves says that its DHCP honours addresses that are reserved by MAC.
	reserves bool
	// addresses are the node's own and its API's, each with the length of its network.
	addresses []netip.Prefix
}

type nodeInterface struct{ CIDR, CIDR6 string }

func (v *server) connect(ctx context.Context) (*facts, error) {
	return v.facts.Get(ctx, "", func() (*facts, error) {
		// Once, so that a wrong address is reported at once.
		var about struct{ Version string }
		if err := v.api.Once(ctx, http.MethodGet, "/version", nil, &about); err != nil {
			return nil, err
		} else if major, _ := strconv.Atoi(strings.Split(about.Version, ".")[0]); major < 9 {
			return nil, fmt.Errorf("it runs Proxmox VE %.20q; upgrade it to 9 or later", about.Version)
		}
		var interfaces []nodeInterface
		if err := v.api.Once(ctx, http.MethodGet, v.node+"/network", nil, &interfaces); err != nil {
			return nil, fmt.Errorf("%w; is %q the node's name (PROXMOX_NODE)?", err, v.Node)
		}
		f := &facts{reserves: strings.Contains(about.Version, "aisi")}
		for _, i := range interfaces {
			for _, text := range []string{i.CIDR, i.CIDR6} {
				if p, err := netip.ParsePrefix(text); err == nil {
					f.addresses = append(f.addresses, p)
				}
			}
		}
		// Behind a proxy the name may not resolve, and behind a tunnel it is loopback.
		named, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", v.Host)
		for _, a := range named {
			if a = a.Unmap(); a.IsGlobalUnicast() && !slices.ContainsFunc(f.addresses, func(p netip.Prefix) bool { return p.Addr() == a }) {
				f.addresses = append(f.addresses, netip.PrefixFrom(a, a.BitLen()))
			}
		}
		return f, nil
	})
}

// checkFirewall refuses a server that would not enforce rules. Both switches are the operator's.
func (v *server) checkFirewall(ctx context.Context) error {
	type options struct{ Enable *pve.Number }
	cluster, err := pve.Get[options](ctx, v.api, "/cluster/firewall/options", nil)
	if err != nil {
		return err
	} else if cluster.Enable == nil || *cluster.Enable == 0 {
		return errors.New(`the datacenter firewall is off, so VMs could reach the host; make sure that its rules admit your own access, then run "pvesh set /cluster/firewall/options --enable 1"`)
	}
	node, err := pve.Get[options](ctx, v.api, v.node+"/firewall/options", nil)
	if err == nil && node.Enable != nil && *node.Enable == 0 {
		return fmt.Errorf(`the node's firewall is off, so VMs could reach the host; run "pvesh set %s/firewall/options --enable 1"`, v.node)
	}
	return err
}

// A listed is a VM as the node lists it.
type listed struct {
	ID                       pve.Number `json:"vmid"`
	Name, Tags, Status, Lock string
	Template, MaxMem, CPUs   pve.Number
}

func (l listed) tagged(tag string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(l.Tags, func(r rune) bool { return strings.ContainsRune(";, ", r) }),
		func(t string) bool { return strings.EqualFold(t, tag) })
}

func (v *server) list(ctx context.Context) ([]listed, error) {
	return pve.Get[[]listed](ctx, v.api, v.node+"/qemu", nil)
}

func (v *server) vm(id int) string { return v.node + "/qemu/" + strconv.Itoa(id) }

// A config is a VM's settings.
type config map[string]any

func (c config) text(key string) string {
	text, _ := c[key].(string)
	return text
}

func (v *server) config(ctx context.Context, id int) (config, error) {
	return pve.Get[config](ctx, v.api, v.vm(id)+"/config", nil)
}

// ignoreMissing makes removal safe to repeat.
func ignoreMissing(err error) error {
	if pve.Missing(err) {
		return nil
	}
	return err
}

// ignoreExisting makes creation safe to repeat, where the name is ours alone.
func ignoreExisting(err error) error {
	if pve.Exists(err) {
		return nil
	}
	return err
}
