// Package present tells a master which minions are present. It cannot know that itself, since it sees no minion's
// connection.
//
// A Reporter fires Salt's presence events, and writes the list that the manage runner reads. Its Run is its only goroutine.
package present

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/sealed"
)

const (
	presentEvery = time.Minute // as a stock master's loop_interval
	// listFile lies in cachedir. Its age tells the runner whether the bridge runs.
	listFile = "saltgate-present.json"
)

// Reporter reports one fleet to one master. Its exported fields are set before Run.
type Reporter struct {
	Roster *fleet.Roster
	Conn   *bus.Conn
	Master *master.Client
	Bus    *master.Bus
	Wheel  func(ctx context.Context, fun string, arguments salt.Map) (salt.Value, error)
	Peers  *fleet.Peers
	Store  sealed.Store
	Health *health.Monitor
	Tally  *tally.Tally

	tracker  tracker
	list     *list
	revision uint64   // of the roster, as list was made
	gateways []string // the processes that were alive then
	written  *list
	told     map[string]bool
	toldAt   time.Time
	isNews   bool            // the tracker may know more than the master was told
	watching time.Time       // since when the bridge has seen the gateways without a break
	direct   map[string]bool // the minions that connect to the master itself
	askedAt  time.Time
}

// list is who is present, for the manage runner.
type list struct {
	statedir.Format
	Present map[string]string `json:"present"` // id to address
	Absent  []string          `json:"absent"`
}

// Run reports until ctx ends.
func (r *Reporter) Run(ctx context.Context) {
	r.watching = time.Now()
	retry.Every(ctx, time.Second, func() {
		if !r.Roster.FollowsSightings() || !r.Conn.IsConnected() { // nobody is lost for the bridge being blind
			r.tracker.restartWaits()
			r.watching = time.Now()
			return
		}
		r.refresh()
		if r.Health.IsUp() {
			r.Tally.NoteError(ctx, "cannot tell the manage runner who is present", r.writeList())
		}
		if r.Health.IsUp() && r.Health.Passes(health.Sharing) {
			r.Tally.NoteError(ctx, "presence event not fired", errors.Join(r.fireForDirect(ctx), r.fire(ctx)))
		}
	})
	if r.written != nil {
		_ = masterfs.SetModTime(r.listPath(), time.Unix(1, 0)) // or the runner finds out when the list ages
	}
}

// refresh goes through the roster only if something has happened.
func (r *Reporter) refresh() {
	revision := r.Roster.Revision()
	gateways := r.Roster.GatewayBoots()
	hasLostSome := r.tracker.endWaits()
	if r.list != nil && revision == r.revision && slices.Equal(gateways, r.gateways) && !hasLostSome {
		return
	}
	r.revision = revision
	r.gateways = gateways
	r.list = r.makeList()
	r.tracker.update(r.list.Present)
	r.isNews = true
}

// makeList counts a minion as present if its shim is connected and its daemon runs.
func (r *Reporter) makeList() *list {
	l := &list{Format: statedir.Current, Present: map[string]string{}, Absent: []string{}}
	for _, id := range r.Roster.ActiveMinions() {
		shim := r.Roster.Connection(r.Roster.Speaker(id).Name.ID)
		if shim.Connected && !shim.MinionDown {
			l.Present[id] = shim.Address
		} else {
			l.Absent = append(l.Absent, id)
		}
	}
	return l
}

func (r *Reporter) listPath() string { return filepath.Join(r.Master.Config().CacheDir, listFile) }

// writeList only touches the file if nothing has changed.
func (r *Reporter) writeList() error {
	if r.list == r.written {
		err := masterfs.SetModTime(r.listPath(), time.Now())
		if err == nil {
			return nil
		}
	}
	if err := masterfs.WriteJSON(r.listPath(), r.list); err != nil {
		return err
	}
	r.written = r.list
	return nil
}

func (r *Reporter) fire(ctx context.Context) error {
	if r.Bus.Features().TakesCopies {
		return r.fireForFleet(ctx)
	}
	present := r.tracker.present
	r.isNews = r.isNews && !maps.Equal(r.told, present)
	if !r.isNews && time.Since(r.toldAt) < presentEvery {
		return nil
	}
	return r.tell(ctx, r.told, present)
}

func (r *Reporter) tell(ctx context.Context, before, now map[string]bool) error {
	var events []salt.Value
	if !maps.Equal(before, now) {
		events = append(events, change(before, now))
	}
	events = append(events, master.Event("salt/presence/present", salt.Field{Key: "present", Value: difference(union(now, r.direct), nil)}))
	err := r.Master.Fire(ctx, events...)
	if errors.Is(err, keydir.ErrNoMinion) {
		return nil
	}
	if err != nil {
		return err
	}
	r.told = now
	r.toldAt = time.Now()
	r.isNews = false
	return nil
}

func change(before, now map[string]bool) salt.Value {
	arrived := salt.Field{Key: "new", Value: difference(now, before)}
	lost := salt.Field{Key: "lost", Value: difference(before, now)}
	return master.Event("salt/presence/change", arrived, lost)
}

// difference lists the ids that are in a and not in b.
func difference(a, b map[string]bool) salt.Value {
	var ids []salt.Value
	for _, id := range slices.Sorted(maps.Keys(a)) {
		if !b[id] {
			ids = append(ids, salt.Str(id))
		}
	}
	return salt.List(ids...)
}
