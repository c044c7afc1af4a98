package fleets

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// Eraser finishes the deletion of fleets. Each step can be repeated, by any replica. Its fields are set before its first use.
type Eraser struct {
	Fleets *Service
	// Others each erase what another component keeps of a fleet.
	Others []func(ctx context.Context, fleet string) error
}

// EraseAll is called each second.
func (e Eraser) EraseAll(ctx context.Context) (err error) {
	records := e.Fleets.Store
	for _, name := range Names(records) {
		f := store.Cached[fleet](records, fleetKey(name))
		switch {
		case f.State != record.FleetDeleted:
		// An enrolment that was under way may have added a member since.
		case !f.Erased || records.Roster.CountActive(name).All > 0:
			err = errors.Join(err, e.erase(ctx, name))
		case !slices.Contains(records.Roster.MemberFleets(), name):
			err = errors.Join(err, e.freeName(ctx, name))
		}
	}
	return err
}

func (e Eraser) erase(ctx context.Context, name string) error {
	stored, err := store.Get[fleet](ctx, e.Fleets.Store, fleetKey(name)) // this replica's copy may be behind
	if err != nil || stored.Value.State != record.FleetDeleted {
		return err
	}
	if e.Fleets.hasSuccessor(name, stored.Value) {
		return e.revive(ctx, name)
	}
	for _, eraseOwn := range e.Others {
		if err := eraseOwn(ctx, name); err != nil {
			return err
		}
	}
	if err := e.Fleets.eraseStreams(ctx, name); err != nil {
		return err
	}
	_, err = store.Update(ctx, e.Fleets.Store, fleetKey(name), func(f *fleet) error {
		if f.State != record.FleetDeleted || f.Erased {
			return store.ErrUnchanged
		}
		f.Erased = true
		return nil
	})
	return err
}

// lastEnrolment outlasts a call that was under way at the deletion, and the difference between two replicas' clocks.
const lastEnrolment = 10 * time.Minute

// hasSuccessor reports whether a later fleet has had the name of a deleted one. A restored CA learns that from its members.
func (s *Service) hasSuccessor(name string, deleted fleet) bool {
	for m := range s.Store.Roster.Each(identity.Name{Fleet: name}) {
		if m.State == record.Active && m.Enrolled.Sub(deleted.Deleted) > lastEnrolment {
			return true
		}
	}
	return false
}

// revive gives the name to the later fleet.
func (e Eraser) revive(ctx context.Context, name string) error {
	_, err := store.Update(ctx, e.Fleets.Store, fleetKey(name), func(f *fleet) error {
		if f.State != record.FleetDeleted {
			return store.ErrUnchanged
		}
		if !f.Erased { // the first fleet's tokens would admit hosts to the second
			return fault.New("restore another backup", "this backup was made while an earlier fleet %s was being erased", name)
		}
		*f = fleet{Created: f.Deleted.Add(lastEnrolment)}
		return nil
	})
	return err
}

// freeName waits for the last member to be forgotten. Until then a certificate of the old fleet could still be valid, and
// an old entry of the roster would let it into a new one.
func (e Eraser) freeName(ctx context.Context, name string) error {
	records := e.Fleets.Store
	stored, err := store.Get[fleet](ctx, records, fleetKey(name))
	if err != nil || stored.Value.State != record.FleetDeleted {
		return err
	}
	if err := e.Fleets.eraseStreams(ctx, name); err != nil { // again, as gateways and bridges wrote until they had been told
		return err
	}
	isDeleted := func(m record.Record[record.Manifest]) bool { return m.Value.State == record.FleetDeleted }
	if _, err := store.Forget(ctx, records, record.ManifestKey(name), isDeleted); err != nil {
		return err
	}
	_, err = store.Forget(ctx, records, fleetKey(name), func(f record.Record[fleet]) bool { return f.Value.State == record.FleetDeleted })
	return err
}

func (s *Service) eraseStreams(ctx context.Context, name string) error {
	s.streams.mu.Lock()
	defer s.streams.mu.Unlock()
	delete(s.streams.made, name)
	return s.Store.Conn.EraseFleet(ctx, name)
}
