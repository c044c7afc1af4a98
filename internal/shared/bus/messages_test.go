package bus_test

import (
	"bytes"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func TestDecodeSkipsNewFieldsAndRefusesNewFormats(t *testing.T) {
	later := bus.Encode(map[string]string{"minion": "web", "colour": "red"})
	if join, err := bus.Decode[bus.Join](later); err != nil || join.Minion != "web" {
		t.Errorf("a new field gave %+v, %v", join, err)
	}
	if _, err := bus.Decode[bus.Join](pack.Encode(map[string]int{"format": bus.Format + 1})); err == nil {
		t.Error("a later format was read")
	}
}

func TestCountersAreAMapAndNothingElse(t *testing.T) {
	for _, want := range []bus.Counters{nil, {"dropped": 2}} {
		got, err := bus.Decode[bus.GatewayAdvert](bus.Encode(bus.GatewayAdvert{Counters: want}))
		if err != nil || !maps.Equal(got.Counters, want) {
			t.Errorf("%v came as %v, %v", want, got.Counters, err)
		}
	}
	if got, err := pack.Decode[bus.GatewayAdvert]([]byte("\x81\xa8counters\xc7\x04\x01\x81\xa1a\x01")); err == nil {
		t.Errorf("a map inside an extension was read as %v", got.Counters)
	}
}

func TestOnlyABridgeSpeaksForItself(t *testing.T) {
	key := testca.Key(t)
	keyOf := func(name identity.Name) seal.PublicKey {
		if name == identity.NewName(identity.Bridge, "a", "m1") {
			return seal.PublicKeyOf(&key.PublicKey)
		}
		return nil
	}
	advert := bus.BridgeAdvert{Bridge: wire.Bridge{ID: "m1", Boot: "boot-1"}}
	signed, err := advert.Sign(key)
	check(t, err)
	if got, err := bus.OpenBridgeAdvert(bus.Bridges("a"), signed, keyOf); err != nil || got.Bridge != advert.Bridge {
		t.Errorf("got %+v, %v", got, err)
	}
	forged, err := advert.Sign(testca.Key(t))
	check(t, err)
	for name, c := range map[string]struct {
		fleet string
		data  []byte
	}{
		"another fleet": {"b", signed},
		"another key":   {"a", forged},
		"altered":       {"a", bytes.Replace(signed, []byte("boot-1"), []byte("boot-2"), 1)},
	} {
		if _, err := bus.OpenBridgeAdvert(bus.Bridges(c.fleet), c.data, keyOf); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestAnyIDIsOneTokenOfASubject(t *testing.T) {
	for _, id := range []string{"web.example.com", "*", ">", "a b\r\nPUB x 0", "müller"} {
		subject := bus.Presence("a", id, id)
		if strings.Count(subject, ".") != 4 || strings.ContainsAny(subject, "*> \r\n") ||
			bus.FleetOf(subject) != "a" || record.Untoken(bus.Part(subject, 3)) != id || bus.Part(subject, 5) != "" {
			t.Errorf("id %q gave subject %q", id, subject)
		}
	}
}

// settles fails unless whatever data decodes to can be sent on and read again.
func settles[T any](t *testing.T, data []byte) T {
	v, err := bus.Decode[T](data)
	if err != nil {
		return *new(T)
	}
	if _, err := bus.Decode[T](bus.Encode(v)); err != nil {
		t.Errorf("%T does not survive a second trip: %v", v, err)
	}
	return v
}

func FuzzMessages(f *testing.F) {
	when := time.Unix(1_800_000_000, 5)
	advert, err := bus.BridgeAdvert{Bridge: wire.Bridge{ID: "m1"}, Time: when, Counters: bus.Counters{"x": 1}}.Sign(testca.Key(f))
	check(f, err)
	f.Add(advert)
	f.Add(
		bus.Encode(
			bus.JobMessage{Job: &wire.Job{Head: []byte("h")}, Target: target.Hint{List: true, IDs: make([]byte, 17)}, Cancel: &message.JobID{1}},
		),
	)
	f.Add(bus.Encode(bus.GatewayAdvert{ID: "g", Boot: "b", Counters: bus.Counters{"x": 1}}))
	f.Add(bus.Encode(bus.Join{Minion: "web"}))
	f.Add(bus.Encode(bus.Sighting{Connections: []bus.Connection{{Since: when}}, Left: when}))
	f.Add(bus.Encode(bus.StoredFacts{Epoch: 1, Sealed: []byte("s")}))
	f.Add(
		bus.Encode(
			bus.LedgerEntry{Issued: when, Target: &target.Hint{Glob: "*"}, Minions: []string{"web"}, Receipt: &message.Receipt{Retcode: new(int64)}},
		),
	)
	nobody := seal.PublicKeyOf(&testca.Key(f).PublicKey)
	f.Fuzz(func(t *testing.T, data []byte) {
		settles[bus.JobMessage](t, data).Target.Matches("web", target.KeyOf("web"))
		settles[bus.GatewayAdvert](t, data)
		settles[bus.Join](t, data)
		settles[bus.Sighting](t, data)
		settles[bus.StoredFacts](t, data)
		settles[bus.LedgerEntry](t, data)
		if _, err := bus.OpenBridgeAdvert(bus.Bridges("a"), data, func(identity.Name) seal.PublicKey { return nobody }); err == nil {
			t.Error("an advert verified under a key that signed nothing")
		}
	})
}
