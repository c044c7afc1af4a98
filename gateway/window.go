package gateway

import (
	"errors"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// When a whole fleet returns at once, a bridge's queue would grow longer than a call may
// take, and it would then spend its time on repeats. So requests wait here to begin.
const (
	widestWindow    = 1024
	narrowestWindow = 32
	maxHeldBytes    = 128 << 20
)

var (
	errNoAnswer = fault.NoBridge.New("", "the bridge did not answer in time")
	errBehind   = errors.New("too many requests wait for the bridge")
)

// window is the first steps that are under way to one bridge, and those that are held.
// It narrows while the bridge answers late. The lock of calls guards it.
type window struct {
	bridge     string // its subject
	open, size int
	heard      time.Time
	held       []*pendingCall // some may have been settled
}

// enter reports whether c may go now. If not it is held, unless there is an error.
func (all *calls) enter(c *pendingCall, bridge string) (goes bool, err error) {
	w := all.windows[bridge]
	if w == nil {
		w = &window{bridge: bridge, size: widestWindow, heard: time.Now()}
		all.windows[bridge] = w
	}
	if w.open < w.size && len(w.held) == 0 {
		c.window = w
		w.open++
		return true, nil
	}
	if hasRoom := all.held.Take(c.fleet, c.size()); !hasRoom {
		return false, errBehind
	}
	c.held, w.held = true, append(w.held, c)
	c.timer.Reset(wire.CallHold)
	return false, nil
}

func (c *pendingCall) size() int { return len(c.body) + 512 }

func (all *calls) unhold(c *pendingCall) {
	all.held.Give(c.fleet, c.size())
	c.held = false
}

// leave takes a call that has ended for err, and returns those that may go in its place.
func (all *calls) leave(c *pendingCall, err error) (next []*pendingCall) {
	w := c.window
	if c.held {
		all.unhold(c)
		c.body = nil
	}
	if w == nil {
		return nil
	}
	w.open--
	if err == nil {
		w.size, w.heard = min(w.size+1, widestWindow), time.Now()
	} else if errors.Is(err, errNoAnswer) {
		w.size = max(w.size/2, narrowestWindow)
	}
	frozen := time.Since(w.heard) >= wire.CallTimeout
	for ; len(w.held) > 0 && (frozen || w.open < w.size); w.held = w.held[1:] {
		switch c := w.held[0]; {
		case !c.held:
		case frozen: // its shim should try another
			c.timer.Reset(0)
		default:
			all.unhold(c)
			c.window, next = w, append(next, c)
			w.open++
			c.timer.Reset(wire.CallTimeout)
		}
		w.held[0] = nil
	}
	if w.open == 0 {
		delete(all.windows, w.bridge)
	}
	return next
}
