package natsd

import (
	"bytes"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/shared/bus"
)

// askPeers is where each node says, every second, which accounts it has.
const askPeers = "$SYS.REQ.CLAIMS.PACK"

// Supply gives the current edition to each node that has another, until system is closed. It takes the CA's system login.
//
// It answers as a peer would, and pushes nothing. A node takes a push even if that is older than what it has, but an
// answer only if it is not. So a replica of the CA that lags cannot undo a revocation.
func (a *Accounts) Supply(system *bus.Conn, current func() *Edition) error {
	_, err := system.Subscribe(askPeers, func(m *nats.Msg) {
		edition := current()
		if edition == nil || bytes.Equal(m.Data, edition.Sum()) {
			return
		}
		// The node asks again if either is lost.
		_ = m.Respond([]byte(a.main.public + "|" + edition.main))
		_ = m.Respond([]byte(a.system.public + "|" + edition.system))
	})
	return err
}
