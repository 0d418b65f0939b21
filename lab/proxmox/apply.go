package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
)

// bridge is an applied vnet.
type bridge struct {
	vlanAware bool
	gateways  []string
	dnsmasq   *exec.Cmd
}

var bridges = map[string]*bridge{}

// applySDN applies everyone's changes.
func applySDN(r *request) (any, error) {
	return startTask(r, "reloadnetworkall", "", func(context.Context) error {
		for _, s := range []*section{zones, vnets, subnets} {
			s.running = maps.Clone(s.edited)
		}
		var problems []error
		for name, b := range bridges {
			if vnets.running[name] == nil {
				b.stopDHCP()
				removeSegments(name)
				problems = append(problems, ip("link delete dev "+name))
				delete(bridges, name)
			}
		}
		for name, vnet := range vnets.running {
			problems = append(problems, applyVnet(name, vnet))
		}
		rules := []string{"*nat"}
		for _, subnet := range findByField(subnets.running, "snat", 1) {
			rules = append(rules, fmt.Sprintf("-A POSTROUTING -s %s -o vmbr0 -j SNAT --to-source %s", subnet["cidr"], nodeAddress))
		}
		rules = append(rules, "COMMIT")
		problems = append(problems, runWithInput(rules, "iptables-restore"))
		return errors.Join(problems...)
	})
}

func applyVnet(name string, vnet object) error {
	if bridges[name] == nil {
		if err := ip("link add name " + name + " address " + newMAC() + " up type bridge"); err != nil {
			return err
		}
		bridges[name] = &bridge{}
		warn(sysctl("ipv6/conf/"+name+"/disable_ipv6", "0"))
	}
	b := bridges[name]
	b.vlanAware = vnet["vlanaware"] == 1
	var gateways []string
	for _, subnet := range findByField(subnets.running, "vnet", name) {
		if subnet["gateway"] != nil {
			gateways = append(gateways, fmt.Sprintf("%s/%s", subnet["gateway"], subnet["mask"]))
		}
	}
	if !slices.Equal(gateways, b.gateways) {
		var lines []string
		for _, gateway := range b.gateways {
			lines = append(lines, "address delete "+gateway+" dev "+name)
		}
		for _, gateway := range gateways {
			lines = append(lines, "address add "+gateway+" dev "+name)
		}
		b.gateways = gateways
		if err := ip(lines...); err != nil {
			return err
		}
	}
	serveDHCP(name)
	return nil
}

// serveDHCP keeps a vnet's dnsmasq in step with its subnets and the IPAM.
func serveDHCP(name string) {
	b := bridges[name]
	if b == nil {
		return
	}
	var args []string
	for _, subnet := range findByField(subnets.running, "vnet", name) {
		if !hasDHCP(subnet) || subnet["gateway"] == nil {
			continue
		}
		id := subnet["id"]
		mask := net.IP(net.CIDRMask(prefixOf(subnet).Bits(), 32))
		args = append(args, fmt.Sprintf("--dhcp-range=set:%s,%s,static,%s,infinite", id, subnet["network"], mask),
			fmt.Sprintf("--dhcp-option=tag:%s,option:router,%s", id, subnet["gateway"]))
		if server := subnet["dhcp-dns-server"]; server != nil {
			args = append(args, fmt.Sprintf("--dhcp-option=tag:%s,option:dns-server,%s", id, server))
		}
	}
	if args == nil {
		b.stopDHCP()
		return
	}
	for _, a := range addresses {
		if a.subnet["vnet"] == name && a.vmid != 0 {
			args = append(args, "--dhcp-host="+a.mac+","+a.ip)
		}
	}
	args = append(args, "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--user=root", "--log-facility=-", "--quiet-dhcp",
		"--interface="+name, "--except-interface=lo", "--bind-dynamic", "--no-hosts", "--cache-size=0",
		"--leasefile-ro", "--no-ping", "--dhcp-authoritative", "--dhcp-ignore=tag:!known")
	if b.dnsmasq != nil && slices.Equal(b.dnsmasq.Args[1:], args) {
		return
	}
	b.stopDHCP()
	b.dnsmasq = command("dnsmasq", args...)
	if log, err := os.OpenFile("dnsmasq.log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err == nil {
		defer log.Close()
		b.dnsmasq.Stderr = log
	}
	mustSucceed(b.dnsmasq.Start())
}

func (b *bridge) stopDHCP() {
	if b.dnsmasq != nil {
		_ = b.dnsmasq.Process.Kill()
		_ = b.dnsmasq.Wait()
		b.dnsmasq = nil
	}
}
