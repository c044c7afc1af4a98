package message

import (
	"bytes"
	"errors"
	"testing"
	"testing/cryptotest"

	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

func TestASignedRequestOpensASession(t *testing.T) {
	key, fleet, own := testca.Key(t), seal.NewSecret().Box(), seal.NewSecret().Box()
	atBridge := SessionOf(seal.NewSecret(), Holder{"web", public(key), 1, own.Public()})
	shim, request, err := SealRequest(RequestHead{Box: own.Public()}, nil, fleet.Public(), key)
	check(t, err)
	bridge, _, err := OpenRequest(shim.ID, request.Head, fleet, public(key))
	check(t, err)
	reply, err := shim.OpenReply(bridge.Granting(atBridge).SealReply(Reply{Status: OK}).Head)
	check(t, err)
	// Every bridge of the fleet can open that reply.
	if _, err := OpenSession(fleet, reply.Session); err == nil || bytes.Contains(reply.Session, atBridge.key[:]) {
		t.Error("another bridge has the session")
	}
	atShim, err := OpenSession(own, reply.Session)
	check(t, err)

	shim, request, err = atShim.SealRequest(RequestHead{Counter: 4}, []byte("_pillar"))
	check(t, err)
	bridge, head, err := atBridge.OpenRequest(shim.ID, request.Head)
	check(t, err)
	body, err := bridge.OpenBody(head, request.Body, MaxSize)
	if err != nil || head.Counter != 4 || string(body) != "_pillar" {
		t.Fatalf("the bridge got %+v, %q, %v", head, body, err)
	}
	answer, err := shim.OpenReplyBody(bridge.SealReply(Reply{Status: OK, Body: []byte("password")}).Body)
	if err != nil || string(answer) != "password" {
		t.Errorf("the shim got %q, %v", answer, err)
	}
}

func TestASessionServesNobodyElse(t *testing.T) {
	process, key, box := seal.NewSecret(), public(testca.Key(t)), seal.NewSecret().Box().Public()
	session := SessionOf(process, Holder{"web", key, 1, box})
	x, request, err := session.SealRequest(RequestHead{}, []byte("one"))
	check(t, err)
	y, _, err := session.SealRequest(RequestHead{}, []byte("one"))
	check(t, err)
	reply := x.SealReply(Reply{Status: OK})
	open := func(s Session, id ExchangeID, head []byte) error {
		_, _, err := s.OpenRequest(id, head)
		return err
	}
	check(t, open(session, x.ID, request.Head))
	for why, err := range map[string]error{
		"another process":           open(SessionOf(seal.NewSecret(), Holder{"web", key, 1, box}), x.ID, request.Head),
		"another minion":            open(SessionOf(process, Holder{"db", key, 1, box}), x.ID, request.Head),
		"the minion's next key":     open(SessionOf(process, Holder{"web", public(testca.Key(t)), 1, box}), x.ID, request.Head),
		"the fleet's next key":      open(SessionOf(process, Holder{"web", key, 2, box}), x.ID, request.Head),
		"another shim with its key": open(SessionOf(process, Holder{"web", key, 1, seal.NewSecret().Box().Public()}), x.ID, request.Head),
		"another exchange":          open(session, y.ID, request.Head),
		"a reply as a request":      open(session, x.ID, reply.Head),
		"another exchange's reply":  errorOf(y.OpenReply(reply.Head)),
	} {
		if !errors.Is(err, seal.ErrForged) {
			t.Errorf("%s gave %v", why, err)
		}
	}
}

func TestClonesThatDrawTheSameBytesUseTwoKeys(t *testing.T) {
	session := SessionOf(seal.NewSecret(), Holder{Minion: "web"})
	exchangeOf := func(counter uint64) ExchangeID {
		cryptotest.SetGlobalRandom(t, 1)
		x, _, err := session.SealRequest(RequestHead{Counter: counter}, nil)
		check(t, err)
		return x.ID
	}
	if exchangeOf(1) == exchangeOf(2) {
		t.Error("two requests have one key and one nonce")
	}
}
