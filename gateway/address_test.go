package gateway

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/pires/go-proxyproto"
)

func TestOnlyAListedBalancerNamesTheClient(t *testing.T) {
	v2 := func(from net.Addr, tlvs ...proxyproto.TLV) string {
		header := proxyproto.HeaderProxyFromAddrs(2, from, from)
		if err := header.SetTLVs(tlvs); err != nil {
			t.Fatal(err)
		}
		text, err := header.Format()
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	const v1, peer, malformed = "PROXY TCP4 198.51.100.7 192.0.2.1 1 443\r\n", "127.0.0.1", ""
	const listed, unlisted = "127.0.0.1/32", "127.0.0.2/32"
	four, six := &net.TCPAddr{IP: net.ParseIP("198.51.100.7")}, &net.TCPAddr{IP: net.ParseIP("2001:db8::7")}
	for _, c := range []struct {
		name, trusted   string
		proxyProtocol   bool
		preamble, wants string
	}{
		{"version 1", listed, true, v1, "198.51.100.7"},
		{"version 1 from a dual-stack socket", listed, true, "PROXY TCP6 ::ffff:198.51.100.7 ::ffff:192.0.2.1 1 443\r\n", "198.51.100.7"},
		{"version 1 with no address", listed, true, "PROXY UNKNOWN\r\n", peer},
		{"version 2", listed, true, v2(four), "198.51.100.7"},
		{"version 2 and IPv6", listed, true, v2(six), "2001:db8::7"},
		{
			"version 2 with extensions", listed, true,
			v2(four, proxyproto.TLV{Type: 0xea, Value: []byte("\x01vpce-0123")}, proxyproto.TLV{Type: 4, Value: make([]byte, 600)}),
			"198.51.100.7",
		},
		{"version 2 with no address", listed, true, v2(nil), peer},
		{"version 2 from a Unix socket", listed, true, v2(&net.UnixAddr{Net: "unix", Name: "/a"}), peer},
		{"no header", listed, true, "", peer},
		{"a broken header", listed, true, "PROXY TCP4 nonsense\r\n", malformed},
		{"version 1, unlisted", unlisted, true, v1, malformed},
		{"version 2, unlisted", unlisted, true, v2(four), malformed},
		{"no header, unlisted", unlisted, true, "", peer},
		{"X-Forwarded-For", listed, false, "", "203.0.113.9"},
		{"X-Forwarded-For, unlisted", unlisted, false, "", peer},
		{"version 1, not asked for", listed, false, v1, malformed},
	} {
		t.Run(c.name, func(t *testing.T) {
			g := &gateway{Config: Config{TrustedProxies: []netip.Prefix{netip.MustParsePrefix(c.trusted)}, ProxyProtocol: c.proxyProtocol}}
			echo := func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, g.addressOf(r)) } //nolint:gosec // it is an IP address
			s := httptest.NewUnstartedServer(http.HandlerFunc(echo))
			s.Config.ConnContext = withSocket
			if c.proxyProtocol {
				s.Listener = proxied{s.Listener, g.trusts}
			}
			s.Start()
			defer s.Close()
			conn, err := net.Dial("tcp", s.Listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			fmt.Fprint(conn, c.preamble, "GET / HTTP/1.0\r\nX-Forwarded-For: 203.0.113.9\r\n\r\n")
			var got []byte
			if resp, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
				defer resp.Body.Close()
				if resp.StatusCode == http.StatusOK {
					got, _ = io.ReadAll(resp.Body)
				}
			}
			if string(got) != c.wants {
				t.Errorf("got %q, want %q", got, c.wants)
			}
		})
	}
}
