package bus

import (
	"crypto/ecdsa"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt/target"
)

// Format is the version of the messages here. New fields do not change it.
const Format = 1

const (
	// AdvertEvery is how often gateways and bridges say that they are alive.
	AdvertEvery = 2 * time.Second
	// AdvertLife is how long one is believed.
	AdvertLife = 7 * time.Second
)

type envelope[T any] struct {
	Format int `msgpack:"format"`
	Body   T   `msgpack:"body"`
}

// Encode packs a message with its format.
func Encode[T any](v T) []byte { return pack.Encode(envelope[T]{Format, v}) }

// Decode reverses Encode.
func Decode[T any](data []byte) (T, error) {
	e, err := pack.Decode[envelope[T]](data)
	if err == nil && e.Format != Format {
		err = fmt.Errorf("message format %d is unknown to this release", e.Format)
	}
	return e.Body, err
}

// JobMessage is a job, or the cancellation of an earlier one.
type JobMessage struct {
	Job    *wire.Job      `msgpack:"job,omitempty"`
	Target target.Hint    `msgpack:"target"`
	Cancel *message.JobID `msgpack:"cancel,omitempty"`
}

// BridgeAdvert is a bridge's state.
type BridgeAdvert struct {
	Bridge   wire.Bridge `msgpack:"bridge"`
	Time     time.Time   `msgpack:"time"`
	Why      string      `msgpack:"why,omitempty"`    // it is not ready
	Notice   string      `msgpack:"notice,omitempty"` // what an operator should do, though it is ready
	Files    bool        `msgpack:"files,omitempty"`
	Gone     bool        `msgpack:"gone,omitempty"`
	Software string      `msgpack:"software"`
	Counters Counters    `msgpack:"counters"`
	Survey   Survey      `msgpack:"survey"`

	// MasterStarted tells one run of its master from the next. It is zero while the master is down.
	MasterStarted time.Time `msgpack:"master_started,omitempty"`
	// Leaving says that it has been told to stop, though it may still be ready.
	Leaving bool `msgpack:"leaving,omitempty"`
	// TakesCopies says that its master shows the other masters' events.
	TakesCopies bool `msgpack:"takes_copies,omitempty"`

	// Cause and Hint go with Why.
	Cause fault.Cause `msgpack:"cause,omitempty"`
	Hint  string      `msgpack:"hint,omitempty"`
	// Since is when Why last changed.
	Since time.Time `msgpack:"since,omitempty"`
	// JobWait is how long the oldest of its master's jobs has been waiting for NATS.
	JobWait time.Duration `msgpack:"job_wait,omitempty"`
}

// Survey sums up the files that a master served at the last look.
type Survey struct {
	Round   int    `msgpack:"round" json:"round" jsonschema:"Counts the looks that were asked for, and have ended."`
	Files   int    `msgpack:"files" json:"files"`
	Digest  string `msgpack:"digest" json:"digest,omitempty"`
	Problem string `msgpack:"problem,omitempty" json:"problem,omitempty"`
	// From and To are the ends of a time, by the bridge's clock, in which every look gave this Digest.
	From time.Time `msgpack:"from,omitempty" json:"-"`
	To   time.Time `msgpack:"to,omitempty" json:"-"`
}

// Counters counts, by reason, what a process has dropped or refused.
type Counters map[string]uint64

const advertLabel seal.Label = "bridge advert"

// Sign packs the advert so that no other login can speak for this bridge.
func (a BridgeAdvert) Sign(key *ecdsa.PrivateKey) ([]byte, error) { return signAs(key, advertLabel, a) }

// OpenBridgeAdvert verifies an advert against the keys of active members.
func OpenBridgeAdvert(subject string, data []byte, keyOf func(identity.Name) seal.PublicKey) (BridgeAdvert, error) {
	return openFrom(subject, data, advertLabel, keyOf, func(a BridgeAdvert) string { return a.Bridge.ID })
}

type signed struct {
	Body []byte `msgpack:"advert"`
	Sig  []byte `msgpack:"sig"`
}

func signAs[T any](key *ecdsa.PrivateKey, label seal.Label, v T) ([]byte, error) {
	packed := pack.Encode(v)
	sig, err := seal.Sign(key, label, packed)
	return Encode(signed{packed, sig}), err
}

func openFrom[T any](
	subject string, data []byte, label seal.Label, keyOf func(identity.Name) seal.PublicKey, bridge func(T) string,
) (v T, err error) {
	s, err := Decode[signed](data)
	if err == nil {
		v, err = pack.Decode[T](s.Body)
	}
	if err != nil {
		return v, err
	}
	return v, keyOf(identity.Name{Role: identity.Bridge, Fleet: FleetOf(subject), ID: bridge(v)}).Verify(label, s.Body, s.Sig)
}

// GatewayAdvert is a gateway's state.
type GatewayAdvert struct {
	ID          string    `msgpack:"id"`
	Boot        string    `msgpack:"boot"`
	Started     time.Time `msgpack:"started,omitempty"`
	Region      string    `msgpack:"region,omitempty"`
	Ready       bool      `msgpack:"ready"`
	Gone        bool      `msgpack:"gone,omitempty"`
	Connections int       `msgpack:"connections"`
	Software    string    `msgpack:"software"`
	Counters    Counters  `msgpack:"counters"`
	// ByFleet counts the connections of each fleet that has any.
	ByFleet Counters `msgpack:"by_fleet,omitempty"`
	// Requests is how many a second each fleet has lately made, as its quota counts them.
	Requests Counters `msgpack:"requests,omitempty"`
	// Asked is, for each fleet, the Weight of what its bridges may send for all the calls of this process that they have answered.
	Asked Counters `msgpack:"asked,omitempty"`

	Time time.Time `msgpack:"time,omitempty"`
	// Why says why it is not ready.
	Why *wire.Reason `msgpack:"why,omitempty"`
}

// CAAdvert is the state of one replica of the CA.
type CAAdvert struct {
	Boot     string `msgpack:"boot"`
	Gone     bool   `msgpack:"gone,omitempty"`
	DiskFree int64  `msgpack:"disk_free"`
	// HoldsNATS says that the streams are on that disk.
	HoldsNATS bool `msgpack:"holds_nats,omitempty"`
	// LostNodes names the nodes of a cluster that do not keep their copy of the roster up.
	LostNodes  []string    `msgpack:"lost_nodes,omitempty"`
	BrokenWays []BrokenWay `msgpack:"broken_ways,omitempty"`
}

// BrokenWay is a URL of the gateways that has worked, and leads to none now.
type BrokenWay struct {
	URL string      `msgpack:"url"`
	Why wire.Reason `msgpack:"why"`
}

// MessageWeight is how many bytes cost NATS about as much as one more message.
const MessageWeight = 16 << 10

// Weight puts traffic into one number.
func Weight(messages, bytes int64) uint64 { return uint64(max(0, messages*MessageWeight+bytes)) }

// Join is one connection's claim to its minion's jobs. Gateways exchange them, so that only one host gets those.
type Join struct {
	Minion   string    `msgpack:"minion"`
	Instance string    `msgpack:"instance"`
	Since    time.Time `msgpack:"since,omitempty"`
	Holds    bool      `msgpack:"holds,omitempty"` // it gets the jobs now
	Alive    bool      `msgpack:"alive,omitempty"` // its shim has just answered a ping
}

// Sighting is what one gateway process knows of one minion.
type Sighting struct {
	Boot string `msgpack:"boot"`
	// Connections are the live ones or, if Left is set, the last one.
	Connections []Connection `msgpack:"connections"`
	Left        time.Time    `msgpack:"left,omitempty"`
	Why         string       `msgpack:"why,omitempty"`
	Cause       fault.Cause  `msgpack:"cause,omitempty"`
	// Refused says that the host has its key, and was turned away only because it is suspended.
	Refused bool `msgpack:"refused,omitempty"`
}

// Connection is one connection of a shim.
type Connection struct {
	Instance string    `msgpack:"instance"`
	Address  string    `msgpack:"address"`
	Since    time.Time `msgpack:"since"`
	Software string    `msgpack:"software"`
	Salt     string    `msgpack:"salt"`
	Cloned   bool      `msgpack:"cloned,omitempty"` // it answered after another instance had joined

	MinionDown bool `msgpack:"minion_down,omitempty"`
	Reported   bool `msgpack:"reported,omitempty"` // as in wire.Hello

	Standby bool          `msgpack:"standby,omitempty"` // it is cloned, and another host gets the jobs
	Skew    time.Duration `msgpack:"skew,omitempty"`    // as in wire.Hello
	Notice  string        `msgpack:"notice,omitempty"`  // as in wire.Hello

	RolledBack string `msgpack:"rolled_back,omitempty"` // as in wire.Hello

	Changed int64 `msgpack:"changed,omitempty"` // the Unix time at which the host last fell ill or recovered
}

// StoredFacts is a minion's SignedFacts, sealed under a secret of its fleet.
type StoredFacts struct {
	Epoch  uint32 `msgpack:"epoch"`
	Sealed []byte `msgpack:"sealed"`
	// More lists the topics that hold the rest of Sealed, if that does not fit one message.
	More []message.Topic `msgpack:"more,omitempty"`
}

// LedgerKind says which fields of a LedgerEntry are set.
type LedgerKind string

// The kinds of entry.
const (
	JobEntry     LedgerKind = "job"     // Job, Bridge, Issued, Expires, Target
	TargetsEntry LedgerKind = "targets" // Minions: some of those whom the master expects
	ReceiptEntry LedgerKind = "receipt" // Minions: some of those with this Receipt
	CancelEntry  LedgerKind = "cancel"  // nothing
	PollEntry    LedgerKind = "poll"    // nothing; Salt has asked the minions whether they still run the job
	RefusalEntry LedgerKind = "refusal" // Job, which a quota has kept from being queued
)

// MinionsPerEntry keeps a LedgerEntry within NATS's limit, whatever the ids.
const MinionsPerEntry = 1000

// LedgerEntry is one fact about a job, for `saltgate jobs`.
type LedgerEntry struct {
	Job     *message.JobID   `msgpack:"job,omitempty"`
	Bridge  string           `msgpack:"bridge,omitempty"`
	Issued  time.Time        `msgpack:"issued,omitempty"`
	Expires time.Time        `msgpack:"expires,omitempty"`
	Target  *target.Hint     `msgpack:"target,omitempty"`
	Minions []string         `msgpack:"minions,omitempty"`
	Receipt *message.Receipt `msgpack:"receipt,omitempty"`
	// Accepted names the master's own note of the job, so that a bridge which starts again knows what it has queued.
	Accepted string `msgpack:"accepted,omitempty"`
	// Polls is the jid after which this job asks, if it is a saltutil.find_job.
	Polls string `msgpack:"polls,omitempty"`
	// IsTrial says that it is a doctor's job.
	IsTrial bool `msgpack:"trial,omitempty"`
	// Unsent says that the job was never queued.
	Unsent bool `msgpack:"unsent,omitempty"`
	// AreResources says that the receipt is not the word of Minions themselves, but of whoever manages them.
	AreResources bool `msgpack:"resources,omitempty"`
	// Managers has, for each of Minions that is a resource, the minion that manages it.
	Managers map[string]string `msgpack:"managers,omitempty"`
}
