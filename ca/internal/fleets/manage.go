package fleets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func errNoFleet(name string) error {
	return refusal.New("see `saltgate fleets list`", "there is no fleet %.80q", name)
}

func errDeleted(name string) error {
	const hint = "use another name; this one is free again once the fleet's certificates have expired"
	return refusal.New(hint, "the fleet %s has been deleted", name)
}

func (f fleet) standing() caapi.FleetState {
	switch {
	case f.State == record.FleetSuspended:
		return caapi.FleetSuspended
	case f.State == record.FleetDeleted && f.Erased:
		return caapi.FleetDeleted
	case f.State == record.FleetDeleted:
		return caapi.FleetDeleting
	}
	return caapi.FleetActive
}

func (s *Service) describe(name string, f fleet) caapi.Fleet {
	count := s.Store.Roster.CountActive(name)
	return caapi.Fleet{
		ShutOut: f.isShutOut(),
		Name:    name, JobExpiry: f.JobExpiry.Seconds(), URLs: s.urlsOf(f), FleetEpoch: f.Epoch.Fleet, JobEpoch: f.Epoch.Job,
		SpreadRequests: f.Spread, Rotated: f.Rotated, Expires: s.Store.Roster.Manifest(name).Value.Expires,
		Quotas:       f.Quotas.OrDefaults(),
		HistoryBytes: f.historyBytes(), State: f.standing(), Created: f.Created, Minions: count.Minions, Bridges: count.Bridges,
	}
}

// List describes one fleet, or all.
func (s *Service) List(_ context.Context, _ *api.Call, q caapi.Query) (caapi.Page[caapi.Fleet], error) {
	var all []caapi.Fleet
	for _, name := range Names(s.Store) {
		if q.Fleet == "" || q.Fleet == name {
			all = append(all, s.describe(name, store.Cached[fleet](s.Store, fleetKey(name))))
		}
	}
	return api.PageOf(all, q.Paging, func(f caapi.Fleet) string { return f.Name })
}

// Created returns when a fleet began, if that is known.
func (s *Service) Created(name string) time.Time {
	return store.Cached[fleet](s.Store, fleetKey(name)).Created
}

// Ensure reports why nobody can join a fleet now. It makes one that is new.
func (s *Service) Ensure(ctx context.Context, name string) (isNew bool, err error) {
	stored, err := store.Get[fleet](ctx, s.Store, fleetKey(name))
	switch {
	case err != nil:
		return false, err
	case stored.Value.State == record.FleetDeleted:
		return false, errDeleted(name)
	case stored.Value.State != "":
		return false, refusal.Of(stored.Value.State.Check(name))
	case stored.Version > 0 && s.Store.Roster.Manifest(name).Version > 0:
		return false, nil
	}
	return stored.Version == 0, s.Reconcile(ctx, name)
}

// Nearest returns the other fleet whose name is most like this one.
func (s *Service) Nearest(name string) string {
	others := slices.DeleteFunc(Names(s.Store), func(other string) bool { return other == name || s.isDeleted(other) })
	if len(others) == 0 {
		return ""
	}
	distance := func(other string) int { return levenshtein.ComputeDistance(name, other) }
	return slices.MinFunc(others, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
}

func (s *Service) isDeleted(name string) bool {
	return store.Cached[fleet](s.Store, fleetKey(name)).State == record.FleetDeleted
}

// Create makes a fleet, and refuses a name that is taken.
func (s *Service) Create(ctx context.Context, c *api.Call, req caapi.InFleet) (caapi.Fleet, error) {
	if err := identity.CheckFleet(req.Fleet); err != nil {
		return caapi.Fleet{}, refusal.Of(err)
	}
	// One write both looks and takes, so that two callers cannot both get the name.
	_, err := store.Update(ctx, s.Store, fleetKey(req.Fleet), func(f *fleet) error {
		if f.State == record.FleetDeleted {
			return errDeleted(req.Fleet)
		}
		if f.Epoch.Fleet != 0 || !f.Created.IsZero() {
			return refusal.New("use another name", "the fleet %s exists already", req.Fleet)
		}
		f.Created = time.Now()
		return nil
	})
	if err != nil {
		return caapi.Fleet{}, err
	}
	c.Audit.Action, c.Audit.Name.Fleet = "create-fleet", req.Fleet
	f, err := s.reconcile(ctx, req.Fleet, nil)
	return s.describe(req.Fleet, f), err
}

// Suspend cuts a fleet's minions and bridges off, and keeps all that it has. Its certificates still renew.
func (s *Service) Suspend(ctx context.Context, c *api.Call, req caapi.InFleet) (caapi.Fleet, error) {
	c.Audit.Action = "suspend-fleet"
	return s.setState(ctx, c, req.Fleet, record.FleetSuspended)
}

// Resume undoes Suspend.
func (s *Service) Resume(ctx context.Context, c *api.Call, req caapi.InFleet) (caapi.Fleet, error) {
	c.Audit.Action = "resume-fleet"
	return s.setState(ctx, c, req.Fleet, "")
}

// Delete cuts a fleet off and destroys its keys at once. An Eraser does the rest.
func (s *Service) Delete(ctx context.Context, c *api.Call, req caapi.InFleet) (caapi.Fleet, error) {
	if req.Fleet == identity.DefaultFleet {
		return caapi.Fleet{}, refusal.New("suspend it, or revoke its members", "the fleet %s is always there", req.Fleet)
	}
	c.Audit.Action = "delete-fleet"
	return s.setState(ctx, c, req.Fleet, record.FleetDeleted)
}

func (s *Service) setState(ctx context.Context, c *api.Call, name string, state record.FleetState) (caapi.Fleet, error) {
	if err := identity.CheckFleet(name); err != nil {
		return caapi.Fleet{}, refusal.Of(err)
	}
	stored, err := store.Get[fleet](ctx, s.Store, fleetKey(name))
	if err != nil {
		return caapi.Fleet{}, err
	}
	if stored.Version == 0 {
		return caapi.Fleet{}, errNoFleet(name)
	}
	c.Audit.Name.Fleet = name
	f, err := s.reconcile(ctx, name, func(f *fleet) error {
		switch {
		case f.State == state:
		case f.State == record.FleetDeleted:
			return errDeleted(name)
		case state == record.FleetDeleted:
			*f = fleet{State: state, Created: f.Created, Deleted: time.Now()}
		default:
			f.State = state
		}
		return nil
	})
	return s.describe(name, f), err
}

// Set changes the settings of a fleet, and makes it if it is new.
func (s *Service) Set(ctx context.Context, c *api.Call, req caapi.FleetRequest) (caapi.Fleet, error) {
	if err := errors.Join(identity.CheckFleet(req.Fleet), CheckURLs(req.URLs)); err != nil {
		return caapi.Fleet{}, refusal.Of(err)
	}
	jobExpiry := req.JobExpiry.Duration()
	if jobExpiry != 0 && (jobExpiry < time.Second || jobExpiry > bus.MaxJobExpiry) {
		return caapi.Fleet{}, refusal.New("pass a --job-expiry from 1s to 7d", "a job cannot wait for %s", jobExpiry)
	}
	if req.HistoryBytes != 0 && req.HistoryBytes < minHistoryBytes {
		return caapi.Fleet{}, refusal.New("pass a --history-mib of 1 or more", "%d bytes hold no history", req.HistoryBytes)
	}
	if err := s.checkQuotas(ctx, req.Fleet, req.Quotas); err != nil {
		return caapi.Fleet{}, err
	}
	if req.Rotate && !slices.Contains(Names(s.Store), req.Fleet) { // or a typo would pass for new keys
		return caapi.Fleet{}, errNoFleet(req.Fleet)
	}
	f, err := s.reconcile(ctx, req.Fleet, func(f *fleet) error {
		if f.State == record.FleetDeleted {
			return errDeleted(req.Fleet)
		}
		f.JobExpiry = cmp.Or(jobExpiry, f.JobExpiry)
		f.Quotas = req.Quotas.Or(f.Quotas)
		if req.Quotas.Messages != 0 {
			f.ShutOutUntil = time.Time{}
		}
		if req.ResetURLs || len(req.URLs) > 0 {
			f.URLs = req.URLs
		}
		if req.SpreadRequests != nil {
			f.Spread = *req.SpreadRequests
		}
		if req.HistoryBytes != 0 {
			f.HistoryBytes = req.HistoryBytes
		}
		if req.Rotate {
			return s.rotate(req.Fleet, f)
		}
		return nil
	})
	c.Audit.Action, c.Audit.Name.Fleet = "fleet", req.Fleet
	c.Audit.Detail = fmt.Sprintf("job expiry %s, URLs %q, new keys %t, spread requests %t, history %d bytes, quotas %+v",
		f.JobExpiry, s.urlsOf(f), req.Rotate, f.Spread, f.historyBytes(), f.Quotas.OrDefaults())
	return s.describe(req.Fleet, f), err
}
