package compose

import (
	"path/filepath"
	"strings"
	"testing"

	"paddock/spec"
)

func TestMachines(t *testing.T) {
	s := mustLoad(t, map[string]string{"EFI": "true"}, "c.yaml", `
x-paddock: {instance_pool_id: 007}
services:
  default:
    mem_limit: 1g
    x-paddock: {vm: {existing_vm_template_tag: 1.10, uefi_boot: $EFI}}
  both:
    image: x
    x-paddock: {vm: {built_in: debian13}}
  router:
    x-paddock:
      vm: {ova: r.ova, is_sandbox: false, disk_controller: ide, nic_controller: e1000, os_type: other, cpu: qemu64}
`)
	first, both, router := s.Boxes[0], s.Boxes[1], s.Boxes[2]
	same(t, []any{s.Pool, first.Image, first.Limits.Memory, *first.Machine},
		[]any{"007", "", int64(1 << 30), spec.Machine{Template: "1.10", UEFI: true}})
	same(t, []any{both.Image, *both.Machine}, []any{"x", spec.Machine{BuiltIn: "debian13"}})
	same(t, []any{filepath.IsAbs(router.Machine.OVA), filepath.Base(router.Machine.OVA)}, []any{true, "r.ova"})
	same(t, *router.Machine, spec.Machine{
		OVA: router.Machine.OVA, NoAgent: true, DiskBus: "ide", NICModel: "e1000", OS: "other", CPU: "qemu64",
	})
}

func TestMachineRefusals(t *testing.T) {
	for vm, want := range map[string]string{
		"":                                     "vm: give exactly one",
		"debian13":                             "vm: this must hold keys",
		"{built_in: debian}":                   `vm.built_in: "debian" is not one of`,
		"{built_in: debian13, ram_mb: 512}":    "vm.ram_mb: unknown key",
		"{built_in: debian13, os_type: win11}": "vm.os_type: the built-in images are Linux",
		"{ova: a.ova, is_sandbox: false}":      "vm.is_sandbox: the default service must take commands",
	} {
		_, err := load(t, nil, "c.yaml", "services:\n  default:\n    x-paddock:\n      vm: "+vm)
		want = "c.yaml:4: services.default.x-paddock." + want
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q:\ngot  %v\nwant %q in it", vm, err, want)
		}
	}
}
