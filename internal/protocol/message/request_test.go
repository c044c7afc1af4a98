package message

import (
	"bytes"
	"crypto/ecdsa"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

var web = identity.NewName(identity.Minion, "a", "web")

func public(key *ecdsa.PrivateKey) seal.PublicKey { return seal.PublicKeyOf(&key.PublicKey) }

func TestARequestGetsItsReply(t *testing.T) {
	key, fleet := testca.Key(t), seal.NewSecret().Box()
	shim, request, err := SealRequest(RequestHead{Minion: "web", Counter: 3, Kind: KindSalt}, []byte("_pillar"), fleet.Public(), key)
	check(t, err)
	bridge, head, err := OpenRequest(shim.ID, request.Head, fleet, public(key))
	check(t, err)
	body, err := bridge.OpenBody(head, request.Body, MaxSize)
	if err != nil || head.Minion != "web" || head.Counter != 3 || string(body) != "_pillar" {
		t.Fatalf("the bridge got %+v, %q, %v", head, body, err)
	}
	sealed := bridge.SealReply(Reply{Status: OK, Body: []byte("password")})
	carried := string(bytes.Join([][]byte{request.Head, request.Body, sealed.Head, sealed.Body}, nil))
	reply, err := shim.OpenReply(sealed.Head)
	check(t, err)
	body, err = shim.OpenReplyBody(sealed.Body)
	if err != nil || reply.Status != OK || reply.Size != len(sealed.Body) || string(body) != "password" {
		t.Errorf("the shim got %+v, %q, %v", reply, body, err)
	}
	for _, word := range []string{"counter", "_pillar", "status", "password"} {
		if strings.Contains(carried, word) {
			t.Errorf("a gateway can read %q", word)
		}
	}
}

func TestNothingMovesBetweenExchanges(t *testing.T) {
	key, fleet := testca.Key(t), seal.NewSecret().Box()
	x, request, err := SealRequest(RequestHead{}, []byte("one"), fleet.Public(), key)
	check(t, err)
	y, second, err := SealRequest(RequestHead{}, []byte("two"), fleet.Public(), key)
	check(t, err)
	_, head, err := OpenRequest(x.ID, request.Head, fleet, public(key))
	check(t, err)
	// A bridge can open a request, and so seal its signed head anew.
	signed, err := x.request.Open(requestLabel, request.Head)
	check(t, err)
	swapped, err := SealBody(x.request, requestBodyLabel, []byte("two"))
	check(t, err)
	reply := x.SealReply(Reply{Status: OK})
	open := func(id ExchangeID, head []byte, box seal.Box, signer *ecdsa.PrivateKey) error {
		_, _, err := OpenRequest(id, head, box, public(signer))
		return err
	}
	for why, err := range map[string]error{
		"another minion's key":       open(x.ID, request.Head, fleet, testca.Key(t)),
		"another fleet's key":        open(x.ID, request.Head, seal.NewSecret().Box(), key),
		"another exchange's head":    open(x.ID, second.Head, fleet, key),
		"a head sealed anew":         open(y.ID, y.request.Seal(requestLabel, signed), fleet, key),
		"no exchange":                open(ExchangeID{}, request.Head, fleet, key),
		"a body sealed anew":         errorOf(x.OpenBody(head, swapped, MaxSize)),
		"another exchange's reply":   errorOf(y.OpenReply(reply.Head)),
		"another reply's body":       errorOf(y.OpenReplyBody(reply.Body)),
		"the request as reply":       errorOf(x.OpenReply(request.Head)),
		"its body as the reply's":    errorOf(x.OpenReplyBody(bytes.Clone(request.Body))),
		"a reply's head as its body": errorOf(x.OpenReplyBody(bytes.Clone(reply.Head))),
	} {
		if !errors.Is(err, seal.ErrForged) {
			t.Errorf("%s gave %v", why, err)
		}
	}
}

func TestTheLargestStepFitsAFrame(t *testing.T) {
	id := strings.Repeat("i", 255)
	head := RequestHead{
		Fleet:   id[:63],
		Minion:  id,
		Bridge:  id,
		Boot:    id,
		Counter: math.MaxUint64,
		Kind:    KindReceipts,
		Hold:    true,
		Outbox:  math.MaxUint64,
	}
	x, request, err := SealRequest(head, nil, seal.NewSecret().Box().Public(), testca.Key(t))
	check(t, err)
	step := Step{Op: Send, Exchange: x.ID, Epoch: math.MaxUint32, Head: request.Head, Data: make([]byte, PieceSize)}
	if size := len(wire.Frame{Call: &wire.Call{ID: math.MaxUint64, Bridge: id, Body: pack.Encode(step)}}.Encode()); size > wire.MaxFrame {
		t.Errorf("it takes %d bytes", size)
	}
}

func TestFactsAreOfTheMinionThatSigned(t *testing.T) {
	key, fleet := testca.Key(t), seal.NewSecret()
	sign := func(minion identity.Name, topic Topic) SignedFacts {
		signed, err := Facts{Minion: minion, Topic: topic, Load: []byte("load")}.Sign(key)
		check(t, err)
		return signed
	}
	stored, err := sign(web, Mine).Seal(fleet)
	check(t, err)
	signed, err := OpenFacts(stored, fleet)
	check(t, err)
	if got, err := signed.Verify(web, public(key)); err != nil || string(got.Load) != "load" {
		t.Errorf("got %+v, %v", got, err)
	}
	for why, err := range map[string]error{
		"another fleet's secret": errorOf(OpenFacts(stored, seal.NewSecret())),
		"another key":            errorOf(signed.Verify(web, public(testca.Key(t)))),
		"another minion":         errorOf(sign(identity.NewName(identity.Minion, "a", "db"), Grains).Verify(web, public(key))),
		"another fleet":          errorOf(sign(identity.NewName(identity.Minion, "b", "web"), Grains).Verify(web, public(key))),
		"an unknown topic":       errorOf(sign(web, "x.>").Verify(web, public(key))),
	} {
		if err == nil {
			t.Errorf("%s passed", why)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
