package tunnel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	maxAddresses = 8
	sourceHint   = "pass an address or interface from `ip address` as --source"
)

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

func portOf(u *url.URL) string { return cmp.Or(u.Port(), defaultPorts[u.Scheme]) }

func hostPort(u *url.URL) string { return net.JoinHostPort(u.Hostname(), portOf(u)) }

// lookUp chooses the proxy, if any, and returns the addresses to dial in turn.
func (a *attempt) lookUp(ctx context.Context) (_ []netip.AddrPort, err error) {
	if text := a.options.proxyText(a.url); text != "" {
		a.proxy, err = parseProxy(text)
		if err != nil {
			return nil, err
		}
	}
	first := cmp.Or(a.proxy, a.url)
	port, err := strconv.ParseUint(portOf(first), 10, 16)
	if err != nil {
		return nil, fault.Refused.New("check the URL", "%s is no port", portOf(first))
	}
	ctx, cancel := share(ctx, 1)
	defer cancel()
	var found []netip.Addr
	literal, _ := netip.ParseAddr(first.Hostname())
	if literal.IsValid() { // the resolver would drop its zone
		found = []netip.Addr{literal}
	} else {
		found, err = a.Resolver.LookupNetIP(ctx, "ip", first.Hostname())
		if err != nil {
			return nil, explainDNS(first.Hostname(), err)
		}
	}
	for i := range found {
		found[i] = found[i].Unmap()
	}
	if literal.IsValid() {
		a.pass(doctor.DNS, "%s needs no look-up", literal)
	} else {
		a.pass(doctor.DNS, "%s is %v", first.Hostname(), found[:min(len(found), maxAddresses)])
	}
	if source, err := netip.ParseAddr(a.options.Source); err == nil {
		found = slices.DeleteFunc(found, func(to netip.Addr) bool { return to.Is4() != source.Is4() })
		if len(found) == 0 {
			return nil, fault.Source.New(sourceHint, "%s has no address of the same IP version as %s", first.Hostname(), source)
		}
	}
	var addresses []netip.AddrPort
	for _, address := range mingle(found) {
		addresses = append(addresses, netip.AddrPortFrom(address, uint16(port)))
	}
	return addresses, nil
}

func explainDNS(host string, err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return fault.DNS.New("check the name in the URL, and this host's resolvers", "%s has no address: %w", host, err)
	}
	return fault.DNS.New("check /etc/resolv.conf, and that this host may reach those resolvers", "no resolver answers for %s: %w", host, err)
}

// mingle spreads a fleet over the records, and keeps a dead IP version from
// using up the time. The resolver's favourite version goes first.
func mingle(all []netip.Addr) (order []netip.Addr) {
	want4 := len(all) > 0 && all[0].Is4()
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	for ; len(all) > 0 && len(order) < maxAddresses; want4 = !want4 {
		i := max(0, slices.IndexFunc(all, func(a netip.Addr) bool { return a.Is4() == want4 }))
		order = append(order, all[i])
		all = slices.Delete(all, i, i+1)
	}
	return order
}

// socket returns a dialer that starts from the source.
func (a *attempt) socket(network string) (*net.Dialer, error) {
	source, notAddress := netip.ParseAddr(a.options.Source)
	var device string
	if a.options.Source != "" && notAddress != nil {
		device = a.options.Source
		own := addressesOf(device)
		i := slices.IndexFunc(own, func(from netip.Addr) bool { return from.Is4() == a.address.Addr().Is4() })
		if i < 0 {
			return nil, fault.Source.New(sourceHint, "this host has no interface %.40q with an address that suits %s", device, a.address.Addr())
		}
		if !bindsDevices {
			source = own[i]
		}
	}
	d := &net.Dialer{Control: tune(device, 0)}
	if segment := a.segment; network == "tcp" && segment > 0 {
		if a.address.Addr().Is6() {
			segment -= 20 // its header is that much longer
		}
		d.Control = tune(device, segment)
	}
	if from := netip.AddrPortFrom(source, 0); source.IsValid() && network == "tcp" {
		d.LocalAddr = net.TCPAddrFromAddrPort(from)
	} else if source.IsValid() {
		d.LocalAddr = net.UDPAddrFromAddrPort(from)
	}
	return d, nil
}

// route asks the system how it would get there, which sends nothing.
func (a *attempt) route(ctx context.Context) (string, error) {
	d, err := a.socket("udp")
	if err != nil {
		return "", err
	}
	conn, err := d.DialContext(ctx, "udp", a.address.String())
	if errors.Is(err, errNoSuchAddress) && a.options.Source != "" {
		return "", fault.Source.New(sourceHint, "%s is no address of this host", a.options.Source)
	}
	if err != nil {
		return "", fault.NoRoute.New("add a route, or pass --proxy or --source", "this host has no route to %s: %w", a.address.Addr(), bare(err))
	}
	defer conn.Close()
	from, _ := netip.ParseAddrPort(conn.LocalAddr().String())
	return fmt.Sprintf("from %s on %s", from.Addr(), interfaceOf(from.Addr())), nil
}

func (a *attempt) connect(ctx context.Context) (net.Conn, error) {
	d, err := a.socket("tcp")
	if err != nil {
		return nil, err
	}
	conn, err := d.DialContext(ctx, "tcp", a.address.String())
	var from string
	if err != nil || a.Trace != nil {
		var unrouted error
		from, unrouted = a.route(context.WithoutCancel(ctx))
		if unrouted != nil && err != nil {
			return nil, unrouted
		}
	}
	a.pass(doctor.Route, "to %s %s", a.address.Addr(), from)
	switch timeout, _ := errors.AsType[net.Error](err); {
	case err == nil:
		a.pass(doctor.TCP, "%s accepts", a.address)
		return conn, nil
	case errors.Is(err, errRefused):
		return nil, fault.Refused.New("check the URL's port, and that the balancer runs; a firewall may refuse in its name",
			"%s refuses a connection %s", a.address, from)
	case ctx.Err() != nil, timeout != nil && timeout.Timeout():
		return nil, fault.Timeout.New(
			"open the firewalls and security groups between the two, or pass --proxy",
			"%s does not answer a connection %s",
			a.address, from,
		)
	}
	return nil, fault.NoRoute.New("check that the address is right and up, and the routes and firewalls between the two",
		"%s cannot be reached %s: %w", a.address, from, bare(err))
}

// bare drops the addresses that the net package puts before a reason.
func bare(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

func addressesOf(device string) (own []netip.Addr) {
	link, err := net.InterfaceByName(device)
	if err != nil {
		return nil
	}
	all, _ := link.Addrs() // none, if it has just gone
	for _, address := range all {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && !prefix.Addr().IsLinkLocalUnicast() {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

func interfaceOf(address netip.Addr) string {
	links, _ := net.Interfaces() // it is only evidence
	for _, link := range links {
		if slices.Contains(addressesOf(link.Name), address) || address.IsLoopback() && link.Flags&net.FlagLoopback != 0 {
			return link.Name
		}
	}
	return "an unknown interface"
}
