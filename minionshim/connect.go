package minionshim

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const (
	maxBackoff = 30 * time.Second
	// A link that lasted this long was sound, and its loss is no reason to wait.
	soundLink = 5 * time.Second
	// A balancer may send a few more dials to the gateway that is draining, which
	// is no reason to leave the region.
	triesAtHome = 8
	maxSkew     = 20 * time.Second
	clockHint   = "set the clock that is wrong, and keep it right with NTP"
)

var errNoURL = fault.New("pass --url", "no URL of the gateways is known")

// urls lists where to dial, best first. Those of the enrolment stay as a last
// resort, in case the centre has published a wrong one.
func (s *shim) urls() []string {
	return unique(s.URLs, s.view.current().Value.URLs, s.identity.Current().Addresses.URLs)
}

// stayConnected owns the links. When asked to move it keeps the old one until a
// new one is up.
func (s *shim) stayConnected(ctx context.Context) {
	backoff := retry.Backoff{Min: 250 * time.Millisecond, Max: maxBackoff}
	var current *link
	for urls := s.urls(); ctx.Err() == nil; {
		next, err := s.dialAny(ctx, urls)
		if err == nil {
			s.diagnosis.failures = 0
			s.view.setLink(next, nil)
			s.start(ctx, next)
			if current != nil {
				current.retire()
			}
			current = next
			s.Log.Info("connected", "url", next.url, "gateway", next.Gateway.ID, "mode", next.mode())
		} else if current == nil {
			s.view.setLink(nil, s.diagnosis.explain(err))
			s.note(ctx, "cannot connect", s.diagnose(ctx, urls, err))
			backoff.Wait(ctx)
			urls = s.urls()
			continue
		} else {
			s.note(ctx, "cannot connect", err)
			retry.Sleep(ctx, retry.Upto(time.Second))
		}
		if urls = s.hold(ctx, current); urls != nil {
			continue
		}
		s.view.setLink(nil, current.err)
		s.note(ctx, "connection lost", current.err)
		if time.Since(current.since) > soundLink {
			backoff.Reset()
			retry.Sleep(ctx, retry.Upto(time.Second))
		} else {
			backoff.Wait(ctx)
		}
		current, urls = nil, s.urls()
	}
}

// hold waits until l should be replaced and returns where to dial, or until it
// has ended and returns nil.
func (s *shim) hold(ctx context.Context, l *link) []string {
	for {
		select {
		case <-l.done:
			return nil
		case <-l.moved:
			if l.ended() {
				return nil
			}
			if time.Since(l.since) < time.Second { // a gateway cannot make the shim spin
				retry.Sleep(ctx, retry.Upto(time.Second))
			}
			if l.tries++; l.tries <= triesAtHome {
				return []string{l.url}
			}
			return s.urls()
		case <-time.After(l.goHome.Next()):
			if urls := s.urls(); urls[0] != l.url {
				return urls[:1]
			}
		}
	}
}

func (s *shim) dialAny(ctx context.Context, urls []string) (*link, error) {
	if s.simulated { // each turn ends, with ctx at the latest
		s.turns <- struct{}{}
		defer func() { <-s.turns }()
	}
	s.note(ctx, "cannot read the identity again", s.identity.Reload())
	var first error
	for _, url := range urls {
		l, err := s.dial(ctx, url)
		if err == nil {
			return l, nil
		}
		if first == nil {
			first = err
		}
	}
	if first == nil {
		first = errNoURL
	}
	return nil, first
}

func (s *shim) hello() wire.Hello {
	hello := wire.Hello{Version: wire.Version, Instance: s.instance, Software: s.Software, Probe: s.doctor}
	if !s.doctor {
		hello.Cursor, hello.MinionDown = s.queue.cursor(s.journal), !s.simulated && !s.local.Present()
		hello.Reported = !s.simulated && s.journal.AllReported()
	}
	if version := s.saltVersion.Load(); version != nil {
		hello.Salt = *version
	}
	return hello
}

func (s *shim) dial(ctx context.Context, url string) (*link, error) {
	t, err := s.dialer.Connect(ctx, url, s.identity.Current())
	if err != nil {
		return nil, err
	}
	hello := s.hello()
	welcome, err := t.Greet(ctx, hello)
	switch cause := fault.CauseOf(err); { // in the gateway's own words, "this host" would be the wrong one
	case cause == fault.Expired:
		return nil, cause.New("the shim renews it once it reaches `ca`; if its log says that the grace period is over, join again with a token made with --replace",
			"the certificate of %s expired at %s, by the clock of gateway %q", s.name, fault.Time(s.identity.Current().Chain[0].NotAfter), t.Gateway.ID)
	case cause == fault.Clock:
		return nil, cause.New(clockHint, "the clock of gateway %q is behind that of the CA: to it, the certificate of %s is not valid yet", t.Gateway.ID, s.name)
	case err != nil:
		return nil, err
	}
	l := newLink(t, url, welcome)
	l.minionDown = hello.MinionDown
	l.reported.Store(hello.Reported)
	return l, nil
}

// reportMinion greets the gateway again when the daemon comes or goes, and once the ledger has all earlier verdicts.
func (s *shim) reportMinion(ctx context.Context) {
	for ctx.Err() == nil {
		relinked, minionChanged := s.view.Changed(), s.local.Changed()
		var journalChanged <-chan struct{}
		if l := s.view.currentLink(); l != nil {
			if !l.reported.Load() {
				journalChanged = s.journal.Changed()
			}
			down, reported := !s.local.Present(), l.reported.Load() || s.journal.AllReported()
			if down != l.minionDown || reported != l.reported.Load() {
				l.minionDown = down
				l.reported.Store(reported)
				l.greet.Store(true)
				l.wake()
			}
		}
		select {
		case <-relinked:
		case <-minionChanged:
		case <-journalChanged:
		case <-ctx.Done():
		}
	}
}
