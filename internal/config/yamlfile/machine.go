package yamlfile

import (
	"path/filepath"
	"regexp"
	"strings"

	"paddock/spec"
)

var (
	osTypes = strings.Fields("l24 l26 other solaris w2k w2k3 w2k8 win7 win8 win10 win11 wvista wxp")
	// validTag is what Proxmox allows in a tag.
	validTag = regexp.MustCompile(`^\w[\w+.-]*$`)
)

// Machine reads the keys that describe a virtual machine in any kind of file:
// its source from disk, and the rest from vm. An OVA's path is relative to dir.
func Machine(disk, vm Object, dir string) *spec.Machine {
	builtIn, ova, tag, osType := disk.Get("built_in"), disk.Get("ova"), disk.Get("existing_vm_template_tag"), vm.Get("os_type")
	m := &spec.Machine{
		BuiltIn: builtIn.OneOf(spec.BuiltIns()...), OVA: ova.Text(), Template: tag.Text(),
		NoAgent: !vm.Get("is_sandbox").Switch(true), UEFI: vm.Get("uefi_boot").Switch(false),
		DiskBus: vm.Get("disk_controller").OneOf("scsi", "ide"), NICModel: vm.Get("nic_controller").OneOf("virtio", "e1000"),
		OS: osType.OneOf(osTypes...), CPU: vm.Get("cpu").Text(),
	}
	sources := 0
	for _, source := range []Value{builtIn, ova, tag} {
		if source.Data != nil {
			sources++
		}
	}
	switch {
	case sources != 1:
		disk.Refuse("give exactly one of built_in, ova and existing_vm_template_tag, as in {built_in: ubuntu24.04}")
	case ova.Data == "":
		ova.Refuse("this is empty; give the path of an OVA file")
	case tag.Data != nil && !validTag.MatchString(m.Template):
		tag.Refuse("%q is not a tag; give one, made of letters, digits and _+.-", m.Template)
	case m.BuiltIn != "" && m.OS != "" && m.OS != "l26":
		osType.Refuse("the built-in images are Linux (l26); remove this key, or use an OVA or a template")
	}
	if m.OVA != "" && !filepath.IsAbs(m.OVA) {
		m.OVA = filepath.Join(dir, m.OVA)
	}
	return m
}

// Pool reads the name of a pool of Proxmox servers, which may be missing.
func Pool(v Value) string {
	if v.Data == "" {
		v.Refuse(`this is empty; name a pool, or remove the key for the pool "default"`)
	}
	return v.Text()
}
