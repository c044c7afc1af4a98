//go:build unix

package zmtp

import (
	"net"
	"runtime"
	"testing"
)

func TestAPoolReusesOnlyAConnectionThatIsOpen(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	accepted := make(chan net.Conn, 2)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = Handshake(conn, Router, 1)
			accepted <- conn
		}
	}()
	var p Pool
	defer p.Close()
	use := func() *Conn {
		c, err := p.Get(t.Context(), listener.Addr().String(), 1)
		if err != nil {
			t.Fatal(err)
		}
		p.Put(listener.Addr().String(), c)
		return c
	}
	first := use()
	if use() != first {
		t.Error("it dialled again")
	}
	(<-accepted).Close()
	for quiet(first.conn) {
		runtime.Gosched()
	}
	if use() == first {
		t.Fatal("it gave a connection that the peer has closed")
	}
	(<-accepted).Close()
}
