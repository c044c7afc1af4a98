package uplink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// ownBeat is longer than a gateway waits between its heartbeats, so an idle shim only answers those.
const ownBeat = wire.Heartbeat - 200*time.Millisecond

// Use makes l the link for all calls, and serves it until it ends or the shim's tasks do.
func (u *Uplink) Use(l *Link) {
	u.View.Clock.Compare(l.said)
	u.View.setLink(l, nil)
	u.Jobs.Attach()
	u.Tasks.Go(func(ctx context.Context) { u.sendControlFrames(ctx, l) })
	u.Tasks.Go(func(context.Context) {
		l.err = u.read(l)
		l.Close()
		u.Jobs.Detach()
		close(l.done)
	})
}

// read never waits for anything but the gateway.
func (u *Uplink) read(l *Link) error {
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
			if err := u.Jobs.Push(l, *f.Job); err != nil {
				return err
			}
		case f.Cancel != nil:
			u.Jobs.Cancel(f.Cancel)
		case f.Manifest != nil:
			if err := u.View.takeManifest(f.Manifest); err != nil {
				u.Tally.Note("manifest not taken", err)
			}
		case f.Bridges != nil:
			u.View.takeBridges(l, f.Bridges.Live)
		case f.Notice != nil:
			u.Tally.Note("the gateway warns", f.Notice.Err())
			u.Jobs.Warned()
		case f.Move != nil:
			move()
		case f.Ping != nil: // answering a heartbeat at once spares both ends a wake-up, and the line a packet
			l.pinged.Store(true)
			l.wakeSender()
		}
	}
}

// sendControlFrames sends every frame that is not a call. A failed send ends read too.
func (u *Uplink) sendControlFrames(ctx context.Context, l *Link) {
	l.beat.Reset(ownBeat)
	defer l.beat.Stop()
	leave := func(why wire.Reason) {
		defer time.AfterFunc(time.Second, l.Close).Stop()
		_ = l.Send(wire.Frame{Close: &why})
		<-l.done
	}
	stuck := context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, l.Close) })
	defer stuck()
	for {
		select {
		case <-l.done:
			return
		case <-ctx.Done():
			leave(wire.Reason{Text: "the shim was stopped", Cause: fault.ShimStopped})
			return
		case <-l.beat.C:
			l.pinged.Store(true)
		case <-l.wakeUp:
		}
		if l.retired.Load() && len(l.slots) == 0 {
			leave(wire.Reason{Text: "the shim moved to another gateway"})
			return
		}
		owesPing := l.pinged.Swap(false)
		if owesPing {
			l.beat.Reset(ownBeat)
			_ = l.Send(wire.Frame{Ping: &wire.Ping{}})
		}
		owesHello := l.greet.Swap(false)
		if owesHello {
			hello := u.hello()
			hello.Reported = l.reported.Load()
			_ = l.Send(wire.Frame{Hello: &hello})
		}
		if l.taken.Load() >= creditAtOnce {
			_ = l.Send(wire.Frame{Taken: &wire.Taken{Jobs: int(l.taken.Swap(0))}})
		}
	}
}

// call is Link.carry on whichever link there is, again if that one is lost.
func (u *Uplink) call(ctx context.Context, load cargo, build func(id uint64) wire.Frame) ([]byte, error) {
	for {
		l, err := u.awaitLink(ctx)
		if err != nil {
			return nil, fmt.Errorf("no connection to a gateway: %w", err)
		}
		body, err := l.carry(ctx, load, build)
		if !errors.Is(err, errLinkLost) {
			return body, err
		}
	}
}

func (u *Uplink) awaitLink(ctx context.Context) (l *Link, err error) {
	err = u.View.Await(ctx, func() bool {
		l = u.View.Link()
		return l != nil && !l.Ended()
	})
	return l, err
}
