// Package wire is the protocol between a shim and a gateway.
//
// The WebSocket carries a stream of bytes, inside TLS if it is nested. Each
// frame is a 4-byte big-endian length and a MessagePack map with one entry,
// whose key says what it is. Both sides skip keys and fields that they do not
// know, which is how the protocol grows.
//
// The shim sends Hello; the gateway answers Welcome or Close. After that either
// may send at any time. The gateway can read nothing that a frame carries for
// or from a bridge: package message describes those bytes.
package wire

import (
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Where and how a shim dials.
const (
	ConnectPath = "/v1/connect"
	RelayPath   = "/v1/ca"
	ShimPath    = "/v1/shim/" // and a program's SHA-256

	Direct = "saltgate.v1.direct" // the gateway ended TLS and saw the client's certificate
	Nested = "saltgate.v1.nested" // mutual TLS 1.3 runs inside the WebSocket
	Relay  = "saltgate.v1.ca"     // TLS to the CA runs inside the WebSocket

	// CauseHeader holds the fault.Cause for which a gateway refuses an upgrade.
	CauseHeader = "Saltgate-Cause"
)

// Values that the protocol fixes.
const (
	Version  = 1
	MaxFrame = 64 << 10

	// Heartbeat is the longest that a side stays silent. Balancers count only
	// data frames as activity, so WebSocket pings would not do.
	Heartbeat = 15 * time.Second
	// Silence is how long a side waits for a frame before it gives up.
	Silence = 40 * time.Second

	// JobWindow is how many jobs a gateway sends ahead of the shim's Taken.
	JobWindow = 64
	// MaxCalls is how many Calls and Fetches a shim may have unanswered.
	MaxCalls = 64
	// CallTimeout is when a gateway answers a Call with an error of its own.
	CallTimeout = 10 * time.Second
	// CallHold is how long it may first hold one that begins a request, while the bridge is behind.
	CallHold = Silence
	// MaxQuiet bounds Hello.Quiet.
	MaxQuiet = 2 * time.Hour
)

// Frame has exactly one field set, or none if it is of a later release.
type Frame struct {
	// From the shim.
	Hello *Hello `msgpack:"hello,omitempty"`
	Call  *Call  `msgpack:"call,omitempty"`
	Fetch *Fetch `msgpack:"fetch,omitempty"`
	Taken *Taken `msgpack:"taken,omitempty"`

	// From the gateway.
	Welcome  *Welcome `msgpack:"welcome,omitempty"`
	Manifest []byte   `msgpack:"manifest,omitempty"` // the CA's record, whenever it changes
	Bridges  *Bridges `msgpack:"bridges,omitempty"`
	Job      *Job     `msgpack:"job,omitempty"`
	Cancel   []byte   `msgpack:"cancel,omitempty"` // id of a job already sent, to drop if it still waits
	Answer   *Answer  `msgpack:"answer,omitempty"`
	Notice   *Reason  `msgpack:"notice,omitempty"` // for the shim's log
	Move     *Reason  `msgpack:"move,omitempty"`   // connect anew, then close this connection

	// From either.
	Ping  *Ping   `msgpack:"ping,omitempty"`
	Close *Reason `msgpack:"close,omitempty"` // the last frame
}

// Hello opens a connection, and comes again when the minion changes. Who speaks is in
// the certificate, not here.
type Hello struct {
	Version  int    `msgpack:"version"`          // the highest that the shim knows
	Instance string `msgpack:"instance"`         // random, and kept only across a move; two at once mean a clone
	Cursor   []byte `msgpack:"cursor,omitempty"` // id of the last job dealt with; a hint
	Software string `msgpack:"software,omitempty"`
	Salt     string `msgpack:"salt,omitempty"` // the minion's version, once known

	MinionDown bool `msgpack:"minion_down,omitempty"` // no daemon listens for jobs
	// Reported says that the ledger has the verdict of every job from before this connection.
	Reported bool `msgpack:"reported,omitempty"`
	// Skew is how far the host's clock is ahead, once the shim knows that it is wrong.
	Skew time.Duration `msgpack:"skew,omitempty"`
	// Notice is what an operator should know of the host, although it works.
	Notice string `msgpack:"notice,omitempty"`
	// RolledBack says when and why the shim's latest upgrade was rolled back, if it was.
	RolledBack string `msgpack:"rolled_back,omitempty"`
	// Probe is a doctor's: it gets no job, is not the minion's presence, and ends soon.
	Probe bool `msgpack:"probe,omitempty"`
	// Quiet is an admin's: for this many seconds the gateway sends nothing, and
	// then it answers one Ping.
	Quiet int `msgpack:"quiet,omitempty"`
}

// NoticeDiskFull is the Notice of a host that has no room for the shim's files.
const NoticeDiskFull = "its disk is full"

// Welcome admits a shim.
type Welcome struct {
	Version int       `msgpack:"version"` // the one in use
	Time    time.Time `msgpack:"time"`    // tells a shim to ask for the time again; never trusted
	Region  string    `msgpack:"region,omitempty"`
}

// Bridges lists the fleet's live bridges, whenever that changes.
type Bridges struct {
	Live []Bridge `msgpack:"live"`
}

// Bridge is one live bridge.
type Bridge struct {
	ID     string `msgpack:"id"`
	Boot   string `msgpack:"boot"` // random for each process
	Region string `msgpack:"region,omitempty"`
	Ready  bool   `msgpack:"ready"`          // it takes new requests
	Warm   bool   `msgpack:"warm,omitempty"` // its master has the fleet's mine and grains
	Up     bool   `msgpack:"up,omitempty"`   // its master answers, so it takes returns of its own jobs

	Shortcuts bool `msgpack:"shortcuts,omitempty"` // a shim may read files ahead, and send events in batches
}

// Job is a signed head and a sealed body. A large body is left out, and the
// shim fetches its pieces.
type Job struct {
	Head []byte `msgpack:"head"`
	Sig  []byte `msgpack:"sig"`
	Body []byte `msgpack:"body,omitempty"`
}

// Taken says that the shim has dealt with more jobs, and has room for as many.
type Taken struct {
	Jobs int `msgpack:"jobs"`
}

// Call takes one piece of a request to a bridge. One Answer follows.
type Call struct {
	ID     uint64 `msgpack:"id"`
	Bridge string `msgpack:"bridge"`
	Body   []byte `msgpack:"body"`
}

// Fetch asks for one piece of a large job. One Answer follows.
type Fetch struct {
	ID    uint64 `msgpack:"id"`
	Job   []byte `msgpack:"job"`
	Index int    `msgpack:"index"`
}

// Answer ends a Call or Fetch.
type Answer struct {
	ID    uint64 `msgpack:"id"`
	Body  []byte `msgpack:"body,omitempty"`
	Error string `msgpack:"error,omitempty"` // the gateway could not get an answer

	Cause fault.Cause `msgpack:"cause,omitempty"`
}

// Ping keeps the connection busy.
type Ping struct {
	Answer bool `msgpack:"answer,omitempty"` // send a Ping back at once
}

// Reason explains something to a person.
type Reason struct {
	Text string `msgpack:"text"`
	Hint string `msgpack:"hint,omitempty"`

	Cause fault.Cause `msgpack:"cause,omitempty"`
}

// ReasonOf puts err in a frame.
func ReasonOf(err error) *Reason { return &Reason{err.Error(), fault.Hint(err), fault.CauseOf(err)} }

// Err returns the reason as an error, cut to a length that suits a log.
func (r *Reason) Err() error {
	return r.Cause.New(r.Hint[:min(len(r.Hint), 300)], "%.600s", r.Text)
}
