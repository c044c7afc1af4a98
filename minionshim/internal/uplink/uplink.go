// Package uplink is the shim's one connection to the gateways, and the requests that go over it.
//
// An Uplink keeps a Link open, and a View holds what the gateways have said of the fleet. A Client puts sealed requests
// to bridges, from any goroutine. Run owns the links; each of those has one goroutine that reads, and one that sends
// the frames which are not calls.
package uplink

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

// Jobs takes what the gateways send for the minion. Its methods must not wait.
type Jobs interface {
	// Attach and Detach are called as each link begins and ends.
	Attach()
	Detach()
	// Warned says that a gateway has sent a notice, as it does when another host has this identity.
	Warned()
	Push(from *Link, job wire.Job) error
	Cancel(id []byte)
}

// Config is what an Uplink needs.
type Config struct {
	Identity *enrol.Keeper
	Dialer   tunnel.Dialer
	URLs     []string // tried before the fleet's own
	View     *View
	Jobs     Jobs
	// Hello returns what the gateway should know of the host. The Uplink adds the versions.
	Hello func() wire.Hello
	Dials chan struct{} // if set, bounds the dials of all who share it
	Tasks *task.Group
	Log   *slog.Logger
	Tally *tally.Tally
}

// Uplink is safe for concurrent use.
type Uplink struct {
	Config
	instance    atomic.Pointer[string]
	saltVersion atomic.Pointer[string]
	diagnosis   diagnosis // Run's own
	hurried     time.Time // likewise
}

// New returns one that is not connected yet.
func New(config Config) *Uplink {
	u := &Uplink{Config: config}
	u.newInstance()
	return u
}

// newInstance is called after each break, as two machines may have been resumed from one snapshot of this process.
func (u *Uplink) newInstance() { u.instance.Store(new(rand.Text())) }

func (u *Uplink) urls() []string { return u.View.URLs(u.URLs, u.Identity) }

// Run stays connected until ctx ends. When asked to move, it keeps the old link until a new one is up.
func (u *Uplink) Run(ctx context.Context) {
	backoff := retry.Backoff{Min: 250 * time.Millisecond, Max: maxBackoff}
	for ctx.Err() == nil {
		urls := u.urls()
		first, err := u.dialAny(ctx, urls)
		if err != nil {
			u.View.setLink(nil, u.diagnosis.explain(err))
			u.renewIfRefused(err)
			u.Tally.NoteError(ctx, "cannot connect", u.diagnose(ctx, urls, err))
			backoff.Wait(ctx)
			continue
		}
		last := u.keep(ctx, first)
		if ctx.Err() != nil {
			return
		}
		u.View.setLink(nil, last.err)
		u.newInstance()
		u.Tally.NoteError(ctx, "connection lost", last.err)
		if time.Since(last.Since) > soundLink {
			backoff.Reset()
			retry.Sleep(ctx, retry.Upto(time.Second))
		} else {
			backoff.Wait(ctx)
		}
	}
}

// renewIfRefused has the CA look at a certificate that a gateway would not take. It may have expired while the host's
// clock was behind, or the CA may have been restored from a backup that lacks it.
func (u *Uplink) renewIfRefused(err error) {
	cause := fault.CauseOf(err)
	isSuspect := cause == fault.Expired || cause == fault.NotOnRoster
	if isSuspect && (u.hurried.IsZero() || time.Since(u.hurried) > hurryEvery) {
		u.hurried = time.Now()
		u.Identity.Hurry()
	}
}

// keep uses a link, and those that replace it, until one ends. It returns that one.
func (u *Uplink) keep(ctx context.Context, current *Link) *Link {
	u.begin(current)
	for ctx.Err() == nil {
		urls := u.hold(ctx, current)
		if urls == nil {
			break
		}
		next, err := u.dialAny(ctx, urls)
		if err != nil {
			u.Tally.NoteError(ctx, "cannot connect", err)
			retry.Sleep(ctx, retry.Upto(time.Second))
			continue
		}
		u.begin(next)
		current.retire()
		current = next
	}
	return current
}

func (u *Uplink) begin(l *Link) {
	u.diagnosis.failures, u.hurried = 0, time.Time{}
	u.Use(l)
	u.Identity.ReachedURL(l.URL)
	u.Log.Info("connected", "url", l.URL, "gateway", l.Gateway.ID, "mode", l.Mode())
}

const (
	maxBackoff = 30 * time.Second
	// A link that lasted this long was sound, and its loss is no reason to wait.
	soundLink = 5 * time.Second
	// A balancer may send a few more dials to the gateway that is draining, which
	// is no reason to leave the region.
	triesAtHome = 8
	// hurryEvery bounds the renewals that a gateway's refusals cause.
	hurryEvery = 10 * time.Minute
)

// The next steps that the shim's errors share.
const (
	ClockHint  = "set the clock that is wrong, and keep it right with NTP"
	CentreHint = "`saltgate doctor` at the centre says more"
)

// ErrNoURL means that there is nothing to dial.
var ErrNoURL = fault.New("pass --url", "no URL of the gateways is known")

// hold waits until l should be replaced and returns where to dial, or until it
// has ended and returns nil.
func (u *Uplink) hold(ctx context.Context, l *Link) []string {
	for {
		select {
		case <-l.done:
			return nil
		case <-l.moved:
			if l.Ended() {
				return nil
			}
			if time.Since(l.Since) < time.Second { // a gateway cannot make the shim spin
				retry.Sleep(ctx, retry.Upto(time.Second))
			}
			l.tries++
			if l.tries <= triesAtHome {
				return []string{l.URL}
			}
			return u.urls()
		case <-time.After(l.goHome.Next()):
			if urls := u.urls(); urls[0] != l.URL {
				return urls[:1]
			}
		}
	}
}

func (u *Uplink) dialAny(ctx context.Context, urls []string) (*Link, error) {
	if u.Dials != nil { // each dial ends, with ctx at the latest
		u.Dials <- struct{}{}
		defer func() { <-u.Dials }()
	}
	u.Tally.NoteError(ctx, "cannot read the identity again", u.Identity.Reload())
	var first error
	for _, url := range urls {
		l, err := u.Dial(ctx, url)
		if err == nil {
			return l, nil
		}
		if first == nil {
			first = err
		}
	}
	if first == nil {
		first = ErrNoURL
	}
	return nil, first
}

// Dial makes a link that is not in use yet.
func (u *Uplink) Dial(ctx context.Context, url string) (*Link, error) {
	t, err := u.Dialer.Connect(ctx, url, u.Identity.Current())
	if err != nil {
		return nil, err
	}
	hello := u.hello()
	welcome, err := t.Greet(ctx, hello)
	if err != nil {
		return nil, u.inOwnWords(err, t.Gateway.ID)
	}
	l := newLink(t, url, welcome)
	l.told = hello
	l.reported.Store(hello.Reported)
	return l, nil
}

// inOwnWords rewrites a gateway's refusal, in which "this host" would be the wrong one.
func (u *Uplink) inOwnWords(refusal error, gateway string) error {
	self := u.Identity.Current()
	switch cause := fault.CauseOf(refusal); cause {
	case fault.Expired:
		const hint = "the shim renews it once it reaches `ca`; " +
			"if its log says that the grace period is over, join again with a token made with --replace"
		return cause.New(hint, "the certificate of %s expired at %s, by the clock of gateway %q",
			self.Name, fault.Time(self.Chain[0].NotAfter), gateway)
	case fault.Clock:
		return cause.New(ClockHint, "the clock of gateway %q is behind that of the CA: to it, the certificate of %s is not valid yet",
			gateway, self.Name)
	}
	return refusal
}
