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

// maxBulk bounds the large pieces under way, and leaves the rest of a link's calls to small ones.
const maxBulk = wire.MaxCalls - 8

// creditAtOnce spares most jobs a frame.
const creditAtOnce = wire.JobWindow / 2

// cargo says which way a call carries a large piece, if it does.
type cargo int

const (
	light cargo = iota
	outbound
	inbound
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
	beat        *time.Timer   // ends a silence of the shim's
	taken       atomic.Int64
	pinged      atomic.Bool
	greet       atomic.Bool
	reported    atomic.Bool // as in wire.Hello; it stays true
	retired     atomic.Bool
	moved       chan struct{}
	done        chan struct{}
	err         error // set before done is closed

	sending, fetching window

	mu       sync.Mutex
	lastID   uint64
	pending  map[uint64]func(wire.Answer)
	quickest time.Duration // of the calls that a bridge has answered
}

func newLink(t *tunnel.Link, url string, welcome *wire.Welcome) *Link {
	return &Link{
		Link: t, URL: url, region: welcome.Region, Since: time.Now(), said: clock.Reading{Said: welcome.Time, Asked: time.Now()},
		goHome: retry.Backoff{Min: 20 * time.Second, Max: 5 * time.Minute},
		slots:  make(chan struct{}, wire.MaxCalls), bulk: make(chan struct{}, maxBulk), wakeUp: make(chan struct{}, 1),
		beat: time.NewTimer(ownBeat), moved: make(chan struct{}), done: make(chan struct{}), pending: map[uint64]func(wire.Answer){},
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
	taken := l.taken.Add(1)
	if taken >= creditAtOnce {
		l.wakeSender()
	}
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

// RoundTrip is how far away the nearest bridge is, or zero until one has answered.
func (l *Link) RoundTrip() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.quickest
}

func (l *Link) noteAnswer(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.quickest == 0 || took < l.quickest {
		l.quickest = took
	}
}

func (l *Link) windowFor(load cargo) *window {
	if load == outbound {
		return &l.sending
	}
	return &l.fetching
}

// carry is call, within the window for its cargo.
func (l *Link) carry(ctx context.Context, load cargo, build func(id uint64) wire.Frame) ([]byte, error) {
	if load == light {
		return l.call(ctx, build)
	}
	w := l.windowFor(load)
	piece, err := w.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer w.leave()
	if err := l.acquire(ctx, l.bulk); err != nil {
		return nil, err
	}
	defer func() { <-l.bulk }()
	answer, err := l.call(ctx, build)
	if err == nil {
		w.arrive(piece, l.RoundTrip())
	}
	return answer, err
}

// call sends the frame that build makes for an id, and returns its answer. The
// slot stays taken until that comes, as the gateway counts it that long.
func (l *Link) call(ctx context.Context, build func(id uint64) wire.Frame) ([]byte, error) {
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
	frame, sent := build(id), time.Now()
	l.beat.Reset(ownBeat) // any frame will do as a heartbeat
	_ = l.Send(frame)     // a failure closes done
	select {
	case a := <-answer:
		if a.Error != "" {
			return nil, a.Cause.Wrap(fmt.Errorf("the gateway says: %.200s", a.Error))
		}
		if frame.Call != nil {
			l.noteAnswer(time.Since(sent))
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
