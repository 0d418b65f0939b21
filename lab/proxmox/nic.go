package main

import (
	"cmp"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
)

type nic struct {
	model, mac string
	options    map[string]string
}

const nicModels = `virtio|e1000.*|i8255.*|ne2k_.*|pcnet|rtl8139|vmxnet3`

func parseNIC(value string) nic {
	p := properties(value)
	n := nic{model: cmp.Or(p[""], p["model"]), mac: p["macaddr"], options: map[string]string{}}
	for key, field := range p {
		if matches(nicModels, key) {
			n.model = key
			n.mac = field
		} else if key != "" && key != "model" && key != "macaddr" {
			n.options[key] = field
		}
	}
	return n
}

func (n nic) String() string   { return n.model + "=" + n.mac + formatProperties(n.options) }
func (n nic) bridge() string   { return n.options["bridge"] }
func (n nic) firewalled() bool { return n.options["firewall"] == "1" }

func newMAC() string {
	return fmt.Sprintf("BC:24:11:%02X:%02X:%02X", rand.IntN(256), rand.IntN(256), rand.IntN(256))
}

// nics yields the NICs in the order of their numbers, which is the guest's order too.
func (c config) nics() iter.Seq2[string, nic] {
	return func(yield func(string, nic) bool) {
		for i := range 32 {
			if key := fmt.Sprint("net", i); c[key] != "" && !yield(key, parseNIC(c[key])) {
				return
			}
		}
	}
}

// setNIC returns what the config is to hold for a NIC. One that the running machine has
// is moved or disconnected at once, and a new one appears at the next start.
func (v *vm) setNIC(c config, key, value string) (string, error) {
	old := parseNIC(c[key])
	n := parseNIC(value)
	if value != "" {
		n.mac = cmp.Or(n.mac, newMAC())
		value = n.String()
	}
	if m := v.machine; m != nil && m.hardware[key] != "" && value != c[key] {
		if err := n.check(); err != nil {
			return "", badParameter(key, "hotplug problem - %v", err)
		}
		unplug(v.id, key)
		running := parseNIC(m.hardware[key])
		running.options = n.options
		m.hardware[key] = running.String()
		if err := plug(v.id, key, running); err != nil {
			return "", err
		}
	}
	if old.bridge() != n.bridge() || old.mac != n.mac {
		dropAddresses(func(a address) bool { return a.vmid == v.id && strings.EqualFold(a.mac, old.mac) })
		v.assignAddress(n, c["name"])
	}
	return value, nil
}

// check says why the NIC cannot be plugged in.
func (n nic) check() error {
	name := n.bridge()
	if name == "" || name == "vmbr0" {
		return nil
	}
	b := bridges[name]
	switch {
	case b == nil:
		return serverError("bridge '%s' does not exist", name)
	case n.options["tag"] != "" && !b.vlanAware:
		return serverError("vm vlans are not allowed on vnet %s", name)
	}
	return nil
}
