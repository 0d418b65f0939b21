# Fetches and builds a cluster's programs, once, into the lab's cache.

# The lab patches other projects' programs, always in copies in the cache.
# These two functions say whether this machine needs the optional patches.
lacks_nft_queue() { ! zgrep -qE '^CONFIG_NFT_QUEUE=[ym]' /proc/config.gz "/boot/config-$(uname -r)" 2>/dev/null; }
lacks_oom_rights() { ! (echo -999 >/proc/self/oom_score_adj) 2>/dev/null; }

# in_copy_of MODULE@VERSION FOLDER moves into a copy of a Go module that may be changed.
in_copy_of() {
	local source
	source=$(cd / && go mod download -json "$1" | jq -r .Dir)
	rm -rf "$2"
	cp -r --no-preserve=mode "$source" "$2"
	cd "$2"
}

build_containerd() (
	# Debian's is too old for gVisor's shim.
	mkdir -p "$2" && cd "$2"
	go mod init containerd 2>/dev/null
	go get github.com/containerd/containerd/v2@v2.1.5
	go build -mod=mod -tags 'no_btrfs no_devmapper no_zfs' -o "$1/" github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2}
)

build_shim() (
	export GOTOOLCHAIN=go$(awk '$1 == "go" { print $2 }' "$repo/third_party/gvisor/go.mod")
	in_copy_of "gvisor.dev/gvisor@$(cat "$repo/internal/assets/gvisor/$(go env GOARCH)/version")" "$2"
	if lacks_oom_rights; then
		sed -i -E 's/(oomScoreMax += )-999/\10/' pkg/shim/v1/manager.go
	fi
	go build -mod=mod -trimpath -o "$1/containerd-shim-runsc-v1" ./shim
)

build_policy_agent() (
	in_copy_of sigs.k8s.io/kube-network-policies@v0.8.0 "$2"
	# Unchanged, it deletes its table at each change to a pod, and the kernel then drops the packets
	# that await a verdict: a control would fail by chance. This replaces only what is in the table.
	sed -i -e '/^func (c \*Controller) syncNFTablesRules/,/^}/ { s/nft.DelTable(/nft.FlushTable(/; s/nft.AddSet(/refill(nft, /; }' pkg/networkpolicy/controller.go
	cat >pkg/networkpolicy/refill.go <<-'END'
		package networkpolicy

		import "github.com/google/nftables"

		func refill(nft *nftables.Conn, set *nftables.Set, elements []nftables.SetElement) error {
			if err := nft.AddSet(set, nil); err != nil {
				return err
			}
			nft.FlushSet(set)
			return nft.AddSet(set, elements)
		}
	END
	if lacks_nft_queue; then
		# Unchanged, it would run and enforce nothing. This queues through xtables, and never fails open.
		sed -i -e '/^\tqueue := &expr.Queue/,+3c\\tqueue := legacyQueue(c.config.QueueID)' pkg/networkpolicy/controller.go
		cat >pkg/networkpolicy/legacy_queue.go <<-'END'
			package networkpolicy

			import ("encoding/binary"; "github.com/google/nftables/expr"; "github.com/google/nftables/xt")

			func legacyQueue(number int) expr.Any {
				info, _ := binary.Append(nil, binary.NativeEndian, [4]uint16{uint16(number), 1})
				return &expr.Target{Name: "NFQUEUE", Rev: 3, Info: (*xt.Unknown)(&info)}
			}
		END
	fi
	go build -mod=mod -o "$1/kube-network-policies" ./cmd
)

# make_programs FOLDER leaves them in FOLDER/bin.
make_programs() {
	need jq jq
	need ctr containerd
	need runc runc
	need nft nftables
	need iptables iptables
	need conntrack conntrack
	need openssl openssl
	need /usr/lib/cni/ptp containernetworking-plugins
	need /bin/busybox busybox-static
	if [ ! -x "$1/bin/kubelet" ]; then
		command -v micromamba >/dev/null || fail "Kubernetes comes from conda-forge; install micromamba"
		micromamba create --quiet --yes --prefix "$1" --channel conda-forge kubernetes{-server,-node,-client}=1.34 etcd coredns >&2
	fi
	local step recipe
	for step in containerd shim policy_agent; do
		recipe=$(declare -f "build_$step")
		[ "$recipe" != "$(cat "$1/$step.recipe" 2>/dev/null)" ] || continue
		echo "lab: building the cluster's ${step/_/ }" >&2
		rm -rf "$1/source"
		CGO_ENABLED=0 "build_$step" "$1/bin" "$1/source" 2>&1 | { grep -v '^go: \(downloading\|added\|finding\)' >&2 || true; }
		echo "$recipe" >"$1/$step.recipe"
	done
	rm -rf "$1/source"
}
