# A real engine with default settings, in the lab's host namespace.

need dockerd docker.io
need iptables iptables

compose=$cache/compose/bin/docker-compose
if [ ! -x "$compose" ]; then
	command -v micromamba >/dev/null || fail "Docker's compose plugin comes from conda-forge; install micromamba"
	micromamba create --quiet --yes --prefix "$cache/compose" --channel conda-forge 'docker-compose=5' >&2
fi
export DOCKER_HOST=unix://$state/docker.sock DOCKER_CONFIG=$state/docker-config
unset DOCKER_CONTEXT DOCKER_TLS_VERIFY DOCKER_CERT_PATH
mkdir -p "$DOCKER_CONFIG/cli-plugins"
ln -sf "$compose" "$DOCKER_CONFIG/cli-plugins/"
# Debian's client, since a newer one may refuse Debian's engine.
mkdir -p "$state/bin"
ln -sf /usr/bin/docker "$state/bin/"
export PATH=$state/bin:$PATH

if ! is_up docker; then
	unpack_gvisor
	echo "{\"runtimes\": {\"runsc\": {\"path\": \"$state/bin/runsc\", \"runtimeArgs\": [\"--host-settings=ignore\"]}}}" >"$state/daemon.json"
	start docker "${inside[@]}" dockerd --config-file "$state/daemon.json" --host "$DOCKER_HOST" \
		--data-root "$state/docker" --exec-root "$state/x" --pidfile "$state/dockerd"
	await docker docker info
fi
docker image inspect paddock-lab:latest >/dev/null 2>&1 || docker load --quiet --input "$image" >/dev/null
if [ -n "${PADDOCK_LAB_FULL:-}" ]; then
	docker image inspect paddock-agent:latest >/dev/null 2>&1 || docker load --quiet --input "$agent_image" >/dev/null
fi
