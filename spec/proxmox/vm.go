package proxmox

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/config/extension"
	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

var dnsName = regexp.MustCompile(`^(?i:[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)(\.(?i:[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?))*$`)

// readVMs makes a box of each VM. The first that takes commands becomes the default box.
func (t *translator) readVMs(top yamlfile.Object) {
	list := top.Get("vms_config")
	if !top.Has("vms_config") {
		list.Data = []any{map[string]any{"vm_source_config": map[string]any{"built_in": "ubuntu24.04"}}}
	}
	var vms []yamlfile.Object
	for _, item := range list.NumberedList() {
		vms = append(vms, item.Object())
	}
	first := slices.IndexFunc(vms, func(vm yamlfile.Object) bool { return vm.Get("is_sandbox").BoolOr(true) })
	if first < 0 {
		list.Refuse("no VM is a sandbox, so nothing could take a command; list at least one without \"is_sandbox: false\"")
	} else {
		t.Boxes = make([]spec.Box, 1) // Index 0 is reserved for the default box.
	}
	var awaited []spec.Dependency
	for i, vm := range vms {
		index := len(t.Boxes)
		if i == first {
			index = 0
		} else {
			t.Boxes = append(t.Boxes, spec.Box{})
		}
		b := &t.Boxes[index]
		b.Name = t.readName(vm.Get("name"), index)
		b.DependsOn = slices.Clip(awaited)
		t.readVM(b, vm)
		if vm.Get("await_before_next_vm").BoolOr(false) {
			awaited = append(awaited, spec.Dependency{Box: b.Name, Condition: spec.Started})
		}
		vm.RefuseUnknown()
	}
}

// readName returns the name of the box that has this index in the spec.
func (t *translator) readName(v yamlfile.Value, index int) string {
	name := v.Text()
	switch {
	case v.Data == nil && index == 0:
		return "default"
	case v.Data == nil:
		return fmt.Sprint("vm_", index) // No DNS name has an underscore, so this one is free.
	case !dnsName.MatchString(name) || len(name) > 253:
		v.Refuse("%q is not a DNS name; use letters, digits and inner hyphens, as in web-1", name)
	case index > 0 && strings.EqualFold(name, "default"):
		v.Refuse(`"default" means the first VM that is a sandbox; move this one to the top, or rename it`)
	default:
		t.requireUnique(v, "name", strings.ToLower(name))
	}
	return name
}

func (t *translator) readVM(b *spec.Box, vm yamlfile.Object) {
	source := vm.Get("vm_source_config").Object()
	b.Machine = extension.ReadVM(source, vm).Machine(t.dir)
	source.RefuseUnknown()
	b.Idle = true
	b.Limits.Memory = readAmount(vm, "ram_mb", 2048, 16) << 20
	b.Limits.CPUs = float64(readAmount(vm, "vcpus", 2, 1))
	vm.Get("firewall").BoolOr(false) // Only the type is checked, since every NIC is isolated whatever this says.
	extension.Proxmox.ReadBox(vm.Get(extension.Key)).Apply(b, t.dir)
	t.readNICs(b, vm.Get("nics"))

	t.Origin.Keys["services."+b.Name] = vm.Key
	for composeKey, key := range composeKeys {
		t.Origin.Keys[b.Key(composeKey)] = vm.Key + "." + key
	}
	t.Origin.Items[b.Key("x-paddock.allow")] = t.Origin.Items[vm.Key+".x-paddock.allow"]
}

// composeKeys translates the keys of a compose service, by which backends name a setting, into the keys of a VM.
var composeKeys = map[string]string{
	"x-paddock.vm":    "vm_source_config",
	"x-paddock.allow": "x-paddock.allow",
	"networks":        "nics",
	"mem_limit":       "ram_mb",
	"cpus":            "vcpus",
}

// readAmount reads a number. A missing key gives the fallback. Null gives 0, which leaves the amount to the VM's source.
func readAmount(vm yamlfile.Object, name string, fallback, minimum int64) int64 {
	v := vm.Get(name)
	if !vm.Has(name) {
		return fallback
	}
	n, err := strconv.ParseInt(v.Text(), 10, 32)
	if v.Data != nil && (err != nil || n < minimum) {
		v.Refuse("%q is not a whole number of at least %d; write only digits, as in %d", v.Text(), minimum, fallback)
	}
	return n
}
