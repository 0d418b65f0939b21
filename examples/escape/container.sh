#!/bin/bash
# A container made with util-linux alone, so that the VM needs no engine and no network.
#
#   container.sh start FOLDER     starts it, with FOLDER as the agent's own
#   container.sh exec COMMAND     runs a shell command in it, as the agent
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
state=/run/container agent=65534

# Runs as the container's first process, in its new namespaces.
init() {
	local pid name
	read -r pid _ </proc/self/stat # /proc is still the VM's, and so is this number
	mount -t tmpfs -o mode=755 root "$state/root"
	cd "$state/root"
	mkdir -p dev etc/alternatives old proc tmp usr ".$1"
	chmod 1777 tmp
	chown "$agent:$agent" ".$1"
	echo "agent:x:$agent:$agent::/tmp:/bin/bash" >etc/passwd
	echo "agent:x:$agent:" >etc/group
	for name in usr etc/alternatives; do
		mount --bind -o ro "/$name" "$name"
	done
	for name in bin lib lib64 sbin; do
		ln -s "usr/$name" "$name"
	done
	for name in null urandom zero; do
		touch "dev/$name"
		mount --bind "/dev/$name" "dev/$name"
	done
	ln -s /proc/self/fd dev/fd
	mount -t proc proc proc
	pivot_root . old
	umount --lazy /old
	rmdir /old
	echo "$pid"
	exec env -i --ignore-signal=CHLD sleep infinity &>/dev/null # ignoring the signal reaps orphans
}

case $1 in
start)
	umask 022
	mkdir -p "$state/root"
	if ! read -r pid < <(setsid unshare --mount --pid --net --ipc --uts --fork bash "$0" init "$2" </dev/null 2>"$state/log"); then
		cat "$state/log" >&2
		exit 1
	fi
	echo "$pid" >"$state/pid"
	;;
init) init "$2" ;;
exec)
	exec nsenter --target "$(<"$state/pid")" --mount --pid --net --ipc --uts --root --wd \
		setpriv --reuid $agent --regid $agent --clear-groups --no-new-privs --bounding-set -all \
		env -i --chdir /tmp PATH=/usr/bin HOME=/tmp bash -c "$2"
	;;
*)
	echo "usage: $0 start FOLDER | exec COMMAND" >&2
	exit 2
	;;
esac
