package proxy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"paddock/internal/gateway/allowlist"
)

const (
	dialTime = 30 * time.Second
	// nextAddressTime is how long one address gets when there are others to try.
	nextAddressTime = 5 * time.Second
	// proxiedLookupTime is short because, behind a proxy, outside names may never resolve.
	proxiedLookupTime = 2 * time.Second
	rememberTime      = 15 * time.Second
)

// A dialer connects to names, and only at addresses that the operator admits.
type dialer struct {
	private   allowlist.Private
	sandboxes []netip.Prefix
	proxy     func(allowlist.Target) *url.URL
	lookUp    func(ctx context.Context, network, name string) ([]netip.Addr, error)
	connect   func(ctx context.Context, network, address string) (net.Conn, error)

	mu       sync.Mutex
	resolved map[string]resolution
}

type resolution struct {
	addresses []netip.Addr
	until     time.Time
}

// An upstream is a connection to a host, or to a proxy on its behalf.
type upstream struct {
	net.Conn
	address netip.Addr // not known through a proxy
	public  bool       // it needed no leave from the operator
	// forwarder is set when this is a proxy that expects HTTP requests, not a tunnel.
	forwarder *url.URL
}

// An addressError says that the rules led to an address that is not admitted.
type addressError struct {
	error
	address netip.Addr
}

func newDialer(config Config) (d *dialer, err error) {
	d = &dialer{sandboxes: config.Sandboxes, lookUp: net.DefaultResolver.LookupNetIP, connect: new(net.Dialer).DialContext, resolved: map[string]resolution{}}
	if d.private, err = allowlist.ParsePrivate(config.Private); err != nil {
		return nil, err
	}
	d.proxy, err = chooseProxy(config.GatewayOptions)
	return d, err
}

func (d *dialer) dial(ctx context.Context, t allowlist.Target) (*upstream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	proxy := d.proxy(t)
	addresses, err := d.resolve(ctx, t, proxy != nil)
	if err != nil {
		return nil, err
	}
	var admitted []netip.Addr
	var refusal error
	for _, address := range addresses {
		if err := d.private.Check(t.Name, address, d.ours); err == nil {
			admitted = append(admitted, address)
		} else if refusal == nil {
			refusal = &addressError{err, address}
		}
	}
	// A proxy would choose among them itself.
	if refusal != nil && (admitted == nil || proxy != nil) {
		return nil, refusal
	} else if proxy != nil {
		return d.throughProxy(ctx, proxy, t)
	}
	for i, address := range admitted {
		limit := nextAddressTime
		if i == len(admitted)-1 {
			limit = dialTime
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		conn, failure := d.connect(ctx, network(t), netip.AddrPortFrom(address, t.Port).String())
		if cancel(); failure == nil {
			return &upstream{Conn: conn, address: address, public: allowlist.Private{}.Check("", address, d.ours) == nil}, nil
		}
		err = cmp.Or(err, failure)
	}
	return nil, cmp.Or(err, errors.New("the name has no address"))
}

// resolve returns the target's addresses, IPv4 first. For a proxy there may be none.
func (d *dialer) resolve(ctx context.Context, t allowlist.Target, proxied bool) ([]netip.Addr, error) {
	if t.Name == "" {
		return []netip.Addr{t.Address}, nil
	}
	d.mu.Lock()
	known := d.resolved[t.Name]
	d.mu.Unlock()
	if time.Now().Before(known.until) && (proxied || known.addresses != nil) {
		return known.addresses, nil
	}
	name := t.Name
	if strings.Contains(name, ".") {
		name += "." // or the machine's search path would make other names of it
	}
	if proxied {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, proxiedLookupTime)
		defer cancel()
	}
	addresses, err := d.lookUp(ctx, "ip", name)
	if err != nil && !proxied {
		return nil, err
	}
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	slices.SortStableFunc(addresses, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.resolved) >= maxNames {
		clear(d.resolved)
	}
	d.resolved[t.Name] = resolution{addresses, time.Now().Add(rememberTime)}
	return addresses, nil
}
