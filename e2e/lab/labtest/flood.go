package labtest

import (
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// FloodUntilCut sends roll calls, as a hostile bridge might, until NATS has closed its connection.
func FloodUntilCut(l *lab.Lab, conn *bus.Conn, fleet string) {
	l.Helper()
	l.Until("the flood is shut out", func() error {
		for range 500 {
			_ = conn.Publish(bus.RollCall(fleet), nil) // it fails once it has been
		}
		return lab.Unless(!conn.IsConnected(), "it is connected")
	})
}
