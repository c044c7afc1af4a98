// Package admin answers people's questions from what is on the bus.
//
// A Watch follows the installation, has package health judge it every second, and tells of each change. The CA runs one for
// its API and its metrics. The status page runs one, unless it is in the CA's process, and so does an admin while the CA is down.
package admin

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/health"
	"github.com/saltgate/saltgate/internal/shared/presence"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// Source is what a Watch is made from.
type Source struct {
	// Roster is kept up to date by somebody else, who tells TakeMember of each change.
	Roster    *roster.Roster
	HasRoster func() bool
	// Admin returns an identity that a gateway admits. Only the CA has it set.
	Admin func() (*identity.Credential, error)
	// CallCA tells a CA that is down from a NATS that is.
	CallCA func(context.Context) error
}

// Watch keeps up with an installation, and so answers at once. It is safe for concurrent use.
type Watch struct {
	Events *EventLog
	Ledger *Ledger

	source Source
	feed   *feed
	ways   *ways
	hurry  wake.Signal

	mu     sync.Mutex
	review review
}

// NewWatch returns one that must be run.
func NewWatch(source Source) *Watch {
	f := &feed{began: time.Now(), roster: source.Roster, blind: errCatchingUp}
	f.sightings.ReaderOf = f.sightingsOf
	w := &Watch{Events: &EventLog{}, Ledger: &Ledger{feed: f}, source: source, feed: f, ways: &ways{self: source.Admin}}
	w.review = review{feed: f, events: w.Events, ways: w.ways, fleets: map[string]*fleetReview{}}
	return w
}

// TakeMember is for the roster's OnMember.
func (w *Watch) TakeMember(_, now record.Member) {
	if now.State == "" {
		w.feed.presence.Forget(now.Name)
	}
	if now.Name.Role == identity.Minion {
		w.feed.changes.note(now.Name)
	} else if now.State != record.Active {
		w.feed.adverts.forget(now.Name)
	}
}

// Run follows NATS until ctx ends. Its subscriptions end with the connection.
func (w *Watch) Run(ctx context.Context, conn *bus.Conn) error {
	if err := w.feed.listen(conn, w.takeRefusal); err != nil {
		return err
	}
	defer w.feed.sightings.Stop()
	tasks := task.NewGroup(ctx)
	defer tasks.Stop()
	if w.source.Admin != nil {
		tasks.Go(w.ways.Run)
	}
	for ctx.Err() == nil {
		hurry := w.hurry.Next()
		if w.source.HasRoster() { // only a few sightings are kept of minions that are not on it yet
			w.feed.sightings.Follow(ctx, conn, append(w.feed.served(""), identity.NoFleet))
		}
		w.confirm(ctx)
		for _, name := range w.feed.refusals.expire() {
			w.noteMinion(name)
		}
		w.judge("")
		pause := time.Second
		if errors.Is(w.feed.whyBlind(), errCatchingUp) {
			pause = 50 * time.Millisecond
		}
		wake.Within(ctx, hurry, pause)
	}
	return nil
}

func (w *Watch) confirm(ctx context.Context) {
	if isReadable := w.feed.confirm(w.source.HasRoster()); isReadable {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, natsPatience)
	defer cancel()
	w.feed.goBlind(health.WhyBlind(w.source.CallCA(ctx)))
}

func (w *Watch) noteMinion(name identity.Name) {
	if name.Role == identity.Minion {
		w.feed.changes.note(name)
	}
}

func (w *Watch) takeRefusal(fleet string, r bus.Refusal) {
	if fleet != identity.NoFleet && !slices.Contains(w.feed.served(fleet), fleet) {
		return
	}
	why, name := r.Reason.Err(), identity.Name{Role: r.Role, Fleet: fleet, ID: r.ID}
	if w.feed.roster.Has(name) && name.Role == identity.Minion {
		w.feed.refusals.note(name, why)
		w.noteMinion(name)
	}
	if fault.CauseOf(why) == fault.OverQuota {
		w.feed.refusals.note(identity.Name{Fleet: fleet}, why)
	}
	w.Events.add(Event{Kind: Refused, Fleet: fleet, Role: r.Role, ID: r.ID, Cause: fault.CauseOf(why), Text: why.Error()})
}

// judge brings the answers for one fleet, or for all, up to date.
func (w *Watch) judge(fleet string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.review.update(fleet)
}

// Await returns once the answers about one fleet, or all, are of now. After limit it says why they are not.
func (w *Watch) Await(ctx context.Context, fleet string, limit time.Duration) error {
	if err := w.feed.checkFleet(fleet); err != nil && w.source.HasRoster() {
		return err
	}
	if w.feed.whyBlindTo(fleet) != nil {
		w.hurry.Fire() // a fleet may be new
	}
	return w.feed.await(ctx, fleet, limit)
}

// RunningBridges returns those of one fleet.
func (w *Watch) RunningBridges(fleet string) (running []wire.Bridge) {
	for _, m := range w.feed.masters(fleet) {
		if m.IsRunning() {
			running = append(running, m.Advert.Bridge)
		}
	}
	return running
}

// BrokenWays is for the CA's advert.
func (w *Watch) BrokenWays() []bus.BrokenWay { return w.ways.broken() }

// HasCA reports whether a replica of the CA has been heard lately.
func (w *Watch) HasCA() bool { return len(w.feed.adverts.runningCAs()) > 0 }

// KeyOf returns a member's key if it is active, and nil otherwise.
func (w *Watch) KeyOf(name identity.Name) seal.PublicKey { return w.feed.roster.ActiveKey(name) }

// HasRoster reports whether KeyOf is of now.
func (w *Watch) HasRoster() bool { return w.source.HasRoster() }

// Presence is of now for the fleets of which HasPresence is true.
func (w *Watch) Presence() *presence.Table { return &w.feed.presence }

// HasPresence reports whether a fleet's sightings have all been read.
func (w *Watch) HasPresence(fleet string) bool { return w.feed.sightings.IsLive(fleet) }

// mistake marks a question that has no answer, apart from one that cannot be answered now.
type mistake struct{ error }

func (m mistake) Unwrap() error { return m.error }

func newMistake(hint, format string, args ...any) error {
	return mistake{fault.New(hint, format, args...)}
}

// IsMistake reports whether asking again will not help.
func IsMistake(err error) bool {
	_, is := errors.AsType[mistake](err)
	return is
}
