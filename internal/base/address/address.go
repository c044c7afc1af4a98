// Package address checks the form of network addresses when they are read, so that a mistake is named
// before it goes into a token or a manifest. It looks nothing up, and keeps no state.
package address

import (
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
)

var (
	hostName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_-]*(\.[\pL\pN_-]+)*\.?$`)
	likeIP   = regexp.MustCompile(`^[0-9]+\.[0-9.:/]*$|::`)
	numeric  = regexp.MustCompile(`^[0-9.]+$`)
)

// isHost reports whether text is an IP address or a host's name. A mistyped IPv4 address is neither.
func isHost(text string) bool {
	if _, err := netip.ParseAddr(text); err == nil {
		return true
	}
	return hostName.MatchString(text) && !numeric.MatchString(text)
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

// CheckHost reports why text is no IP address or host name.
func CheckHost(text string) error {
	if !isHost(text) {
		return fault.New("write it like n1.internal or 10.0.0.5, with no port", "%s is not a host's name or IP address", Quote(text))
	}
	return nil
}

// CheckHostPort reports why text cannot be dialled.
func CheckHostPort(text string) error {
	host, port, err := net.SplitHostPort(text)
	if err != nil || host != "" && !isHost(host) || !isPort(port) {
		const hint = "write it like host.internal:4607 or [2001:db8::5]:4607, with a port from 1 to 65535"
		return fault.New(hint, "%s is not a host and a port", Quote(text))
	}
	return nil
}

// CheckListen reports why text cannot be listened on. Port 0 stands for any free one.
func CheckListen(text string) error {
	host, port, err := net.SplitHostPort(text)
	if err != nil || host != "" && !isHost(host) || port != "0" && !isPort(port) {
		return fault.New("write it like 127.0.0.1:8443, or :8443 for every interface", "%s is not an address to listen on", Quote(text))
	}
	return nil
}

// CheckSource reports why text is neither an IP address nor what could be the name of an interface.
func CheckSource(text string) error {
	if _, err := netip.ParseAddr(text); err != nil && likeIP.MatchString(text) {
		return fault.New("write it like 10.0.0.5 or eth1, with no port or mask", "%s is not an IP address or an interface", Quote(text))
	}
	return nil
}

// ParseURL reads a URL that has one of the schemes, a sound host, and a sound port if it has any.
func ParseURL(text string, schemes ...string) (u *url.URL, ok bool) {
	u, err := url.Parse(text)
	if err != nil || !slices.Contains(schemes, u.Scheme) || !isHost(u.Hostname()) || strings.ContainsRune(text, ' ') {
		return nil, false
	}
	if u.Port() != "" && !isPort(u.Port()) {
		return nil, false
	}
	return u, true
}

// CheckHTTP reports why text is no URL of a web server.
func CheckHTTP(text string) error {
	if _, ok := ParseURL(text, "http", "https"); !ok {
		return fault.New("write it like http://host or https://host:8443", "%s is not an HTTP URL", Quote(text))
	}
	return nil
}

// CheckNATS reports why text is no URL of a NATS node. As in NATS's own tools, the scheme and the port may be left out.
func CheckNATS(text string) error {
	full := text
	if !strings.Contains(text, "://") {
		full = "tls://" + text
	}
	u, ok := ParseURL(full, "tls", "nats", "ws", "wss")
	if !ok || u.User != nil {
		return fault.New("write it like tls://n1.internal:4222", "%s is not the URL of a NATS node", Quote(text))
	}
	return nil
}

// ParseNetwork reads a network in CIDR form, or one address.
func ParseNetwork(text string) (netip.Prefix, error) {
	if ip, err := netip.ParseAddr(text); err == nil {
		return ip.Prefix(ip.BitLen())
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return network, fault.New("write it like 10.0.0.0/8", "%s is not a network", Quote(text))
	}
	return network, nil
}

var login = regexp.MustCompile(`^(\w+://)?.*@`)

// Quote returns an address for a message, without any user name and password in it.
func Quote(text string) string {
	const longest = 100
	runes := []rune(login.ReplaceAllString(text, "${1}...@"))
	return strconv.Quote(string(runes[:min(len(runes), longest)]))
}
