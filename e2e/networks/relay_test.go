package networks

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
)

// serve handles each connection until the lab ends.
func serve(l *lab.Lab, listener net.Listener, handle func(net.Conn)) {
	ctx, stop := context.WithCancel(context.Background())
	var all sync.WaitGroup
	all.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			all.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				handle(conn)
			})
		}
	})
	l.Cleanup(func() {
		listener.Close()
		stop()
		all.Wait()
	})
}

func listen(l *lab.Lab) net.Listener {
	listener, err := net.Listen("tcp", l.Addr())
	l.Check(err)
	return listener
}

func dialFrom(source, to string) (net.Conn, error) {
	return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}, Timeout: lab.Patience}).Dial("tcp", to)
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

// splice copies both ways until either ends, and tells active of any data.
func splice(a, b net.Conn, active onWrite) {
	var both sync.WaitGroup
	for _, way := range [][2]net.Conn{{a, b}, {b, a}} {
		both.Go(func() {
			_, _ = io.Copy(way[0], io.TeeReader(way[1], active))
			a.Close()
			b.Close()
		})
	}
	both.Wait()
}

// startCutter stands in front of a balancer that lacks a limit, and resets a
// connection after that long: since its last byte if idle, or else since its start.
// It dials from the client's address, as a firewall leaves that alone.
func startCutter(l *lab.Lab, to string, limit time.Duration, idle bool) string {
	listener := listen(l)
	serve(l, listener, func(client net.Conn) {
		source, _, _ := net.SplitHostPort(client.RemoteAddr().String())
		server, err := dialFrom(source, to)
		if err != nil {
			return
		}
		cut := time.AfterFunc(limit, func() {
			if tcp, ok := client.(*net.TCPConn); ok {
				_ = tcp.SetLinger(0)
			}
			client.Close()
		})
		defer cut.Stop()
		splice(client, server, func() {
			if idle {
				cut.Reset(limit)
			}
		})
	})
	return listener.Addr().String()
}
