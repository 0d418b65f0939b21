# A stand-in for Proxmox VE's API, over real virtual machines. The node is a further
# namespace, which the lab's host reaches through the outside.

source "$repo/lab/proxmox/disk.sh"
need qemu-system-x86_64 qemu-system-x86
need dnsmasq dnsmasq-base
need iptables iptables
make_disk
export PROXMOX_HOST=192.0.2.2 PROXMOX_PORT=8006 PROXMOX_USER=root PROXMOX_REALM=pam PROXMOX_PASSWORD=lab-password
export PROXMOX_NODE=pve PROXMOX_IMAGE_STORAGE=local-lvm
export PADDOCK_PROXMOX_CA_FILE=$state/proxmox/ca.pem PADDOCK_PROXMOX_GATEWAY_TEMPLATE=paddock-lab
export PADDOCK_LAB_PROXMOX_TOKEN='root@pam!lab=00000000-0000-4000-8000-000000000000'
export PADDOCK_LAB_STANDIN=1 PADDOCK_LAB_DISK=$guest_disk/disk.qcow2

if ! is_up proxmox; then
	(cd "$repo" && CGO_ENABLED=0 go build -o "$state/proxmox-api" ./lab/proxmox)
	# A stand-in that has ended leaves bridges and rules behind, so each has a new namespace.
	if is_up proxmox-net; then
		nsenter "$(net_of outside-net)" ip link delete proxmox
		stop proxmox-net
	fi
	namespace proxmox-net
	nsenter "$(net_of outside-net)" sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward && ip -batch -' <<-END
		link add name proxmox type veth peer name eno1 netns $(pid_of proxmox-net)
		address add 192.0.2.1/24 dev proxmox
		link set proxmox up
		route replace 192.0.2.0/24 dev proxmox src $outside_address
	END
	nsenter "$(net_of proxmox-net)" ip -batch - <<-END
		link add name vmbr0 address 02:00:00:00:02:02 type bridge
		link set eno1 master vmbr0 up
		address add $PROXMOX_HOST/24 dev vmbr0
		link set vmbr0 up
		route add default via 192.0.2.1
	END
	rm -rf "$state/proxmox"
	mkdir "$state/proxmox"
	echo "nameserver $outside_address" >"$state/proxmox/resolv.conf"
	start proxmox env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin \
		nsenter "$(net_of proxmox-net)" unshare --mount --pid --fork --kill-child --mount-proc \
		sh -c 'cd "$0" && mount --bind resolv.conf /etc/resolv.conf && exec "$@"' "$state/proxmox" \
		"$state/proxmox-api" -guest "$guest_disk" -schema "$repo/../shared/reference/pve-api-schema.json" \
		-password "$PROXMOX_PASSWORD" -token "$PADDOCK_LAB_PROXMOX_TOKEN"
	await proxmox grep -q . "/proc/$(pid_of proxmox)/task/$(pid_of proxmox)/children"
	# unshare ignores TERM, so its child is the one to end.
	identity "$(xargs <"/proc/$(pid_of proxmox)/task/$(pid_of proxmox)/children")" >"$state/child"
	mv "$state/child" "$state/proxmox.pid"
fi
await proxmox grep -q 'the node is ready' "$state/proxmox.log"
export PADDOCK_LAB_PROXMOX_NET=/proc/$(pid_of proxmox-net)/ns/net
