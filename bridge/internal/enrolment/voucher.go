package enrolment

import (
	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Voucher tells the CA whether the master has accepted a minion's own key, which lets that minion be adopted.
type Voucher struct {
	Adopt  bool // if false, it vouches for nobody
	Self   identity.Source
	KeyDir *keydir.Dir
	Master *master.Client
	Conn   *bus.Conn
}

// Answer takes one question from NATS.
func (v Voucher) Answer(m *nats.Msg) {
	question, err := bus.Decode[bus.Question](m.Data)
	if err != nil || len(question.Nonce) > 64 || identity.CheckID(question.Minion) != nil {
		return
	}
	self := v.Self()
	accepted := v.Adopt && v.KeyDir.HasMaster() && keydir.HasAccepted(v.Master.Config(), question.Minion, question.Finger)
	data, err := bus.Vouch{Question: question, Bridge: self.Name.ID, Accepted: accepted}.Sign(self.Key)
	if err == nil {
		_ = v.Conn.Publish(bus.Vouches(self.Name.Fleet, question.Nonce), data) // or the minion asks again
	}
}
