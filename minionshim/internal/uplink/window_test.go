package uplink

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const roundTrip, pieces = 300 * time.Millisecond, 600

// line carries pieces in order, as TCP does.
type line struct {
	perPiece time.Duration
	loss     float64 // the share of pieces of which a packet is lost
	random   *rand.Rand

	mu        sync.Mutex
	free      time.Time // when it has sent what it has
	delivered time.Time // when the last piece will have come
	queued    time.Duration
}

// send returns when a piece has come.
func (l *line) send() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	wait := max(0, time.Until(l.free))
	l.free, l.queued = time.Now().Add(wait+l.perPiece), max(l.queued, wait)
	arrival := l.free.Add(roundTrip)
	for loss := l.loss; l.random.Float64() < loss; loss = 0.01 {
		arrival = arrival.Add(roundTrip)
	}
	if arrival.After(l.delivered) {
		l.delivered = arrival
	}
	return l.delivered
}

// transfer returns how long all pieces take.
func (l *line) transfer(t *testing.T) time.Duration {
	l.random = rand.New(rand.NewPCG(1, 1))
	var w window
	var senders sync.WaitGroup
	began := time.Now()
	for range pieces {
		senders.Go(func() {
			piece, err := w.enter(t.Context())
			if err != nil {
				t.Error(err)
				return
			}
			defer w.leave()
			time.Sleep(time.Until(l.send()))
			w.arrive(piece, roundTrip)
		})
	}
	senders.Wait()
	return time.Since(began)
}

func TestTheWindowFillsALinkAndQueuesNoMoreThanARoundTrip(t *testing.T) {
	for _, perPiece := range []time.Duration{time.Millisecond, 25 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			l := &line{perPiece: perPiece}
			best := max(pieces*perPiece, pieces*roundTrip/maxBulk)
			if took := l.transfer(t); took > best+5*roundTrip || l.queued > roundTrip {
				t.Errorf("it took %s, where %s is the least, and a piece was queued for %s", took, best, l.queued)
			}
		})
	}
}

func TestTheWindowFillsALinkThatLosesPackets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &line{perPiece: 25 * time.Millisecond, loss: 0.35} // 20 Mbit/s, and one packet in a hundred
		if took, best := l.transfer(t), pieces*l.perPiece; took > best*115/100 {
			t.Errorf("it took %s, where %s is the least", took, best)
		}
	})
}
