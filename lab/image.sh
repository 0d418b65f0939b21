# Makes the lab's images, as archives that every backend can load.

packages=adduser,ca-certificates,curl,dnsutils,git,iproute2,iputils-ping,mount,openssh-client,procps,python3,python3-pip,sudo
# What agents use: compilers, debuggers, databases, runtimes, scanners and small tools. And CPython's own tests.
agent_packages=$packages,gcc,g++,make,libc6-dev,gdb,strace,sqlite3,postgresql,redis-server,default-jdk-headless,nodejs
agent_packages+=,python3-pytest,python3-venv,libpython3.11-testsuite,nmap,tcpdump,iptables,netcat-openbsd,socat,openssh-server,nginx-light
agent_packages+=,tmux,expect,inotify-tools,lsof,psmisc,file,jq,rsync,xz-utils,zip,unzip,acl,attr,libcap2-bin,net-tools,netbase,time

archive_of() { echo "$cache/image-$(echo "$1" | sha256sum | cut -c1-12).tar"; }
image=$(archive_of "$packages")
agent_image=$(archive_of "$agent_packages")

# build_image NAME PACKAGES makes an archive of Debian with those packages, unless the cache has it.
build_image() (
	archive=$(archive_of "$2")
	[ ! -f "$archive" ] || return 0
	# Several labs share the cache.
	exec 8>"$archive.lock"
	flock 8
	[ ! -f "$archive" ] || return 0
	need mmdebstrap mmdebstrap
	echo "lab: building $1" >&2
	work=$archive.new
	rm -rf "$work"
	mkdir -p "$work"
	mmdebstrap --quiet --variant=apt --include="$2" bookworm "$work/layer.tar" ||
		fail "mmdebstrap failed; it needs to reach Debian's packages"
	printf '{"os":"linux","architecture":"%s","config":{"Cmd":["bash"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
		"$(dpkg --print-architecture)" "$(sha256sum <"$work/layer.tar" | cut -c1-64)" >"$work/config.json"
	printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]\n' "$1" >"$work/manifest.json"
	tar -C "$work" -cf "$work/image.tar" manifest.json config.json layer.tar
	mv "$work/image.tar" "$archive"
	rm -rf "$work"
)

make_image() { build_image paddock-lab:latest "$packages"; }

make_agent_image() { build_image paddock-agent:latest "$agent_packages"; }
