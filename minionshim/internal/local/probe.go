package local

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
)

const (
	probeEvery = 5 * time.Second
	// signInTime is how long a syndic may take to sign in when a job tells it to.
	signInTime = 3 * time.Second
	// hungAfter is how long a daemon may leave probes unread before the centre is told.
	hungAfter = 6 * time.Second
	// A daemon behind a port forwarder signs in as another process. Unlike salt-call, it does so for each probe.
	forwardedSignIns = 3
)

// probe shows that the daemon reads what it is sent. A subscription does not, as Salt subscribes long before it reads.
//
// The probe is a message that is no job, under a job key that nobody has. A daemon that reads it signs in, as it does
// whenever a master changes its key, and then ignores it. So no job shows up anywhere.
type probe struct {
	awaited atomic.Bool  // it has been sent, and the daemon has not signed in
	others  atomic.Int32 // probes in a row that another process's sign-in has followed

	unread atomic.Pointer[unread] // nil unless one is awaited

	// These belong to the goroutine that delivers jobs.
	audience uint64    // that was last shown to read
	firstJob time.Time // since then
}

// unread is the first of the probes that one audience has not answered.
type unread struct {
	audience uint64
	since    time.Time
}

func (s *Server) isHung() bool {
	first := s.probe.unread.Load()
	return first != nil && first.audience == s.subscribers.audience() && time.Since(first.since) > hungAfter
}

// AwaitMinion returns once a live daemon has shown that it reads jobs.
func (s *Server) AwaitMinion(ctx context.Context) error {
	for {
		if err := s.subscribers.changed.Until(ctx, s.Present); err != nil {
			return err
		}
		if s.config.Mandate == identity.Syndic {
			return s.awaitSyndic(ctx)
		}
		audience := s.subscribers.audience()
		if audience == s.probe.audience {
			return nil
		}
		if s.sendProbe(ctx, audience) {
			s.probe.audience = audience
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

func (s *Server) sendProbe(ctx context.Context, audience uint64) bool {
	others := s.probe.others.Load()
	s.keys.changeJobKey()
	s.probe.awaited.Store(true)
	if first := s.probe.unread.Load(); first == nil || first.audience != audience {
		s.probe.unread.Store(&unread{audience, time.Now()})
	}
	_ = s.publish(salt.Map{}) // a failure changes the audience

	ctx, cancel := context.WithTimeout(ctx, probeEvery)
	defer cancel()
	answered := func() bool { return !s.probe.awaited.Load() }
	followed := func() bool { return s.probe.others.Load() != others }
	_ = s.subscribers.changed.Until(ctx, func() bool { return answered() || followed() || s.subscribers.audience() != audience })
	if answered() || !followed() {
		s.probe.others.Store(0)
	}
	return answered()
}

func (s *Server) noteSignIn(conn net.Conn) {
	if !s.probe.awaited.Load() {
		return
	}
	defer s.subscribers.changed.Fire()
	if s.isAnotherProcess(conn) {
		others := s.probe.others.Add(1)
		if others < forwardedSignIns {
			return
		}
	}
	s.probe.awaited.Store(false)
	s.probe.unread.Store(nil)
}

func (s *Server) isAnotherProcess(conn net.Conn) bool {
	daemons := s.Daemons()
	if len(daemons) == 0 {
		return false
	}
	lineage, err := procs.Lineage(conn, procs.PIDs(daemons))
	return err == nil && !slices.Contains(daemons, lineage[0])
}

// awaitSyndic sends no probe, which a syndic would try to pass on. The first job makes it sign in, so the second waits for that.
func (s *Server) awaitSyndic(ctx context.Context) error {
	if s.subscribers.audience() != s.probe.audience {
		// The syndic and its host's minion come back one by one, and each needs every job.
		both, cancel := context.WithTimeout(ctx, signInTime)
		defer cancel()
		_ = s.subscribers.changed.Until(both, func() bool { return s.subscribers.count() > 1 })
		s.probe.audience, s.probe.firstJob = s.subscribers.audience(), time.Time{}
	}
	retry.Sleep(ctx, time.Until(s.probe.firstJob.Add(signInTime)))
	return context.Cause(ctx)
}
