package exchange

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/saltgate/saltgate/internal/protocol/seal"

	"github.com/saltgate/saltgate/internal/protocol/message"
)

func TestWindowTakesNoCounterTwice(t *testing.T) {
	r, taken := rand.New(rand.NewPCG(1, 2)), map[uint64]bool{}
	var w window
	for now := range uint64(20_000) {
		counter := now/2 + r.Uint64N(200)
		switch next, seen := w.admit(counter); {
		case seen:
		case next > 0:
			if again, seen := w.admit(next); again > 0 || seen || taken[next] {
				t.Fatalf("%d was offered, and is not taken", next)
			}
			taken[next] = true
		case taken[counter]:
			t.Fatalf("%d was taken twice", counter)
		default:
			taken[counter] = true
		}
	}
	if len(taken) < 5000 || len(w.recent) > keptCounters {
		t.Errorf("took %d, and keeps %d", len(taken), len(w.recent))
	}
}

func TestAnOutboxEntryReachesTheMasterOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, p, posts, outcome := newTable(), &peer{}, 0, make(chan message.Status)
		replies := make(chan message.Status, 4)
		for range cap(replies) {
			go func() {
				replies <- e.once(t.Context(), p, 7, false, func() message.Reply { posts++; return message.Reply{Status: <-outcome} }).Status
			}()
		}
		synctest.Wait()
		outcome <- message.Untaken
		outcome <- message.OK
		counts := map[message.Status]int{}
		for range cap(replies) {
			counts[<-replies]++
		}
		if posts != 2 || counts[message.OK] != 3 {
			t.Errorf("%d posts, with the replies %v", posts, counts)
		}
	})
}

func TestLargeRequestsAreBoundedAndLeaveRoomForSmall(t *testing.T) {
	e := newTable()
	var open []string
	try := func(id string, size int) bool {
		if e.room(e.peer(id, []byte("key")), size) != nil {
			return false
		}
		var secret message.Exchange
		secret.ID[0] = byte(len(open))
		open = append(open, id)
		e.add(t.Context(), e.peer(id, []byte("key")), secret, message.RequestHead{Body: message.Extent{Size: size}})
		return true
	}
	if !try("a", message.MaxSize) || try("a", message.MaxSize) {
		t.Error("a minion gets room for one largest request")
	}
	for id := 'b'; try(string(id), message.MaxSize); id++ {
	}
	small := 0
	for try("a", 100) {
		small++
	}
	if e.held != maxHeld || small != message.MaxExchanges-1 || !try("z", 100) {
		t.Errorf("%d bytes are held, beside %d small requests", e.held, small)
	}
	for _, id := range open {
		e.peer(id, []byte("another key"))
	}
	if e.held != 0 || e.count != 0 {
		t.Errorf("%d bytes of %d exchanges outlast their keys", e.held, e.count)
	}
}

func TestTheFloorIsTheCounterThatWasForgotten(t *testing.T) {
	var w window
	for i := range uint64(keptCounters + 1) {
		w.admit(10 * (i + 1))
	}
	if next, _ := w.admit(10); next == 0 {
		t.Error("the forgotten counter passed again")
	}
	if next, seen := w.admit(15); next != 0 || seen {
		t.Errorf("a new counter above the forgotten one was refused, with a floor of %d", w.floor)
	}
}

func TestOnlyRevokedMinionsAreForgotten(t *testing.T) {
	e := newTable()
	e.peer("revoked", seal.PublicKey("a"))
	e.peer("suspended", seal.PublicKey("b"))
	e.forgetRevoked(func(id string) bool { return id == "revoked" })
	if len(e.peers) != 1 || e.peers["suspended"] == nil {
		t.Errorf("it remembers %v", e.peers)
	}
}
