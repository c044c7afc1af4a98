// Package fleet is what a bridge knows of its fleet: who is on the roster, who is connected, and the fleet's keys.
//
// Roster and Keyring each have a Run. Every other part of the bridge reads them, from any goroutine.
package fleet

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/presence"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// Roster is the fleet's minions and bridges, as the CA has signed them, and their connections, as gateways report them.
type Roster struct {
	fleet    string
	records  *roster.Roster
	presence presence.Table
	changed  wake.Signal
	revision atomic.Uint64

	mu       sync.Mutex
	wasRead  bool
	lostAt   time.Time // zero while the roster is being followed
	sighting atomic.Bool
}

// NewRoster returns an empty roster of the fleet that self is in. With an archive, it keeps a copy there.
func NewRoster(self *identity.Credential, archive *roster.Archive) *Roster {
	r := &Roster{fleet: self.Name.Fleet, records: roster.New(self.Trust)}
	r.records.Archive = archive
	return r
}

// Hooks are told of changes.
type Hooks struct {
	Minion    func(id string) // its entry has changed, or it has come while it is suspended
	Forgotten func(id string)
	Manifest  func()
	Live      func(bool) // the roster is being followed
}

// Run follows the roster and the gateways' sightings until ctx ends.
func (r *Roster) Run(ctx context.Context, conn *bus.Conn, hooks Hooks, problems *tally.Tally) {
	r.records.OnMember = func(_, now record.Member) {
		if now.Name.Role != identity.Minion {
			r.changed.Fire()
			return
		}
		if now.State == "" {
			r.presence.Forget(now.Name)
			hooks.Forgotten(now.Name.ID)
		}
		hooks.Minion(now.Name.ID)
		r.revision.Add(1)
	}
	r.records.OnManifest = func(roster.Manifest) { hooks.Manifest() }
	var sightings sync.WaitGroup
	sightings.Go(func() { r.followSightings(ctx, conn, hooks.Minion) })
	conn.Tail(ctx, r.records.Reader(r.fleet, problems, func(live bool) {
		if live {
			hooks.Manifest() // which may have come before the entries that it binds
		}
		r.setLive(live)
		hooks.Live(live)
	}))
	sightings.Wait()
}

func (r *Roster) setLive(live bool) {
	defer r.changed.Fire()
	r.mu.Lock()
	defer r.mu.Unlock()
	if live {
		r.wasRead = true
		r.lostAt = time.Time{}
	} else if r.lostAt.IsZero() {
		r.lostAt = time.Now()
	}
}

// WasRead reports whether the whole roster has been read once.
func (r *Roster) WasRead() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.wasRead
}

// AwaitRead returns once WasRead is true.
func (r *Roster) AwaitRead(ctx context.Context) error { return r.changed.Until(ctx, r.WasRead) }

// AwaitLeave returns once the CA has told this bridge, by its entry, that the autoscaler waits for it to finish.
func (r *Roster) AwaitLeave(ctx context.Context, self identity.Name) error {
	return r.changed.Until(ctx, func() bool { return r.WasRead() && r.records.Member(self).Leaving })
}

func (r *Roster) isStale() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.lostAt.IsZero() && time.Since(r.lostAt) > bus.Patience
}

// Revision grows with each change of a minion's entry or connection.
func (r *Roster) Revision() uint64 { return r.revision.Load() }

func (r *Roster) name(id string) identity.Name {
	return identity.Name{Role: identity.Minion, Fleet: r.fleet, ID: id}
}

// Minion returns the zero Member for an id that is not on the roster.
func (r *Roster) Minion(id string) record.Member { return r.records.Member(r.name(id)) }

// MinionKey returns nil unless the minion is active.
func (r *Roster) MinionKey(id string) seal.PublicKey { return r.records.ActiveKey(r.name(id)) }

// ActiveKey is MinionKey for a member of any role.
func (r *Roster) ActiveKey(name identity.Name) seal.PublicKey { return r.records.ActiveKey(name) }

// Speaker returns the member whose key signs for id, or the zero Member unless id is active.
func (r *Roster) Speaker(id string) record.Member { return r.records.Speaker(r.name(id)) }

// Minions returns all ids, with whether each is active.
func (r *Roster) Minions() map[string]bool { return r.records.Minions() }

// ActiveMinions returns their ids, in no order.
func (r *Roster) ActiveMinions() (ids []string) {
	for id, active := range r.Minions() {
		if active {
			ids = append(ids, id)
		}
	}
	return ids
}

// ProxiesOf returns the ids that are enrolled under a deltaproxy.
func (r *Roster) ProxiesOf(parent string) (ids []string) {
	for m := range r.records.Each(r.name("")) {
		if m.Parent == parent && m.Exit == "" {
			ids = append(ids, m.Name.ID)
		}
	}
	return ids
}

// ActingID returns the id under which a request of the minion from goes. Only a deltaproxy has more than its own.
func (r *Roster) ActingID(from, claimed string) (string, error) {
	if claimed == from || claimed == "" || r.Minion(from).Mandate != identity.Proxies {
		return from, nil
	}
	if r.Speaker(claimed).Name.ID != from {
		const hint = "list it in the deltaproxy's pillar, under proxy:ids; `saltgate ca list` shows whose it is"
		return "", fault.New(hint, "%.80q is not one of its ids", claimed)
	}
	return claimed, nil
}
