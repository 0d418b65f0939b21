package tun

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/podlink"
)

// Routes to the two halves of the address space outrank the pod's default route, and leave it in place.
var (
	everywhere = netip.MustParsePrefix("0.0.0.0/0")
	lowerHalf  = netip.MustParsePrefix("0.0.0.0/1")
	upperHalf  = netip.MustParsePrefix("128.0.0.0/1")
)

// routeThroughDevice brings the tun device up and sends all IPv4 through it, except what is for the direct addresses.
func routeThroughDevice(direct []netip.Addr) error {
	podDevice, podRouter, found := findRoute(everywhere)
	if !found {
		return errors.New("the pod has no default route for IPv4")
	}
	podIndex, err := interfaceIndex(podDevice)
	if err != nil {
		return err
	}
	tunIndex, err := interfaceIndex(deviceName)
	if err != nil {
		return err
	}
	kernel, err := openNetlink()
	if err != nil {
		return err
	}
	defer kernel.close()

	for _, address := range direct {
		if !address.Is4() {
			return errors.New("an allowlist needs pods that have IPv4 addresses")
		}
		if err := kernel.addRoute(netip.PrefixFrom(address, 32), podIndex, podRouter); err != nil {
			return err
		}
	}
	if err := kernel.setUp(tunIndex, podlink.MTU); err != nil {
		return err
	}
	if err := kernel.addAddress(tunIndex, podlink.Address); err != nil {
		return err
	}
	if err := kernel.addRoute(lowerHalf, tunIndex, netip.IPv4Unspecified()); err != nil {
		return err
	}
	// This route comes last, since AwaitLink takes it to mean that the link is ready.
	return kernel.addRoute(upperHalf, tunIndex, netip.IPv4Unspecified())
}

func interfaceIndex(device string) (uint32, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq(device)
	if err != nil {
		return 0, err
	}
	err = unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request)
	return request.Uint32(), err
}

// findRoute reads the route to exactly this prefix.
func findRoute(to netip.Prefix) (device string, via netip.Addr, found bool) {
	const deviceField, destinationField, gatewayField, maskField = 0, 1, 2, 7
	table, _ := os.ReadFile("/proc/net/route")
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) <= maskField || fields[deviceField] == "Iface" {
			continue
		}
		// The mask's bits are counted and not compared, since gVisor writes them in another order.
		length := bits.OnesCount32(parseHex(fields[maskField]))
		if parseAddress(fields[destinationField]) == to.Addr() && length == to.Bits() {
			return fields[deviceField], parseAddress(fields[gatewayField]), true
		}
	}
	return "", netip.Addr{}, false
}

func parseHex(text string) uint32 {
	n, _ := strconv.ParseUint(text, 16, 32)
	return uint32(n)
}

// parseAddress reads an IPv4 address as /proc/net/route writes it.
func parseAddress(text string) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.NativeEndian.AppendUint32(nil, parseHex(text))))
}
