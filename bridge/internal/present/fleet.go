package present

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// toldName is where NATS has the minions that the fleet was last told to be present.
const toldName = "present"

// leads reports whether this bridge speaks for the fleet. The other masters get copies of its events.
func (r *Reporter) leads() bool {
	comesFirst := func(peer bus.BridgeAdvert) bool {
		return peer.TakesCopies && peer.Bridge.Up && peer.Bridge.ID < r.Peers.Self
	}
	return !slices.ContainsFunc(r.Peers.Live(), comesFirst)
}

// fireForFleet goes by what NATS has. So a bridge that takes over tells of what has changed meanwhile, and two that both
// think they lead do not tell of one change twice.
func (r *Reporter) fireForFleet(ctx context.Context) error {
	if !r.leads() {
		r.toldAt = time.Time{}
		return nil
	}
	present := r.tracker.present
	if maps.Equal(r.told, present) && time.Since(r.toldAt) < presentEvery {
		return nil
	}
	stored, err := r.Store.Get(ctx, toldName)
	if err != nil {
		return err
	}
	ids, _ := pack.Decode[[]string](stored.Data) // there is none at first
	told := setOf(ids)
	if time.Since(r.watching) < lostAfter { // those that are missing may only be on their way
		present = union(present, told)
	}
	if maps.Equal(told, present) && time.Since(r.toldAt) < presentEvery {
		r.told = present
		return nil
	}
	if !maps.Equal(told, present) {
		err = r.Store.Swap(ctx, toldName, stored.Version, pack.Encode(slices.Sorted(maps.Keys(present))))
	}
	if errors.Is(err, bus.ErrConflict) {
		return nil
	}
	if err != nil && !errors.Is(err, bus.ErrUnsure) {
		return err
	}
	err = r.tell(ctx, told, present)
	if master.IsUntaken(err) { // so that this bridge, or the next to lead, tells of it again
		return errors.Join(err, r.Store.Set(ctx, toldName, stored.Data, 0))
	}
	return err
}

// fireForDirect stands in for the master's own presence_events, which would leave out every shim.
func (r *Reporter) fireForDirect(ctx context.Context) error {
	if !r.Bus.Features().WantsPresence || !r.Master.Config().Exposed || time.Since(r.askedAt) < presentEvery {
		return nil
	}
	r.askedAt = time.Now()
	answer, err := r.Wheel(ctx, "saltgate.connected", salt.Map{})
	if err != nil {
		return err
	}
	direct := map[string]bool{}
	for id := range answer.Items() {
		if r.Roster.MinionKey(id.Text()) == nil {
			direct[id.Text()] = true
		}
	}
	before := r.direct
	r.direct = direct
	if maps.Equal(before, direct) {
		return nil
	}
	return r.Master.Fire(ctx, change(before, direct))
}

func setOf(ids []string) map[string]bool {
	set := make(map[string]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}

func union(a, b map[string]bool) map[string]bool {
	both := map[string]bool{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}
