//go:build linux

package bridge

import (
	"encoding/binary"
	"errors"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// What a filter of the kernel's traffic control returns.
const (
	pass = uint32(netlink.TC_ACT_OK)
	drop = uint32(netlink.TC_ACT_SHOT)
)

func assemble(program []bpf.Instruction) (filters []unix.SockFilter, err error) {
	raw, err := bpf.Assemble(program)
	for _, r := range raw {
		filters = append(filters, unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K})
	}
	return filters, err
}

// setFilter runs program on all that an interface receives. It is idempotent,
// and does what these commands do:
//
//	tc qdisc add dev NAME clsact
//	tc filter replace dev NAME ingress pref 1 handle 1 bpf direct-action bytecode PROGRAM
func setFilter(index int, program []bpf.Instruction) error {
	filters, err := assemble(program)
	if err != nil {
		return err
	}
	err = netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: index,
		Handle:    netlink.MakeHandle(0xffff, 0),
		Parent:    netlink.HANDLE_CLSACT,
	}})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	// The request is built here because the library loads only eBPF, which takes more rights.
	r := nl.NewNetlinkRequest(unix.RTM_NEWTFILTER, unix.NLM_F_CREATE|unix.NLM_F_ACK)
	r.AddData(&nl.TcMsg{
		Ifindex: int32(index),
		Handle:  1,
		Parent:  netlink.HANDLE_MIN_INGRESS,
		Info:    netlink.MakeHandle(1, nl.Swap16(unix.ETH_P_ALL)),
	})
	r.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("bpf")))
	code, _ := binary.Append(nil, binary.NativeEndian, filters)
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_BPF_OPS_LEN, nl.Uint16Attr(uint16(len(filters))))
	options.AddRtAttr(nl.TCA_BPF_OPS, code)
	options.AddRtAttr(nl.TCA_BPF_FLAGS, nl.Uint32Attr(nl.TCA_BPF_FLAG_ACT_DIRECT))
	r.AddData(options)
	_, err = r.Execute(unix.NETLINK_ROUTE, 0)
	return err
}
