package message

import (
	"bytes"
	"crypto/ecdsa"
	"fmt"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	requestLabel     seal.Label = "request"
	requestBodyLabel seal.Label = "request body"
	replyLabel       seal.Label = "reply"
	replyBodyLabel   seal.Label = "reply body"
)

// MaxExchanges is how many requests one minion may have open at a bridge.
const MaxExchanges = 32

// ExchangeID names one request and its reply. It is HPKE's encapsulated key, or in a session the counter and random bytes.
type ExchangeID [32]byte

// Kind says what a request's body is.
type Kind string

// The kinds. A bridge refuses one that it does not know.
const (
	KindSalt     Kind = "salt"     // a load for the master
	KindJobKey   Kind = "job-key"  // a record.Epoch; the reply is its key
	KindReceipts Kind = "receipts" // a list of Receipt
	KindFacts    Kind = "facts"    // SignedFacts, for all masters
	KindTime     Kind = "time"     // nothing; the reply is the bridge's time
	KindTaken    Kind = "taken"    // a jid; the reply is whether the ledger says that this minion was given that job
	KindFiles    Kind = "files"    // a list of loads for the file server; the reply is a list of FileAnswer
	KindEvents   Kind = "events"   // a list of Event; the reply is how many of the first ones the master has taken
)

// RequestHead is signed by the shim, then sealed.
type RequestHead struct {
	Exchange ExchangeID `msgpack:"exchange"`
	Fleet    string     `msgpack:"fleet"`
	Minion   string     `msgpack:"minion"`
	Bridge   string     `msgpack:"bridge"`
	Boot     string     `msgpack:"boot"`
	Counter  uint64     `msgpack:"counter"` // rises with each request
	Kind     Kind       `msgpack:"kind"`
	Hold     bool       `msgpack:"hold,omitempty"`    // it cannot be repeated, so keep the reply until Done
	Outbox   uint64     `msgpack:"outbox,omitempty"`  // the same each time that one return or event is sent
	Start    bool       `msgpack:"start,omitempty"`   // it is a start event, which may be paced
	Receipt  bool       `msgpack:"receipt,omitempty"` // it is a job's return, whose receipt the bridge may write
	Pinned   bool       `msgpack:"pinned,omitempty"`  // it belongs to this master, which serves it even if it takes no new work
	Body     Extent     `msgpack:"body"`

	Box seal.BoxKey `msgpack:"box,omitempty"` // asks for a session, sealed to this key
}

// usualHeadSize has room for a packed RequestHead with names of the usual length.
const usualHeadSize = 320

type signedHead struct {
	Head []byte `msgpack:"head"`
	Sig  []byte `msgpack:"sig"`
}

// Sealed is a request or a reply, ready to be cut into pieces.
type Sealed struct{ Head, Body []byte }

// Exchange holds the keys that a shim and a bridge share for one request.
type Exchange struct {
	ID             ExchangeID
	request, reply seal.Key

	granted *Session
}

func newExchange(id ExchangeID, secret seal.Secret) Exchange {
	return Exchange{ID: id, request: secret.Key(), reply: secret.Derive(replyLabel, nil).Key()}
}

// Granting returns x with a session that its reply hands over.
func (x Exchange) Granting(session Session) Exchange {
	x.granted = &session
	return x
}

// SealRequest fills in head's Exchange and Body, signs it, and seals it and
// body to the fleet's key.
func SealRequest(head RequestHead, body []byte, to seal.BoxKey, signer *ecdsa.PrivateKey) (Exchange, Sealed, error) {
	enc, secret, err := to.Share(requestLabel)
	if err != nil {
		return Exchange{}, Sealed{}, err
	}
	x := newExchange(ExchangeID(enc), secret)
	packed, body, err := x.sealBody(head, body)
	if err != nil {
		return Exchange{}, Sealed{}, err
	}
	sig, err := seal.Sign(signer, requestLabel, packed)
	return x, Sealed{x.request.Seal(requestLabel, pack.Encode(signedHead{packed, sig})), body}, err
}

// sealBody also packs the head, with the exchange and that body in it.
func (x Exchange) sealBody(head RequestHead, plain []byte) (packedHead, body []byte, err error) {
	body, err = SealBody(x.request, requestBodyLabel, plain)
	if err != nil {
		return nil, nil, err
	}
	head.Exchange, head.Body = x.ID, extentOf(body)
	return pack.Append(make([]byte, 0, usualHeadSize), head), body, nil
}

// OpenRequest returns the head of a request that signer made. The caller checks
// the names in it, and its counter.
func OpenRequest(id ExchangeID, sealedHead []byte, box seal.Box, signer seal.PublicKey) (Exchange, RequestHead, error) {
	secret, err := box.Recover(requestLabel, id[:])
	if err != nil {
		return Exchange{}, RequestHead{}, err
	}
	x := newExchange(id, secret)
	signed, err := openHead[signedHead](x.request, requestLabel, sealedHead)
	if err == nil {
		err = signer.Verify(requestLabel, signed.Head, signed.Sig)
	}
	if err != nil {
		return Exchange{}, RequestHead{}, err
	}
	head, err := x.readHead(signed.Head)
	return x, head, err
}

func (x Exchange) readHead(packed []byte) (RequestHead, error) {
	head, err := pack.Decode[RequestHead](packed)
	if err != nil {
		return RequestHead{}, err
	}
	if head.Exchange != x.ID {
		return RequestHead{}, seal.ErrForged
	}
	return head, checkSize(head.Body.Size)
}

func openHead[T any](key seal.Key, label seal.Label, sealed []byte) (T, error) {
	plain, err := key.Open(label, sealed)
	if err != nil {
		return *new(T), err
	}
	return pack.Decode[T](plain)
}

// OpenBody returns the body that belongs to head, if it is within limit.
func (x Exchange) OpenBody(head RequestHead, body []byte, limit int) ([]byte, error) {
	if extentOf(body) != head.Body {
		return nil, fmt.Errorf("the request's body is %w", seal.ErrForged)
	}
	return openWithin(x.request, requestBodyLabel, body, limit)
}

// Status is a bridge's word on a request.
type Status string

// The statuses. A shim takes one that it does not know for a failure, after which the request may have run.
const (
	OK       Status = "ok"       // the body is the master's answer
	Declined Status = "declined" // the body is the clear error that the master gave
	Refused  Status = "refused"  // no bridge will pass this on; see Reason
	Untaken  Status = "untaken"  // it did not reach the master, and may be sent anywhere
	Unsure   Status = "unsure"   // it may have reached the master, and there is no answer
	Stale    Status = "stale"    // the counter must be above Floor
)

// Reply is a bridge's answer.
type Reply struct {
	Status Status `msgpack:"status"`
	Reason string `msgpack:"reason,omitempty"`
	Floor  uint64 `msgpack:"floor,omitempty"`
	Size   int    `msgpack:"size"` // of the sealed body
	Body   []byte `msgpack:"-"`
	Packed Packed `msgpack:"-"` // in place of Body

	TooLarge  bool `msgpack:"too_large,omitempty"` // it is Refused, as the answer is above MaxSize
	Receipted bool `msgpack:"receipted,omitempty"` // the ledger has the return's receipt

	Session []byte `msgpack:"session,omitempty"` // for OpenSession
}

// SealReply seals r for the shim that made the request.
func (x Exchange) SealReply(r Reply) Sealed {
	head := r
	body, err := SealBody(x.reply, replyBodyLabel, r.Body)
	if err != nil {
		return x.SealReply(Reply{Status: Refused, TooLarge: true, Reason: "the master's reply: " + err.Error()})
	}
	if r.Packed != nil {
		body = x.reply.Seal(replyBodyLabel, r.Packed)
	}
	if cap(body) > 2*len(body) { // a bridge holds a reply for long, and counts only its length
		body = bytes.Clone(body)
	}
	head.Size = len(body)
	if x.granted != nil {
		head.Session, _ = x.granted.grant() // a shim that has sent no real key goes on signing
	}
	return Sealed{x.reply.Seal(replyLabel, pack.Encode(head)), body}
}

// OpenReply returns the reply without its body.
func (x Exchange) OpenReply(sealedHead []byte) (Reply, error) {
	r, err := openHead[Reply](x.reply, replyLabel, sealedHead)
	if err != nil {
		return r, fmt.Errorf("the reply is %w", err)
	}
	return r, checkSize(r.Size)
}

// OpenReplyBody returns the reply's body. It overwrites the sealed one.
func (x Exchange) OpenReplyBody(body []byte) ([]byte, error) {
	packed, err := x.reply.OpenInPlace(replyBodyLabel, body)
	if err != nil {
		return nil, err
	}
	return unpack(packed, MaxSize)
}
