package gateway

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// putCalls puts n calls to one bridge, and returns those that went at once.
func putCalls(all *calls, n, size int, expired chan<- *pendingCall) (gone []*pendingCall, refused int) {
	for id := range n {
		c := &pendingCall{id: uint64(id), body: make([]byte, size)}
		c.timer = time.AfterFunc(wire.CallTimeout, func() { expired <- c })
		if goes, err := all.enter(c, "bridge"); goes {
			gone = append(gone, c)
		} else if errors.Is(err, errBehind) {
			refused++
			c.timer.Stop()
		}
	}
	return gone, refused
}

func TestRequestsBeginInOrderWithinTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 4 * widestWindow
		all, expired := &calls{windows: map[string]*window{}, held: share.Pool{Size: maxHeldBytes}}, make(chan *pendingCall, n)
		open, refused := putCalls(all, n, 32<<10, expired)
		if refused == 0 || all.held.Taken() > maxHeldBytes {
			t.Fatalf("%d were refused, and %d bytes are held", refused, all.held.Taken())
		}
		for id := range n - refused {
			if len(open) > widestWindow || open[0].id != uint64(id) {
				t.Fatalf("%d are under way, and the first is %d, not %d", len(open), open[0].id, id)
			}
			time.Sleep(5 * time.Millisecond) // in all, longer than a call may take
			open[0].timer.Stop()
			open = append(open[1:], all.leave(open[0], nil)...)
		}
		if len(expired)+len(open)+len(all.windows)+all.held.Taken() != 0 {
			t.Errorf("%d expired, and it keeps %d calls, %d windows and %d bytes", len(expired), len(open), len(all.windows), all.held.Taken())
		}
	})
}

func TestNothingIsHeldForAFrozenBridge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 2 * widestWindow
		all, expired, began := &calls{windows: map[string]*window{}, held: share.Pool{Size: maxHeldBytes}}, make(chan *pendingCall, n), time.Now()
		putCalls(all, n, 100, expired)
		for range n {
			if next := all.leave(<-expired, errNoAnswer); len(next) > 0 {
				t.Fatalf("%d more went to it", len(next))
			}
		}
		if took := time.Since(began); took != wire.CallTimeout || len(all.windows)+all.held.Taken() != 0 {
			t.Errorf("the last ended after %s, with %d windows and %d bytes kept", took, len(all.windows), all.held.Taken())
		}
	})
}
