package fleets

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// madeStreams remembers the fleets whose streams this replica has made.
type madeStreams struct {
	mu         sync.Mutex
	reconnects uint64
	made       map[string]madeFor // nil until the shared streams have been split
}

// madeFor tells a fleet's streams from those of an earlier fleet of its name, which another replica may have deleted.
type madeFor struct {
	created int64
	limits  bus.Sizes
}

// presenceOfOne is room for a minion's sightings by eight gateways, which is as many as a reader keeps.
const presenceOfOne = 8 * 320

func (f fleet) sizes() bus.Sizes {
	quotas := f.Quotas.OrDefaults()
	// A low quota of minions only stops enrolment. It must not push out the sightings of those that the fleet has.
	minions := int64(max(quotas.Minions, record.UsualMinions))
	return bus.Sizes{InFlight: quotas.InFlight, Stored: quotas.Stored, History: f.historyBytes(), Presence: minions * presenceOfOne}
}

// MakeStreams gives each fleet its own streams, within its quotas. It is called each second.
func (s *Service) MakeStreams(ctx context.Context) error {
	if err := s.PrepareStreams(ctx); err != nil {
		return err
	}
	var err error
	for _, name := range Names(s.Store) {
		err = errors.Join(err, s.makeStreamsOf(ctx, name))
	}
	return err
}

// PrepareStreams does what comes before any fleet's streams. It does so again whenever NATS may have come back empty.
// The CA waits for it at its start, as a stream that is half split would give wrong answers.
func (s *Service) PrepareStreams(ctx context.Context) error {
	streams, conn := &s.streams, s.Store.Conn
	reconnects := conn.Stats().Reconnects
	streams.mu.Lock()
	isPrepared := streams.made != nil && streams.reconnects == reconnects
	if !isPrepared {
		streams.made = nil
	}
	streams.mu.Unlock()
	if isPrepared {
		return nil
	}
	if err := conn.SplitStreams(ctx, slices.DeleteFunc(Names(s.Store), s.isDeleted)); err != nil {
		return err
	}
	if err := conn.CreateGatewayStream(ctx, s.Replicas); err != nil {
		return err
	}
	streams.mu.Lock()
	defer streams.mu.Unlock()
	streams.made, streams.reconnects = map[string]madeFor{}, reconnects
	return nil
}

// makeStreamsOf leaves them to MakeStreams while that is still preparing.
func (s *Service) makeStreamsOf(ctx context.Context, name string) error {
	streams := &s.streams
	streams.mu.Lock()
	defer streams.mu.Unlock()
	f := store.Cached[fleet](s.Store, fleetKey(name))
	want := madeFor{f.Created.Unix(), f.sizes()}
	if streams.made == nil || streams.made[name] == want || f.State == record.FleetDeleted || !s.isWanted(name, f) {
		return nil
	}
	if err := s.Store.Conn.CreateFleetStreams(ctx, name, s.Replicas, want.limits); err != nil {
		return err
	}
	streams.made[name] = want
	return nil
}
