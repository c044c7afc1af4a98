package message

import (
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// Op is what a Step asks for.
type Op string

// An exchange is Send for each piece of the request, Poll for each piece of the
// reply, then Done if the bridge still holds it. A request of one piece needs
// no first Poll. Any step may be repeated, through any gateway.
const (
	Send Op = "send"
	Poll Op = "poll"
	Done Op = "done"
)

// Step is the body of a wire.Call.
type Step struct {
	Op       Op         `msgpack:"op"`
	Exchange ExchangeID `msgpack:"exchange"`
	Index    int        `msgpack:"index,omitempty"`
	Epoch    uint32     `msgpack:"epoch,omitempty"` // of the fleet's key; with piece 0
	Head     []byte     `msgpack:"head,omitempty"`  // with piece 0
	Data     []byte     `msgpack:"data,omitempty"`

	Box seal.BoxKey `msgpack:"box,omitempty"` // with piece 0 of a request in a session
}

// fieldsSize is about what a Step or a Progress takes beside its head and data.
const fieldsSize = 96

// Encode returns s as a call's body.
func (s Step) Encode() []byte {
	return pack.Append(make([]byte, 0, fieldsSize+len(s.Box)+len(s.Head)+len(s.Data)), s)
}

// Begins reports whether a packed Step is the first of its exchange.
func Begins(step []byte) bool {
	s, _ := pack.Decode[struct { // the bridge says what is wrong with it
		Op    Op  `msgpack:"op"`
		Index int `msgpack:"index"`
	}](step)
	return s.Op == Send && s.Index == 0
}

// State is how an exchange stands. It is not authenticated, so a shim does
// nothing on a state's word that would be unsafe if a gateway had made it up.
type State string

// The states.
const (
	Stored  State = "stored"  // the piece has arrived
	Pending State = "pending" // the master is at work: poll again
	Data    State = "data"    // here is a piece of the reply
	Busy    State = "busy"    // no room: repeat the step later
	Gone    State = "gone"    // the bridge does not have this exchange, and will not start it
)

// Progress is the body of a wire.Answer to a Call.
type Progress struct {
	State  State  `msgpack:"state"`
	Reason string `msgpack:"reason,omitempty"`
	Head   []byte `msgpack:"head,omitempty"` // with piece 0
	Data   []byte `msgpack:"data,omitempty"`
}

// Encode returns p as an answer's body.
func (p Progress) Encode() []byte {
	return pack.Append(make([]byte, 0, fieldsSize+len(p.Head)+len(p.Data)), p)
}
