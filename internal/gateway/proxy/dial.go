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
	dialTimeout = 30 * time.Second
	// nextAddressTimeout is how long one address gets when there are others to try.
	nextAddressTimeout = 5 * time.Second
	// proxiedLookupTimeout is short because, behind a proxy, outside names may never resolve.
	proxiedLookupTimeout = 2 * time.Second
	resolutionTTL        = 15 * time.Second
)

// A dialer connects to targets, but only at addresses that are public or on the operator's list of private ones.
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
	expires   time.Time
}

// An upstream is a connection to a host, or to a proxy on its behalf.
type upstream struct {
	net.Conn
	address netip.Addr // not known through a proxy
	public  bool       // the address may be dialled without the operator's list
	// forwarder is set when this is a proxy that expects HTTP requests, not a tunnel.
	forwarder *url.URL
}

// An addressError says that the rules led to an address that must not be dialled.
type addressError struct {
	error
	address netip.Addr
}

func newDialer(config Config) (*dialer, error) {
	private, err := allowlist.ParsePrivate(config.Private)
	if err != nil {
		return nil, err
	}
	proxy, err := chooseProxy(config.GatewayOptions)
	if err != nil {
		return nil, err
	}
	return &dialer{
		private:   private,
		sandboxes: config.Sandboxes,
		proxy:     proxy,
		lookUp:    net.DefaultResolver.LookupNetIP,
		connect:   new(net.Dialer).DialContext,
		resolved:  map[string]resolution{},
	}, nil
}

func (d *dialer) dial(ctx context.Context, t allowlist.Target) (*upstream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	proxy := d.proxy(t)
	addresses, err := d.resolve(ctx, t, proxy != nil)
	if err != nil {
		return nil, err
	}
	usable, refusal := d.checkAddresses(t.Name, addresses)
	// A proxy would choose among the addresses itself, so with one they must all be usable.
	if refusal != nil && (usable == nil || proxy != nil) {
		return nil, refusal
	}
	if proxy != nil {
		return d.throughProxy(ctx, proxy, t)
	}
	return d.dialInTurn(ctx, t, usable)
}

// checkAddresses returns the addresses that may be dialled, and what is wrong with the first of the others.
func (d *dialer) checkAddresses(name string, addresses []netip.Addr) (usable []netip.Addr, refusal error) {
	for _, address := range addresses {
		if err := d.private.Check(name, address, d.isLocal); err == nil {
			usable = append(usable, address)
		} else if refusal == nil {
			refusal = &addressError{err, address}
		}
	}
	return usable, refusal
}

// dialInTurn returns the first connection that works, or else the first error.
func (d *dialer) dialInTurn(ctx context.Context, t allowlist.Target, addresses []netip.Addr) (*upstream, error) {
	var firstErr error
	for i, address := range addresses {
		limit := nextAddressTimeout
		if i == len(addresses)-1 {
			limit = dialTimeout
		}
		attempt, cancel := context.WithTimeout(ctx, limit)
		conn, err := d.connect(attempt, network(t), netip.AddrPortFrom(address, t.Port).String())
		cancel()
		if err == nil {
			public := allowlist.Private{}.Check("", address, d.isLocal) == nil
			return &upstream{Conn: conn, address: address, public: public}, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return nil, cmp.Or(firstErr, errors.New("the name has no address"))
}

// resolve returns the target's addresses, IPv4 first. For a proxy there may be none.
func (d *dialer) resolve(ctx context.Context, t allowlist.Target, proxied bool) ([]netip.Addr, error) {
	if t.Name == "" {
		return []netip.Addr{t.Address}, nil
	}
	d.mu.Lock()
	known := d.resolved[t.Name]
	d.mu.Unlock()
	if time.Now().Before(known.expires) && (proxied || known.addresses != nil) {
		return known.addresses, nil
	}
	name := t.Name
	if strings.Contains(name, ".") {
		name += "." // without the dot, the machine's search path would make other names of it
	}
	if proxied {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, proxiedLookupTimeout)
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
	d.resolved[t.Name] = resolution{addresses, time.Now().Add(resolutionTTL)}
	return addresses, nil
}
