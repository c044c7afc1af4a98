package local

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
	"github.com/saltgate/saltgate/minionshim/internal/transport"
)

// settling tells the daemon from salt-call, which subscribes only for a moment.
const settling = 500 * time.Millisecond

// subscribers is the job port.
type subscribers struct {
	changed wake.Signal

	mu      sync.Mutex
	settled map[*subscriber]bool
	changes uint64
}

type subscriber struct {
	transport.Subscriber
	conn    net.Conn
	process procs.Process // zero if it cannot be seen
}

func (s *subscribers) serve(ctx context.Context, conn net.Conn) error {
	accepted, err := transport.AcceptSubscriber(ctx, conn)
	if err != nil {
		return err
	}
	sub := &subscriber{Subscriber: accepted, conn: conn}
	ctx, gone := context.WithCancel(ctx)
	var settler sync.WaitGroup
	defer s.set(sub, false)
	defer settler.Wait()
	defer gone()
	return sub.Listen(func() { settler.Go(func() { s.settle(ctx, sub) }) })
}

func (s *subscribers) settle(ctx context.Context, sub *subscriber) {
	retry.Sleep(ctx, settling)
	if ctx.Err() != nil {
		return
	}
	if lineage, err := procs.Lineage(sub.conn, nil); err == nil {
		sub.process = lineage[0]
	}
	for ctx.Err() == nil {
		isBack := !s.has(sub) && s.check(sub) // it is new, or has thawed
		if isBack {
			s.set(sub, true)
		}
		retry.Sleep(ctx, retry.UntilBeat())
	}
}

// check reports whether sub could take a job now. The jobs that a dead daemon has forked keep its connection open, and a
// frozen daemon would run a job whenever it thaws, however late.
func (s *subscribers) check(sub *subscriber) bool {
	isDead := sub.process.PID != 0 && !sub.process.Alive()
	if isDead {
		sub.conn.Close()
	}
	isFit := !isDead && !sub.process.IsFrozen()
	if !isFit {
		s.set(sub, false)
	}
	return isFit
}

func (s *subscribers) has(sub *subscriber) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settled[sub]
}

func (s *subscribers) set(sub *subscriber, settled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settled[sub] == settled {
		return
	}
	if settled {
		s.settled[sub] = true
	} else {
		delete(s.settled, sub)
	}
	s.changes++
	s.changed.Fire()
}

// live returns the subscribers that could take a job now.
func (s *subscribers) live() (live []*subscriber) {
	s.mu.Lock()
	all := slices.Collect(maps.Keys(s.settled))
	s.mu.Unlock()
	for _, sub := range all {
		if isFit := s.check(sub); isFit {
			live = append(live, sub)
		}
	}
	return live
}

// hangUp closes the connections of those that will dial again.
func (s *subscribers) hangUp() {
	for _, sub := range s.live() {
		if transport.Redials(sub.Subscriber) {
			sub.conn.Close()
		}
	}
}

func (s *subscribers) count() int { return len(s.live()) }

func (s *subscribers) processes() (seen []procs.Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for sub := range s.settled {
		if sub.process.PID != 0 {
			seen = append(seen, sub.process)
		}
	}
	return seen
}

// audience is a number that changes whenever a subscriber settles or leaves.
func (s *subscribers) audience() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changes
}

// publish sends job to all, and returns once each has taken it or failed to.
func (s *subscribers) publish(job []byte) error {
	var sends sync.WaitGroup
	var taken atomic.Bool
	for _, sub := range s.live() {
		sends.Go(func() {
			if err := sub.Send(job); err == nil {
				taken.Store(true)
			}
		})
	}
	sends.Wait()
	if !taken.Load() {
		return errors.New("the minion left as the job was handed over")
	}
	return nil
}
