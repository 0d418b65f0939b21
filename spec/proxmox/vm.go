package proxmox

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

var dnsName = regexp.MustCompile(`^(?i:[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)(\.(?i:[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?))*$`)

func (t *translator) vms(top yamlfile.Object) {
	list := top.Get("vms_config")
	if !top.Has("vms_config") {
		list.Data = []any{map[string]any{"vm_source_config": map[string]any{"built_in": "ubuntu24.04"}}}
	}
	var vms []yamlfile.Object
	for _, item := range list.Items() {
		vms = append(vms, item.Object())
	}
	first := slices.IndexFunc(vms, func(vm yamlfile.Object) bool { return vm.Get("is_sandbox").Switch(true) })
	if first < 0 {
		list.Refuse("no VM is a sandbox, so nothing could take a command; list at least one without \"is_sandbox: false\"")
	} else {
		t.Boxes = make([]spec.Box, 1)
	}
	var awaited []spec.Dependency
	for i, vm := range vms {
		place := len(t.Boxes)
		if i == first {
			place = 0
		} else {
			t.Boxes = append(t.Boxes, spec.Box{})
		}
		b := &t.Boxes[place]
		b.Name, b.DependsOn = t.name(vm.Get("name"), place), slices.Clip(awaited)
		t.vm(b, vm)
		if vm.Get("await_before_next_vm").Switch(false) {
			awaited = append(awaited, spec.Dependency{Box: b.Name, Condition: spec.Started})
		}
		vm.Close()
	}
}

// name returns the name of the box at a place in the spec.
func (t *translator) name(v yamlfile.Value, place int) string {
	name := v.Text()
	switch {
	case v.Data == nil && place == 0:
		return "default"
	case v.Data == nil:
		return fmt.Sprint("vm_", place) // no DNS name has an underscore
	case !dnsName.MatchString(name) || len(name) > 253:
		v.Refuse("%q is not a DNS name; use letters, digits and inner hyphens, as in web-1", name)
	case place > 0 && strings.EqualFold(name, "default"):
		v.Refuse(`"default" means the first VM that is a sandbox; move this one to the top, or rename it`)
	default:
		t.claim(v, "name", strings.ToLower(name))
	}
	return name
}

func (t *translator) vm(b *spec.Box, vm yamlfile.Object) {
	disk := vm.Get("vm_source_config").Object()
	b.Machine, b.Idle = yamlfile.Machine(disk, vm, t.dir), true
	disk.Close()
	b.Limits.Memory, b.Limits.CPUs = amount(vm, "ram_mb", 2048, 16)<<20, float64(amount(vm, "vcpus", 2, 1))
	vm.Get("firewall").Switch(false) // every NIC is isolated, whatever this says
	own := vm.Get("x-paddock").Object()
	b.Allow = rules(own, "allow")
	own.Close()
	t.nics(b, vm.Get("nics"))

	t.Origin.Keys["services."+b.Name] = vm.Key
	for theirs, ours := range map[string]string{
		"x-paddock.vm": "vm_source_config", "x-paddock.allow": "x-paddock.allow", "networks": "nics", "mem_limit": "ram_mb", "cpus": "vcpus",
	} {
		t.Origin.Keys[b.Key(theirs)] = vm.Key + "." + ours
	}
	t.Origin.Items[b.Key("x-paddock.allow")] = t.Origin.Items[own.Key+".allow"]
}

// amount reads a number that has a default. Null gives 0, which leaves it to the source.
func amount(vm yamlfile.Object, name string, missing, least int64) int64 {
	v := vm.Get(name)
	if !vm.Has(name) {
		return missing
	}
	n, err := strconv.ParseInt(v.Text(), 10, 32)
	if v.Data != nil && (err != nil || n < least) {
		v.Refuse("%q is not a whole number of at least %d; write only digits, as in %d", v.Text(), least, missing)
	}
	return n
}
