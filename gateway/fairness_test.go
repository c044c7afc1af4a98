package gateway

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

func TestAJobToALargeFleetDoesNotHoldUpASmallOne(t *testing.T) {
	var w writers
	large, small := &fleet{}, &fleet{}
	for range 100 * turnSize {
		w.wake(&session{fleet: large})
	}
	w.wake(&session{fleet: small})
	turn := make([]*session, turnSize)
	if n := w.next(turn); n != turnSize || turn[0].fleet != large {
		t.Fatalf("the first turn has %d sessions", n)
	}
	if n := w.next(turn); n != 1 || turn[0].fleet != small {
		t.Fatalf("the second turn has %d sessions", n)
	}
	rest := 0
	for n := w.next(turn); n > 0; n = w.next(turn) {
		rest += n
	}
	if rest != 99*turnSize {
		t.Errorf("%d more were written", rest)
	}
}

func TestOneAddressCannotCrowdOutOthersOnTheWayToTheCA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := newRelayGate()
		enter := func(address string) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Microsecond)
			defer cancel()
			_, err := gate.enter(ctx, netip.MustParseAddr(address)) // and it never leaves
			return err
		}
		entered := 0
		for range 100 * relayRate {
			if enter("192.0.2.1") == nil {
				entered++
			}
		}
		if entered < maxRelays || entered > maxRelays+modestRelays {
			t.Errorf("one address has %d places", entered)
		}
		if err := enter("192.0.2.2"); err != nil {
			t.Errorf("another address: %v", err)
		}
	})
}
