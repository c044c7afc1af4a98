package uplink

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheWindowFillsALinkAndQueuesNoMoreThanARoundTrip(t *testing.T) {
	const roundTrip, pieces = 300 * time.Millisecond, 600
	for name, perPiece := range map[string]time.Duration{"fast": time.Millisecond, "20 Mbit/s": 25 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var w window
				var mu sync.Mutex
				var free time.Time // when the link has sent what it has
				var queued time.Duration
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
						mu.Lock()
						wait := max(0, time.Until(free))
						free, queued = time.Now().Add(wait+perPiece), max(queued, wait)
						mu.Unlock()
						time.Sleep(wait + perPiece + roundTrip)
						w.arrive(piece, roundTrip)
					})
				}
				senders.Wait()
				best := max(pieces*perPiece, pieces*roundTrip/maxBulk)
				if took := time.Since(began); took > best+5*roundTrip || queued > roundTrip {
					t.Errorf("it took %s, where %s is the least, and a piece was queued for %s", took, best, queued)
				}
			})
		})
	}
}
