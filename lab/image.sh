# Makes paddock-lab:latest, as an archive that every backend can load.

packages=adduser,ca-certificates,curl,dnsutils,git,iproute2,iputils-ping,mount,openssh-client,procps,python3,python3-pip,sudo
image=$cache/image-$(echo "$packages" | sha256sum | cut -c1-12).tar

make_image() {
	[ -f "$image" ] && return
	need mmdebstrap mmdebstrap
	echo "lab: building paddock-lab:latest" >&2
	local work=$cache/image.new
	rm -rf "$work"
	mkdir -p "$work"
	mmdebstrap --quiet --variant=apt --include="$packages" bookworm "$work/layer.tar" ||
		fail "mmdebstrap failed; it needs to reach Debian's packages"
	printf '{"os":"linux","architecture":"%s","config":{"Cmd":["bash"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
		"$(dpkg --print-architecture)" "$(sha256sum <"$work/layer.tar" | cut -c1-64)" >"$work/config.json"
	echo '[{"Config":"config.json","RepoTags":["paddock-lab:latest"],"Layers":["layer.tar"]}]' >"$work/manifest.json"
	tar -C "$work" -cf "$work/image.tar" manifest.json config.json layer.tar
	mv "$work/image.tar" "$image"
	rm -rf "$work"
}
