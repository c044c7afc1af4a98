//go:build linux

package doctor

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// relay passes TCP on until it is cut.
type relay struct {
	addr string
	cut  func()
}

// startRelay forgets a connection that is silent for idle, as a NAT does: it
// passes nothing more, and tells neither end. An idle of 0 forgets none.
func startRelay(l *lab.Lab, host, to string, idle time.Duration) relay {
	l.Helper()
	listener, err := net.Listen("tcp", host+":0")
	l.Check(err)
	var workers sync.WaitGroup
	over := make(chan struct{})
	workers.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to)
			if err != nil {
				near.Close()
				continue
			}
			var mu sync.Mutex
			last := time.Now()
			remembered := func() bool {
				mu.Lock()
				defer mu.Unlock()
				if idle > 0 && time.Since(last) > idle {
					return false
				}
				last = time.Now()
				return true
			}
			pass := func(from, to net.Conn) {
				defer to.Close()
				for data := make([]byte, 32<<10); ; {
					n, err := from.Read(data)
					if err != nil {
						return
					}
					if remembered() {
						_, _ = to.Write(data[:n]) // its reader sees a failure
					}
				}
			}
			workers.Go(func() { pass(near, far) })
			workers.Go(func() { pass(far, near) })
			workers.Go(func() { <-over; near.Close(); far.Close() })
		}
	})
	r := relay{listener.Addr().String(), sync.OnceFunc(func() { listener.Close(); close(over); workers.Wait() })}
	l.Cleanup(r.cut)
	return r
}

// haproxy returns the address of a real one in front of backend.
func (s *scene) haproxy(host, mode, backend, rules string) string {
	s.Helper()
	labtest.Need(s.t, "haproxy")
	addr, path := fmt.Sprint(host, ":", s.Port()), s.Path("haproxy.cfg")
	s.Write(
		path,
		fmt.Sprintf(
			"global\n maxconn 100\n nbthread 1\nlisten saltgate\n mode %s\n bind %s\n retries 0\n"+
				" timeout connect 2s\n timeout client 30s\n timeout server 30s\n %s\n server gateway %s\n",
			mode, addr, rules, backend,
		),
	)
	s.Daemon("haproxy", "haproxy", "-db", "-f", path).Start()
	s.Until("HAProxy listens", func() error {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return addr
}

// answering returns the address of a web server or proxy with one answer.
func answering(l *lab.Lab, status int) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Proxy-Authenticate", `Basic realm="office"`)
		w.WriteHeader(status)
	}))
	l.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// mute returns an address that takes connections, and never reads or writes.
func mute(l *lab.Lab) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	l.Check(err)
	l.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

// startResolver runs one that knows no name.
func startResolver(l *lab.Lab, host string) {
	conn, err := net.ListenPacket("udp", host+":53")
	l.Check(err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for data := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(data)
			if err != nil {
				return
			}
			var m dnsmessage.Message
			if m.Unpack(data[:n]) == nil {
				m.Response, m.RecursionAvailable, m.RCode = true, true, dnsmessage.RCodeNameError
				answer, _ := m.Pack()
				_, _ = conn.WriteTo(answer, from) // it asks again
			}
		}
	})
	l.Cleanup(func() { conn.Close(); serving.Wait() })
}
