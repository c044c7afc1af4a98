package minionshim

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

const (
	maxCalls = wire.MaxCalls * 3 / 4
	// maxBulk bounds the large pieces under way, and so what a ping waits behind.
	maxBulk = 8
)

var errLinkLost = errors.New("the connection was lost")

// link is one connection to a gateway.
type link struct {
	*tunnel.Link
	url, region string
	since       time.Time
	skew        time.Duration
	tries       int           // to replace it, since it was told to move
	goHome      retry.Backoff // between tries of a better URL
	minionDown  bool          // as the gateway was last told; reportMinion owns it

	slots, bulk chan struct{}
	nudge       chan struct{} // wakes the goroutine that sends small frames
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

func newLink(t *tunnel.Link, url string, welcome *wire.Welcome) *link {
	return &link{
		Link: t, url: url, region: welcome.Region, since: time.Now(), skew: time.Since(welcome.Time),
		goHome: retry.Backoff{Min: 20 * time.Second, Max: 5 * time.Minute},
		slots:  make(chan struct{}, maxCalls), bulk: make(chan struct{}, maxBulk), nudge: make(chan struct{}, 1),
		moved: make(chan struct{}), done: make(chan struct{}), pending: map[uint64]func(wire.Answer){},
	}
}

func (l *link) mode() string {
	if l.Nested {
		return "nested"
	}
	return "direct"
}

func (l *link) ended() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

func (l *link) wake() {
	select {
	case l.nudge <- struct{}{}:
	default:
	}
}

// retire closes the link once its calls are answered.
func (l *link) retire() {
	l.retired.Store(true)
	l.wake()
}

// credit tells the gateway that there is room for one more job.
func (l *link) credit() {
	l.taken.Add(1)
	l.wake()
}

func (s *shim) start(ctx context.Context, l *link) {
	s.queue.attach()
	s.workers.Go(func() { s.speak(ctx, l) })
	s.workers.Go(func() {
		l.err = s.read(l)
		l.Close()
		s.queue.detach()
		close(l.done)
	})
}

// read never waits for anything but the gateway.
func (s *shim) read(l *link) error {
	move := sync.OnceFunc(func() { close(l.moved) })
	for {
		f, err := l.Read()
		switch {
		case err != nil:
			return err
		case f.Close != nil:
			return f.Close.Err()
		case f.Answer != nil:
			l.settle(*f.Answer)
		case f.Job != nil:
			if err := s.queue.push(l, *f.Job); err != nil {
				return err
			}
		case f.Cancel != nil:
			s.queue.cancel(f.Cancel)
		case f.Manifest != nil:
			if err := s.view.takeManifest(f.Manifest); err != nil {
				s.tally.Note("manifest not taken", err)
			}
		case f.Bridges != nil:
			s.view.takeBridges(l, f.Bridges.Live)
		case f.Notice != nil:
			s.tally.Note("the gateway warns", f.Notice.Err())
		case f.Move != nil:
			move()
		case f.Ping != nil && f.Ping.Answer:
			l.pinged.Store(true)
			l.wake()
		}
	}
}

// speak sends every frame that is not a call. A failed send ends read too.
func (s *shim) speak(ctx context.Context, l *link) {
	beat := time.NewTicker(wire.Heartbeat - time.Second - retry.Upto(3*time.Second))
	defer beat.Stop()
	leave := func(why string) {
		defer time.AfterFunc(time.Second, l.Close).Stop()
		_ = l.Send(wire.Frame{Close: &wire.Reason{Text: why}})
		<-l.done
	}
	stuck := context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, l.Close) })
	defer stuck()
	for {
		select {
		case <-l.done:
			return
		case <-ctx.Done():
			leave("the shim was stopped")
			return
		case <-beat.C:
			l.pinged.Store(true)
		case <-l.nudge:
		}
		if l.retired.Load() && len(l.slots) == 0 {
			leave("the shim moved to another gateway")
			return
		}
		if l.pinged.Swap(false) {
			_ = l.Send(wire.Frame{Ping: &wire.Ping{}})
		}
		if l.greet.Swap(false) {
			hello := s.hello()
			hello.Reported = l.reported.Load()
			_ = l.Send(wire.Frame{Hello: &hello})
		}
		// Half a window at a time spares most jobs a frame.
		if l.taken.Load() >= wire.JobWindow/2 {
			_ = l.Send(wire.Frame{Taken: &wire.Taken{Jobs: int(l.taken.Swap(0))}})
		}
	}
}

func (l *link) settle(a wire.Answer) {
	l.mu.Lock()
	answered := l.pending[a.ID]
	delete(l.pending, a.ID)
	l.mu.Unlock()
	if answered != nil {
		answered(a)
	}
}

func (l *link) acquire(ctx context.Context, slots chan struct{}) error {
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
func (l *link) call(ctx context.Context, bulk bool, build func(id uint64) wire.Frame) ([]byte, error) {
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
		if <-l.slots; l.retired.Load() {
			l.wake()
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

// call is link.call on whichever link there is, again if that one is lost.
func (s *shim) call(ctx context.Context, bulk bool, build func(id uint64) wire.Frame) ([]byte, error) {
	for {
		var l *link
		if err := s.view.changed.Until(ctx, func() bool { l = s.view.currentLink(); return l != nil && !l.ended() }); err != nil {
			return nil, fmt.Errorf("no connection to a gateway: %w", err)
		}
		if body, err := l.call(ctx, bulk, build); !errors.Is(err, errLinkLost) {
			return body, err
		}
	}
}
