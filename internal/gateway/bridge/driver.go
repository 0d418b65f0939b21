//go:build linux

package bridge

import (
	"errors"
	"fmt"

	"paddock/internal/gateway/control"
	"paddock/internal/gateway/proxy"
)

// A Driver attaches gateways to a Docker engine's bridges. It must run in the engine's own network namespace.
type Driver struct {
	isolator *isolator
}

var (
	_ control.Driver   = (*Driver)(nil)
	_ control.Isolator = (*Driver)(nil)
)

// NewDriver returns a driver that watches the machine's interfaces for as long as this process lasts.
func NewDriver() *Driver { return &Driver{newIsolator()} }

// Isolate implements control.Isolator.
func (d *Driver) Isolate(bridges []string) error {
	for _, name := range bridges {
		if err := d.isolator.isolateBridge(name); err != nil {
			const advice = "load its sch_ingress and cls_bpf modules, or use network_mode: none"
			return fmt.Errorf("the engine's kernel cannot filter the bridge (%w); %s", err, advice)
		}
	}
	return nil
}

// Attach implements control.Driver.
func (*Driver) Attach(gateway *proxy.Gateway, setup *control.Setup) (detach func() error, err error) {
	var links []*link
	detach = func() error {
		var errs []error
		for _, l := range links {
			errs = append(errs, l.unplug())
		}
		return errors.Join(errs...)
	}
	for _, settings := range setup.Links {
		l := newLink(settings, gateway.Egress(settings.Box))
		links = append(links, l)
		if err := l.plug(); err != nil {
			return detach, fmt.Errorf("joining the network of %s: %w", settings.Box, err)
		}
	}
	return detach, nil
}
