package ca

import (
	"context"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// overdue returns the active members that should have renewed long ago, soonest first.
// A holder starts to try when two thirds of its time are left.
func (s *server) overdue() (found []caapi.Entry) {
	current := s.issuer.Load()
	for _, m := range s.store.roster.Select(identity.Name{}) {
		cert := cached[issued](s.store, certKey(m.Name))
		if m.State == record.Active && !cert.Expires.IsZero() && time.Until(cert.Expires) < current.lifetimeOf(m.Name.Role)/3 {
			found = append(found, s.entry(m))
		}
	}
	slices.SortStableFunc(found, func(a, b caapi.Entry) int { return a.Expires.Compare(b.Expires) })
	return found
}

func (s *server) expiries(context.Context, *call, caapi.None) (caapi.Expiries, error) {
	all := s.overdue()
	return caapi.Expiries{Signer: s.issuer.Load().Cert.NotAfter, Overdue: len(all), First: all[:min(len(all), caapi.MaxExpiries)]}, nil
}
