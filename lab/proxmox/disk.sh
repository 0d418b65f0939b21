# Makes the disk of the stand-in's virtual machines: Debian with the guest agent, and an init made for a quick boot.

guest=$repo/lab/proxmox/guest
guest_packages=$packages,linux-image-cloud-amd64,tiny-initramfs,qemu-guest-agent,busybox-static,runc
guest_root=$cache/proxmox-root-$(echo "$guest_packages" | sha256sum | cut -c1-12).tar
# The folder has disk.qcow2, and the kernel and initrd that are on it.
guest_disk=$cache/proxmox-$(echo "$guest_packages" | cat - "$guest"/* "${BASH_SOURCE[0]}" | sha256sum | cut -c1-12)

make_disk() {
	need qemu-img qemu-utils
	[ -d "$guest_disk" ] && return
	need mmdebstrap mmdebstrap
	need mke2fs e2fsprogs
	need sfdisk fdisk
	need syslinux syslinux
	need mcopy mtools
	need modprobe kmod
	echo "lab: building the disk for Proxmox's virtual machines" >&2
	if [ ! -f "$guest_root" ]; then
		mmdebstrap --quiet --variant=apt --format=tar --include="$guest_packages" bookworm "$guest_root.new" ||
			fail "mmdebstrap failed; it needs to reach Debian's packages"
		mv "$guest_root.new" "$guest_root"
	fi
	local work=$guest_disk.new
	rm -rf "$work"
	mkdir -p "$work/root" "$work/out"
	tar -C "$work/root" --numeric-owner --xattrs --xattrs-include='*' -xf "$guest_root"
	furnish_root "$work/root"
	cp "$work"/root/boot/vmlinuz-* "$work/out/kernel"
	make_initrd "$work/root" "$work/initrd" >"$work/out/initrd"
	# Each of these spares an emulated processor some work.
	echo 'console=ttyS0 quiet loglevel=3 panic=1 mitigations=off nokaslr no_timer_check tsc=reliable cryptomgr.notests' \
		'noreplace-smp rcupdate.rcu_expedited=1 init_on_alloc=0 audit=0 apparmor=0 nowatchdog rodata=off' >"$work/out/arguments"
	make_bootable "$work"
	qemu-img convert -f raw -O qcow2 "$work/raw" "$work/out/disk.qcow2"
	mv "$work/out" "$guest_disk"
	rm -rf "$work"
}

furnish_root() {
	rm -f "$1/sbin/init" "$1/etc/resolv.conf" "$1"/boot/initrd.img-*
	install "$guest/init" "$guest/dhcp-event" "$1/usr/sbin/"
	install "$guest/cloud-init" "$1/usr/bin/"
	for name in shutdown poweroff reboot halt; do
		install "$guest/shutdown" "$1/usr/sbin/$name"
	done
	install -D "$guest/shutdown" "$1/etc/acpi/PWRF/00000080"
	: >"$1/etc/resolv.conf"
	echo lab >"$1/etc/hostname"
	printf '127.0.0.1 localhost\n127.0.1.1 lab\n::1 localhost\n' >"$1/etc/hosts"
	chroot "$1" python3 -m compileall -q /usr/lib/python3.11 >/dev/null
}

# make_initrd ROOT FOLDER prints an archive with every module that the guest needs.
make_initrd() {
	mkdir -p "$2"/{dev,proc,root,modules}
	cp "$1/bin/busybox" "$2/"
	install "$guest/early" "$2/init"
	local n=10 module
	modprobe --config /dev/null --dirname "$1" --set-version "$(ls "$1/lib/modules")" --show-depends --all \
		virtio_pci virtio_scsi sd_mod virtio_console virtio_net virtio_blk ata_piix sr_mod isofs button evdev |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
		cp "$module" "$2/modules/$((n++))-$(basename "$module")"
	done
	(cd "$2" && find . | ./busybox cpio -o -H newc 2>/dev/null)
}

# make_bootable FOLDER lays out FOLDER/raw: a FAT partition with SYSLINUX, then the root.
make_bootable() {
	local mib=$((1 << 20))
	truncate -s 4G "$1/raw"
	printf 'start=1MiB, size=63MiB, type=e, bootable\nstart=64MiB, type=83\n' | sfdisk --quiet "$1/raw"
	printf 'DEFAULT lab\nLABEL lab\nLINUX kernel\nINITRD initrd\nAPPEND %s\n' "$(cat "$1/out/arguments")" >"$1/syslinux.cfg"
	mformat -i "$1/raw@@$mib" -T $((63 * 2048)) -h 64 -s 32 -H 2048 ::
	mcopy -i "$1/raw@@$mib" "$1/out/kernel" "$1/out/initrd" "$1/syslinux.cfg" ::
	syslinux --offset $mib --install "$1/raw"
	dd if=/usr/lib/SYSLINUX/mbr.bin of="$1/raw" bs=440 count=1 conv=notrunc status=none
	mke2fs -q -t ext4 -L lab -E offset=$((64 * mib)),lazy_itable_init=0,lazy_journal_init=0 -d "$1/root" "$1/raw" 4032M
}
