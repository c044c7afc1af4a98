package tunnel_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

// nameServer answers for any name with the addresses that it was last given.
func nameServer(t *testing.T) (resolver *net.Resolver, set func(...string)) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	var records atomic.Pointer[[]string]
	var serving sync.WaitGroup
	serving.Go(func() {
		for buffer := make([]byte, 1500); ; {
			n, from, err := socket.ReadFrom(buffer)
			var m dnsmessage.Message
			if err != nil || m.Unpack(buffer[:n]) != nil {
				return
			}
			m.Response, m.Authoritative, m.Additionals = true, true, nil
			q := m.Questions[0]
			header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 3600}
			for _, text := range *records.Load() {
				if a := netip.MustParseAddr(text); a.Is4() && q.Type == dnsmessage.TypeA {
					m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: a.As4()}})
				} else if a.Is6() && q.Type == dnsmessage.TypeAAAA {
					m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: a.As16()}})
				}
			}
			answer, _ := m.Pack()
			_, _ = socket.WriteTo(answer, from)
		}
	})
	t.Cleanup(func() {
		socket.Close()
		serving.Wait()
	})
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "udp", socket.LocalAddr().String())
	}}, func(addresses ...string) { records.Store(&addresses) }
}

// serveAt returns the port. It needs an address that not every system has on loopback.
func serveAt(t *testing.T, host, port string, handler http.HandlerFunc) string {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		t.Skipf("SKIPPED: %v", err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		server.Close()
		serving.Wait()
	})
	_, port, _ = net.SplitHostPort(listener.Addr().String())
	return port
}

func relayOnce(ctx context.Context, d tunnel.Dialer, base string) error {
	conn, err := d.Relay(ctx, base)
	if err == nil {
		conn.Close()
	}
	return err
}

func TestEveryRecordIsTriedInTurn(t *testing.T) {
	var sick, silent atomic.Int64
	port := serveAt(t, "127.0.0.1", "0", echo(wire.Relay, nil))
	serveAt(t, "127.0.0.3", port, func(w http.ResponseWriter, _ *http.Request) {
		sick.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	serveAt(t, "127.0.0.4", port, func(_ http.ResponseWriter, r *http.Request) {
		silent.Add(1)
		<-r.Context().Done()
	})
	resolver, set := nameServer(t)
	d, base := dialer(t, tunnel.Options{Proxy: "none"}), "http://salt.test:"+port
	d.Resolver = resolver

	// Nothing listens at 127.0.0.2. The order is random, so dial until it was a bad one.
	set("127.0.0.2", "127.0.0.3", "127.0.0.1")
	for sick.Load() < 10 {
		check(t, relayOnce(t.Context(), d, base))
	}
	set("127.0.0.4", "127.0.0.1")
	for silent.Load() == 0 {
		ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
		check(t, relayOnce(ctx, d, base))
		cancel()
	}
	set("127.0.0.2", "127.0.0.3")
	if err := relayOnce(t.Context(), d, base); fault.CauseOf(err) != fault.NoGateway {
		t.Errorf("want the failure of the record that got furthest, got %v", err)
	}
	set()
	if err := relayOnce(t.Context(), d, base); fault.CauseOf(err) != fault.DNS {
		t.Errorf("a name with no record gave %v", err)
	}
}

func TestEitherIPVersionMayBeTheOneThatWorks(t *testing.T) {
	resolver, set := nameServer(t)
	set("127.0.0.1", "::1")
	d := dialer(t, tunnel.Options{Proxy: "none"})
	d.Resolver = resolver
	for _, hosts := range [][2]string{{"127.0.0.1", "::1"}, {"::1", "127.0.0.1"}} {
		port := serveAt(t, hosts[0], "0", echo(wire.Relay, nil))
		serveAt(t, hosts[1], port, http.NotFound)
		check(t, relayOnce(t.Context(), d, "http://salt.test:"+port))
	}
}

func TestSource(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("SKIPPED: only Linux has all of 127.0.0.0/8 on lo")
	}
	peers := make(chan string, 1)
	base := serve(t, nil, func(w http.ResponseWriter, r *http.Request) {
		peers <- r.RemoteAddr
		echo(wire.Relay, nil)(w, r)
	})
	for source, want := range map[string]string{"127.0.0.9": "127.0.0.9:", "lo": "127.0.0.1:"} {
		if err := relayOnce(t.Context(), dialer(t, tunnel.Options{Source: source}), base); err != nil {
			t.Errorf("%s: %v", source, err)
		} else if peer := <-peers; !strings.HasPrefix(peer, want) {
			t.Errorf("%s came from %s", source, peer)
		}
	}
	for _, source := range []string{"absent0", "::1", "198.51.100.7"} {
		if err := relayOnce(t.Context(), dialer(t, tunnel.Options{Source: source}), base); fault.CauseOf(err) != fault.Source {
			t.Errorf("%s gave %v", source, err)
		}
	}
}

func TestAProxysAnswerIsExplained(t *testing.T) {
	for answer, want := range map[string]fault.Cause{
		"HTTP/1.1 407 No\r\n\r\n": fault.ProxyAuth,
		"HTTP/1.0 401 No\r\n\r\n": fault.ProxyAuth,
		"HTTP/1.1 403 No\r\n\r\n": fault.ProxyRefused,
		"SSH-2.0\r\n":             fault.ProxyUnreachable,
	} {
		proxy := serve(t, nil, func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, answer)
				conn.Close()
			}
		})
		d := dialer(t, tunnel.Options{Proxy: strings.Replace(proxy, "//", "//ann:sesame@", 1), NoProxy: "other.test"})
		if err := relayOnce(t.Context(), d, "https://salt.test"); fault.CauseOf(err) != want || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q gave %v, want %s", answer, err, want)
		}
	}
}
