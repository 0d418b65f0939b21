package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// qemuArguments makes QEMU's command line. The monitor is descriptor 3 and the agent's channel 4.
// The guest's kernel has no driver for AHCI or for emulated network cards, so a SATA drive
// is on a SCSI controller and every NIC is virtio. The firmware is always a BIOS.
func qemuArguments(id int, c config) ([]string, error) {
	args := []string{
		"-name", strconv.Itoa(id),
		"-S", // paused, until its NICs are plugged in
		"-nodefaults",
		"-display", "none",
		"-machine", "pc,smm=off,vmport=off",
		"-accel", "tcg,tb-size=128",
		"-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand",
		"-smp", strconv.Itoa(c.cpus()),
		"-m", strconv.Itoa(c.memory()),
		"-serial", "file:" + consoleFile(id),
		"-chardev", "socket,id=monitor,fd=3",
		"-mon", "monitor,mode=control",
		"-device", "virtio-scsi-pci,id=scsi",
	}
	if c.hasAgent() {
		args = append(args, "-chardev", "socket,id=agent,fd=4", "-device", "virtio-serial,max_ports=2",
			"-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0")
	}
	order := splitList(cmp.Or(properties(c["boot"])["order"], c.firstDisk()))
	for _, key := range c.drives() {
		drive, err := driveArguments(key, c[key], slices.Index(order, key))
		if err != nil {
			return nil, err
		}
		args = append(args, drive...)
	}
	for key, n := range c.nics() {
		if err := n.check(); err != nil {
			return nil, err
		}
		args = append(args, "-netdev", fmt.Sprintf("tap,id=%s,ifname=%s,script=no,downscript=no", key, deviceName("tap", id, key)),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=%s,mac=%s,romfile=", key, n.mac))
	}
	for _, key := range order {
		if d := disks[volumeOf(c[key])]; d != nil {
			return append(args, seedArguments(d.seed)...), nil
		}
	}
	return args, nil
}

// seedArguments boots the kernel directly for a clone of a seeded template, which saves the boot loader's time.
func seedArguments(seed string) []string {
	if seed == "" {
		return nil
	}
	line := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(*guestDir, "arguments")))))
	return []string{
		"-kernel", filepath.Join(*guestDir, "kernel"), "-initrd", filepath.Join(*guestDir, "initrd"), "-append", line,
		"-smbios", "type=1,serial=" + strings.TrimPrefix(seed, "paddock-"),
	}
}

func driveArguments(key, value string, bootIndex int) ([]string, error) {
	drive := "if=none,id=drive-" + key
	kind := "hd"
	if isCD(value) {
		file, err := cdFile(value)
		if err != nil {
			return nil, err
		}
		drive += ",media=cdrom,readonly=on"
		kind = "cd"
		if file != "" {
			drive += ",format=raw,file=" + file
		}
	} else {
		d := disks[volumeOf(value)]
		if d == nil {
			return nil, serverError("volume '%s' does not exist", volumeOf(value))
		}
		drive += ",format=qcow2,cache=unsafe,file=" + d.file
	}

	index := trailingIndex.FindString(key)
	n := number(index, 0)
	var device string
	switch bus := strings.TrimSuffix(key, index); bus {
	case "scsi":
		device = fmt.Sprintf("scsi-%s,bus=scsi.0,scsi-id=0,lun=%d", kind, n)
	case "sata":
		device = fmt.Sprintf("scsi-%s,bus=scsi.0,scsi-id=1,lun=%d", kind, n)
	case "ide":
		device = fmt.Sprintf("ide-%s,bus=ide.%d,unit=%d", kind, n/2, n%2)
	case "virtio":
		device = "virtio-blk-pci"
	}
	device += fmt.Sprintf(",id=%s,drive=drive-%[1]s", key)
	if bootIndex >= 0 {
		device += fmt.Sprint(",bootindex=", 100+bootIndex)
	}
	return []string{"-drive", drive, "-device", device}, nil
}
