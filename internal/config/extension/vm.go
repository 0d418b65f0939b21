package extension

import (
	"regexp"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

// VM is the vm key of a box's x-paddock. A Proxmox config has the same keys in each entry of vms_config.
type VM struct {
	BuiltIn        string `json:"built_in" jsonschema:"An image that Paddock downloads."`
	OVA            string `json:"ova" jsonschema:"The path of an OVA file."`
	TemplateTag    string `json:"existing_vm_template_tag" jsonschema:"The tag of a template on the server."`
	IsSandbox      bool   `json:"is_sandbox" jsonschema:"False for a machine that has no guest agent and takes no commands."`
	UEFIBoot       bool   `json:"uefi_boot" jsonschema:"Boot by UEFI."`
	DiskController string `json:"disk_controller" jsonschema:"The bus of its disks."`
	NICController  string `json:"nic_controller" jsonschema:"The model of its network cards."`
	OSType         string `json:"os_type" jsonschema:"The operating system, by Proxmox's name."`
	CPU            string `json:"cpu" jsonschema:"The processor's model, by Proxmox's name."`
}

// VMSources lists the keys of a VM that name its disk. A VM has exactly one of them.
var VMSources = []string{"built_in", "ova", "existing_vm_template_tag"}

// VMChoices has the possible values for each key of a VM that has a fixed set.
var VMChoices = map[string][]string{
	"built_in":        spec.BuiltIns(),
	"disk_controller": {"scsi", "ide"},
	"nic_controller":  {"virtio", "e1000"},
	"os_type":         {"l24", "l26", "other", "solaris", "w2k", "w2k3", "w2k8", "win7", "win8", "win10", "win11", "wvista", "wxp"},
}

// validTag matches what Proxmox allows in a tag.
var validTag = regexp.MustCompile(`^\w[\w+.-]*$`)

// ReadVM reads the keys in VMSources from source, and the other keys from settings.
// Those are the same mapping in a compose file. The caller refuses the keys that are left unread.
func ReadVM(source, settings yamlfile.Object) *VM {
	vm := &VM{
		BuiltIn:        readChoice(source, "built_in"),
		OVA:            source.Get("ova").Text(),
		TemplateTag:    source.Get("existing_vm_template_tag").Text(),
		IsSandbox:      settings.Get("is_sandbox").BoolOr(true),
		UEFIBoot:       settings.Get("uefi_boot").BoolOr(false),
		DiskController: readChoice(settings, "disk_controller"),
		NICController:  readChoice(settings, "nic_controller"),
		OSType:         readChoice(settings, "os_type"),
		CPU:            settings.Get("cpu").Text(),
	}
	sources := 0
	for _, name := range VMSources {
		if source.Get(name).Data != nil {
			sources++
		}
	}
	ova := source.Get("ova")
	tag := source.Get("existing_vm_template_tag")
	switch {
	case sources != 1:
		source.Refuse("give exactly one of built_in, ova and existing_vm_template_tag, as in {built_in: ubuntu24.04}")
	case ova.Data == "":
		ova.Refuse("this is empty; give the path of an OVA file")
	case tag.Data != nil && !validTag.MatchString(vm.TemplateTag):
		tag.Refuse("%q is not a tag; give one, made of letters, digits and _+.-", vm.TemplateTag)
	case vm.BuiltIn != "" && vm.OSType != "" && vm.OSType != "l26":
		settings.Get("os_type").Refuse("the built-in images are Linux (l26); remove this key, or use an OVA or a template")
	}
	return vm
}

func readChoice(o yamlfile.Object, name string) string { return o.Get(name).OneOf(VMChoices[name]...) }

// Machine returns the VM as a spec describes it. dir is the directory that the path of an OVA is relative to.
func (vm *VM) Machine(dir string) *spec.Machine {
	machine := &spec.Machine{
		BuiltIn:  vm.BuiltIn,
		Template: vm.TemplateTag,
		NoAgent:  !vm.IsSandbox,
		UEFI:     vm.UEFIBoot,
		DiskBus:  vm.DiskController,
		NICModel: vm.NICController,
		OS:       vm.OSType,
		CPU:      vm.CPU,
	}
	if vm.OVA != "" {
		machine.OVA = yamlfile.Resolve(dir, vm.OVA)
	}
	return machine
}
