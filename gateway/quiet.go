package gateway

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// maxIdleTests bounds the connections with which admins measure a balancer.
const maxIdleTests = 64

// serveIdleTest sends nothing until the admin does, so that `saltgate doctor` sees
// how long the balancer bears that.
func (g *gateway) serveIdleTest(conn *wire.Conn, socket *pendingConn, hello wire.Hello) error {
	select {
	case g.quiet <- struct{}{}:
		defer func() { <-g.quiet }()
	default:
		return fault.New("wait for the other doctors to end", "%d connections are being kept silent already", maxIdleTests)
	}
	socket.admit()
	defer context.AfterFunc(g.life, conn.Close)()
	defer conn.Close()
	if err := conn.Send(g.welcome()); err != nil {
		return nil //nolint:nilerr // the doctor sees it, and nobody else need
	}
	conn.Hush(time.Duration(min(max(hello.Quiet, 0), int(wire.MaxQuiet.Seconds()))) * time.Second)
	frame, _ := conn.ReadFromShim()
	if frame.Ping != nil {
		_ = conn.Send(wire.Frame{Ping: &wire.Ping{}}) // the doctor sees a failure
		_, _ = conn.ReadFromShim()                    // the doctor closes first, so that the answer is not cut short
	}
	return nil
}
