// Package container holds Docker's rules for combining a box's spec with its
// image, for the backends whose boxes are containers.
package container

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"paddock/spec"
)

const (
	// GuestDir is where a box finds the guest, mounted read-only.
	GuestDir = "/.paddock"
	// GuestPath is the path of the guest program in a box.
	GuestPath = GuestDir + "/paddock-guest"
	// LogSize is how much of the main command's output is kept.
	LogSize = 256 << 10

	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// MainCommand returns what the box runs, or nothing if it is idle. Replacing
// the entrypoint also drops the image's command.
func MainCommand(b *spec.Box, entrypoint, command []string) []string {
	if b.Idle {
		return nil
	}
	if b.Entrypoint != nil {
		entrypoint = b.Entrypoint
		command = nil
	}
	if b.Command != nil {
		command = b.Command
	}
	if len(entrypoint) == 1 && entrypoint[0] == "" {
		entrypoint = nil
	}
	return slices.Concat(entrypoint, command)
}

// Environment returns the variables of a box's processes. The box's own override the image's, which override the defaults.
func Environment(b *spec.Box, image []string, hostname string) []string {
	env := map[string]string{"PATH": defaultPath, "HOSTNAME": hostname}
	for _, v := range image {
		if name, value, ok := strings.Cut(v, "="); ok {
			env[name] = value
		}
	}
	maps.Copy(env, b.Env)
	return Variables(env)
}

// Variables formats each variable as NAME=value, in the order of their names.
func Variables(env map[string]string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

// GoPlatform spells the architecture in a platform as Go and images do, and not as a kernel does.
func GoPlatform(platform string) string {
	return strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(platform)
}

// NameFiles returns /etc/hostname, /etc/hosts and /etc/resolv.conf. They hold nothing
// of the host's. The box's own name gets a loopback address unless peers has that name.
func NameFiles(b *spec.Box, hostname string, peers []spec.Host) []spec.File {
	var hosts, resolver strings.Builder
	hosts.WriteString("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")
	if !slices.ContainsFunc(peers, func(h spec.Host) bool { return h.Name == hostname }) {
		peers = append(peers, spec.Host{Name: hostname, Address: "127.0.1.1"})
	}
	for _, h := range slices.Concat(b.Hosts, peers) {
		fmt.Fprintf(&hosts, "%s\t%s\n", h.Address, h.Name)
	}
	for _, server := range b.DNS.Servers {
		fmt.Fprintf(&resolver, "nameserver %s\n", server)
	}
	if len(b.DNS.Search) > 0 {
		fmt.Fprintf(&resolver, "search %s\n", strings.Join(b.DNS.Search, " "))
	}
	if len(b.DNS.Options) > 0 {
		fmt.Fprintf(&resolver, "options %s\n", strings.Join(b.DNS.Options, " "))
	}
	return []spec.File{
		{Path: "/etc/hostname", Mode: 0o644, Content: []byte(hostname + "\n")},
		{Path: "/etc/hosts", Mode: 0o644, Content: []byte(hosts.String())},
		{Path: "/etc/resolv.conf", Mode: 0o644, Content: []byte(resolver.String())},
	}
}

// Reservation is the memory to set aside for a sandbox, given what a box needs when idle.
func Reservation(s *spec.Spec, idle int64) (total int64) {
	for _, b := range s.Boxes {
		total += max(cmp.Or(b.Limits.Reservation, b.Limits.Memory), idle)
	}
	return total
}
