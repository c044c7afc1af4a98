package ca

import (
	"net"
	"net/netip"
)

func local(addr net.Addr) string {
	at, _ := netip.ParseAddrPort(addr.String())
	if at.Addr().IsUnspecified() {
		at = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), at.Port())
	}
	return at.String()
}

// reachable guesses where other hosts find a listener.
func reachable(scheme string, addr net.Addr) []string {
	var found []string
	if at, _ := netip.ParseAddrPort(addr.String()); at.Addr().IsUnspecified() {
		own, _ := net.InterfaceAddrs()
		for _, a := range own {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() && len(found) < 3 {
				found = append(found, scheme+netip.AddrPortFrom(prefix.Addr(), at.Port()).String())
			}
		}
	}
	if len(found) == 0 {
		found = []string{scheme + local(addr)}
	}
	return found
}
