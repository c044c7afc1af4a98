package gateway

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// maxQuiet bounds the connections with which admins measure a balancer.
const maxQuiet = 64

// keepQuiet sends nothing until the admin does, so that `saltgate doctor` sees
// how long the balancer bears that.
func (g *gateway) keepQuiet(conn *wire.Conn, socket *stranger, hello wire.Hello) error {
	select {
	case g.quiet <- struct{}{}:
		defer func() { <-g.quiet }()
	default:
		return fault.New("wait for the other doctors to end", "%d connections are being kept silent already", maxQuiet)
	}
	socket.admit()
	defer context.AfterFunc(g.life, conn.Close)()
	defer conn.Close()
	if conn.Send(g.welcome()) != nil {
		return nil //nolint:nilerr // the doctor sees it, and nobody else need
	}
	conn.Hush(time.Duration(min(max(hello.Quiet, 0), int(wire.MaxQuiet.Seconds()))) * time.Second)
	if f, _ := conn.ReadFromShim(); f.Ping != nil && conn.Send(wire.Frame{Ping: &wire.Ping{}}) == nil {
		_, _ = conn.ReadFromShim() // the doctor closes first, so that the answer is not cut short
	}
	return nil
}
