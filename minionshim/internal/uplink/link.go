package uplink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim/internal/clock"
)

const (
	maxCalls = wire.MaxCalls * 3 / 4
	// maxBulk bounds the large pieces under way, and so what a ping waits behind.
	maxBulk = 8
)

var errLinkLost = errors.New("the connection was lost")

// Link is one connection to a gateway.
type Link struct {
	*tunnel.Link
	URL   string
	Since time.Time

	said   clock.Reading // the gateway's time
	region string
	tries  int           // to replace it, since it was told to move
	goHome retry.Backoff // between tries of a better URL
	told   wire.Hello    // what the gateway last heard of the host; ReportHost owns it

	slots, bulk chan struct{}
	wakeUp      chan struct{} // wakes the goroutine that sends small frames
	taken       atomic.Int64
	pinged      atomic.Bool
	greet       atomic.Bool
	reported    atomic.Bool // as in wire.Hello; it stays true
	retired     atomic.Bool
	moved       chan struct{}
	done        chan struct{}
	err         error // set before done is closed

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]func(wire.Answer)
}

func newLink(t *tunnel.Link, url string, welcome *wire.Welcome) *Link {
	return &Link{
		Link: t, URL: url, region: welcome.Region, Since: time.Now(), said: clock.Reading{Said: welcome.Time, Asked: time.Now()},
		goHome: retry.Backoff{Min: 20 * time.Second, Max: 5 * time.Minute},
		slots:  make(chan struct{}, maxCalls), bulk: make(chan struct{}, maxBulk), wakeUp: make(chan struct{}, 1),
		moved: make(chan struct{}), done: make(chan struct{}), pending: map[uint64]func(wire.Answer){},
	}
}

// Mode says whether the TLS to the gateway is nested in another.
func (l *Link) Mode() string {
	if l.Nested {
		return "nested"
	}
	return "direct"
}

// Ended reports whether the connection is over.
func (l *Link) Ended() bool {
	return wake.Fired(l.done)
}

func (l *Link) wakeSender() {
	select {
	case l.wakeUp <- struct{}{}:
	default:
	}
}

// retire closes the link once its calls are answered.
func (l *Link) retire() {
	l.retired.Store(true)
	l.wakeSender()
}

// Credit tells the gateway that there is room for one more job.
func (l *Link) Credit() {
	l.taken.Add(1)
	l.wakeSender()
}

func (l *Link) settle(a wire.Answer) {
	l.mu.Lock()
	answered := l.pending[a.ID]
	delete(l.pending, a.ID)
	l.mu.Unlock()
	if answered != nil {
		answered(a)
	}
}

func (l *Link) acquire(ctx context.Context, slots chan struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	case <-l.done:
		return errLinkLost
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// call sends the frame that build makes for an id, and returns its answer. The
// slot stays taken until that comes, as the gateway counts it that long.
func (l *Link) call(ctx context.Context, bulk bool, build func(id uint64) wire.Frame) ([]byte, error) {
	if bulk {
		if err := l.acquire(ctx, l.bulk); err != nil {
			return nil, err
		}
		defer func() { <-l.bulk }()
	}
	if err := l.acquire(ctx, l.slots); err != nil {
		return nil, err
	}
	overdue := time.AfterFunc(wire.CallHold+wire.CallTimeout+2*wire.Silence, func() {
		l.CloseFor(fault.New("see the gateway's log", "the gateway left a call unanswered"))
	})
	answer := make(chan wire.Answer, 1)
	l.mu.Lock()
	l.lastID++
	id := l.lastID
	l.pending[id] = func(a wire.Answer) {
		overdue.Stop()
		<-l.slots
		if l.retired.Load() {
			l.wakeSender()
		}
		answer <- a
	}
	l.mu.Unlock()
	_ = l.Send(build(id)) // a failure closes done
	select {
	case a := <-answer:
		if a.Error != "" {
			return nil, a.Cause.Wrap(fmt.Errorf("the gateway says: %.200s", a.Error))
		}
		return a.Body, nil
	case <-l.done:
		overdue.Stop()
		return nil, errLinkLost
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// greetAgain sends a new Hello.
func (l *Link) greetAgain() {
	l.greet.Store(true)
	l.wakeSender()
}
