package gateway

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type pipes struct {
	net.Listener
	next chan net.Conn
}

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.next; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func TestPendingConnectionsAreBoundedInNumberAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, refusals := pipes{next: make(chan net.Conn)}, make(chan error, 10)
		defer close(listener.next)
		p := &limitedListener{Listener: listener, limit: 2, plain: true, refuse: func(err error) { refusals <- err }}
		accepted := make(chan *pendingConn, 10)
		go func() {
			for conn, err := p.Accept(); err == nil; conn, err = p.Accept() {
				s, _ := conn.(*pendingConn)
				accepted <- s
			}
		}()
		dial := func() net.Conn {
			near, far := net.Pipe()
			listener.next <- far
			synctest.Wait()
			return near
		}
		closed := func(conn net.Conn) bool { return errors.Is(conn.SetDeadline(time.Time{}), io.ErrClosedPipe) }

		member := dial()
		(<-accepted).admit()
		first, second := dial(), dial()
		if said, _ := io.ReadAll(dial()); !strings.HasPrefix(string(said), "HTTP/1.1 503") || closed(first) {
			t.Errorf("one too many was told %q", said)
		}
		time.Sleep(slowAfter)
		if third := dial(); closed(third) || !closed(first) || closed(second) || len(refusals) != 2 {
			t.Error("a newcomer did not take the place of the oldest slow one")
		}
		time.Sleep(pendingTime + time.Second)
		if !closed(second) || closed(member) || p.oldestIfFull() != nil {
			t.Error("time ran out for a member, or not for a stranger")
		}
	})
}

func TestForwardedAddressIsBelievedOnlyFromTrustedProxies(t *testing.T) {
	g := &gateway{Config: Config{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}}
	for _, c := range []struct{ peer, header, want string }{
		{"192.0.2.1:1", "198.51.100.7", "192.0.2.1"},
		{"10.0.0.1:1", "203.0.113.9, 198.51.100.7, 10.0.0.2", "198.51.100.7"},
		{"10.0.0.1:1", "\x1b[2J", "10.0.0.1"},
		{"10.0.0.1:1", "fe80::1%\x1b[2J", "fe80::1"},
	} {
		r := &http.Request{RemoteAddr: c.peer, Header: http.Header{"X-Forwarded-For": {c.header}}}
		if got := g.addressOf(r).String(); got != c.want {
			t.Errorf("%q from %s: got %q, want %s", c.header, c.peer, got, c.want)
		}
	}
}
