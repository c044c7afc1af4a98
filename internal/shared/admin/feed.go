package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/health"
	"github.com/saltgate/saltgate/internal/shared/presence"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

const (
	// rollCallTime is how long parts have to say that they are alive, also if they have just had to find NATS again.
	rollCallTime = 3 * time.Second
	// confirmedFor is less than an advert's life. So when NATS or this process stands still, nobody else is blamed.
	confirmedFor = 4 * time.Second
	natsPatience = 5 * time.Second
)

var errCatchingUp = fault.New("wait a moment", "the news from NATS is not up to date yet")

// feed is what NATS says of the installation, and whether that is of now.
type feed struct {
	began     time.Time
	roster    *roster.Roster
	conn      atomic.Pointer[bus.Conn]
	presence  presence.Table
	adverts   adverts
	refusals  refusals
	changes   changes
	sightings bus.Tails

	mu        sync.Mutex
	blind     error
	confirmed time.Time // when NATS last answered
	called    time.Time // the roll, which is done after each break
	behind    time.Time // since when the readers have been catching up
}

// listen takes in what is not stored, until the connection is closed.
func (f *feed) listen(conn *bus.Conn, refused func(fleet string, r bus.Refusal)) error {
	f.conn.Store(conn)
	_, err1 := conn.Subscribe(bus.Gateways, func(m *nats.Msg) {
		if isMembers := f.adverts.hearGateway(m.Data, f.roster); isMembers {
			f.presence.Hear(m.Data)
		}
	})
	_, err2 := conn.Subscribe(bus.CAs, func(m *nats.Msg) { f.adverts.hearCA(m.Data) })
	_, err3 := conn.HearBridges(bus.Any, f.roster.ActiveKey, f.adverts.hearBridge)
	_, err4 := conn.HearRefusals(refused)
	return errors.Join(err1, err2, err3, err4)
}

func (f *feed) sightingsOf(fleet string) bus.Reader {
	read := func(m bus.Stored) {
		if name := f.presence.Read(m, f.roster.Has); f.roster.Has(name) {
			f.changes.note(name)
		}
	}
	return bus.Reader{Stream: bus.PresenceStream.Of(fleet), Filter: bus.AllPresence(fleet), Each: read}
}

// served returns one fleet, or all, unless it has been deleted and so has no streams.
func (f *feed) served(fleet string) []string {
	return slices.DeleteFunc(f.roster.Fleets(), func(name string) bool {
		return fleet != "" && name != fleet || f.roster.Manifest(name).Value.State == record.FleetDeleted
	})
}

// active returns the members of a role, in one fleet or in all.
func (f *feed) active(role identity.Role, fleet string) []record.Member {
	all := f.roster.Select(identity.Name{Role: role, Fleet: fleet})
	return slices.DeleteFunc(all, func(m record.Member) bool { return m.State != record.Active })
}

func (f *feed) checkFleet(fleet string) error {
	if fleet != "" && f.roster.Manifest(fleet).Version == 0 {
		return newMistake("see `saltgate fleets list`", "there is no fleet %.80q", fleet)
	}
	return nil
}

// presenceOf returns that of the shim that speaks for a minion.
func (f *feed) presenceOf(m record.Member) presence.Minion {
	if m.Parent != "" && m.State == record.Active {
		return f.presence.Of(identity.NewName(identity.Minion, m.Name.Fleet, m.Parent))
	}
	return f.presence.Of(m.Name)
}

func (f *feed) judge(m record.Member, shim presence.Minion) health.Health {
	var refusal error
	if !shim.Connected {
		refusal = f.refusals.since(m.Name, shim.LastSeen)
	}
	return health.OfMinion(m, shim, refusal)
}

// confirm finds out whether the news is of now. It returns false if NATS cannot be read, and the caller says why.
func (f *feed) confirm(hasRoster bool) (isReadable bool) {
	conn := f.conn.Load()
	if conn == nil || !conn.IsConnected() || conn.FlushTimeout(natsPatience) != nil {
		return false
	}
	hasRead := hasRoster && f.sightings.IsLive(identity.NoFleet)
	hasHeardAll := f.hasHeardAll()
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	hasStoodStill := now.Sub(f.confirmed) > confirmedFor
	f.confirmed = now
	switch {
	case !hasRead:
		f.behind, f.called = cmp.Or(f.behind, now), time.Time{}
		if now.Sub(f.behind) > bus.Patience {
			return false
		}
		f.blind = errCatchingUp
	case hasStoodStill || f.called.IsZero():
		f.blind, f.called, f.behind = errCatchingUp, now, time.Time{}
		_ = conn.Publish(bus.RollCall(identity.NoFleet), nil) // they come soon anyway
	case hasHeardAll || now.Sub(f.called) > rollCallTime:
		f.blind = nil
	}
	return true
}

func (f *feed) hasHeardAll() bool {
	if f.whyBlind() == nil {
		return true
	}
	hasCA := len(f.adverts.runningCAs()) > 0
	hasGateways := !slices.ContainsFunc(f.gateways(), func(g health.Gateway) bool { return !g.IsRunning() && !g.Gone })
	hasMasters := !slices.ContainsFunc(f.masters(""), func(m health.Master) bool { return !m.IsRunning() && !m.Gone })
	return hasCA && hasGateways && hasMasters
}

func (f *feed) goBlind(why error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.blind, f.called = why, time.Time{}
}

// whyBlind returns nil if the news is of now.
func (f *feed) whyBlind() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.blind == nil && time.Since(f.confirmed) > confirmedFor {
		return errCatchingUp
	}
	return f.blind
}

// whyBlindTo is whyBlind for a question about the minions of one fleet, or of all.
func (f *feed) whyBlindTo(fleet string) error {
	if err := f.whyBlind(); err != nil {
		return err
	}
	if slices.ContainsFunc(f.served(fleet), func(name string) bool { return !f.sightings.IsLive(name) }) {
		return errCatchingUp
	}
	return nil
}

// whyBlindToOne is the same for a fleet that is served.
func (f *feed) whyBlindToOne(fleet string) error {
	if !f.sightings.IsLive(fleet) {
		return cmp.Or(f.whyBlind(), errCatchingUp)
	}
	return f.whyBlind()
}

// await returns once whyBlindTo is nil, or else its answer after the time is up.
func (f *feed) await(ctx context.Context, fleet string, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	retry.Until(ctx, 20*time.Millisecond, func() bool { return f.whyBlindTo(fleet) == nil })
	return f.whyBlindTo(fleet)
}

func (f *feed) gateways() []health.Gateway {
	return f.adverts.ofGateways(f.active(identity.Gateway, ""))
}

func (f *feed) masters(fleet string) []health.Master {
	all, skew := f.adverts.ofBridges(f.active(identity.Bridge, fleet)), health.GatewaySkew(f.gateways())
	for i, m := range all {
		all[i].JobExpiry, all[i].GatewaySkew = f.roster.Manifest(m.Member.Name.Fleet).Value.JobExpiry, skew
	}
	return all
}

func (f *feed) centre() health.Centre {
	c := health.Centre{Blind: f.whyBlind(), CAs: f.adverts.runningCAs(), Gateways: f.gateways()}
	if speaking := f.adverts.gatewaysHeardFor(); speaking > 0 {
		c.Unstored = min(speaking, time.Since(f.presence.LastStored()))
	}
	return c
}
