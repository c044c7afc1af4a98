// Package console serves people's questions about health, minions and jobs. It also cancels jobs, and runs a doctor's.
// It keeps nothing between two calls, which run concurrently.
package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// statusWait covers a roll call. After it, what is not known is shown as unknown.
const statusWait = 4 * time.Second

// Service is safe for concurrent use.
type Service struct {
	Watch       *admin.Watch
	Fleets      *fleets.Service
	MessageRate func(fleet string) float64
}

// answer turns a caller's mistake into a refusal.
func answer[T any](value T, err error) (T, error) {
	if admin.IsMistake(err) {
		err = refusal.Of(err)
	}
	return value, err
}

// Status says what is well.
func (s *Service) Status(ctx context.Context, _ *api.Call, req caapi.InFleet) (admin.Status, error) {
	if err := s.Watch.Await(ctx, req.Fleet, statusWait); admin.IsMistake(err) {
		return answer(admin.Status{}, err)
	}
	return s.Watch.Status(req.Fleet), nil
}

// Events returns what has happened.
func (s *Service) Events(ctx context.Context, _ *api.Call, req admin.EventsRequest) (events admin.Events, err error) {
	req.Limit, err = api.LimitOf(req.Paging)
	if err != nil {
		return events, err
	}
	if err := s.Watch.Await(ctx, req.Fleet, 0); admin.IsMistake(err) {
		return answer(events, err)
	}
	return answer(s.Watch.Events.Read(req))
}

// Minions says who is connected.
func (s *Service) Minions(ctx context.Context, _ *api.Call, req admin.MinionsRequest) (caapi.Page[admin.Minion], error) {
	if err := s.Watch.Await(ctx, req.Fleet, bus.Patience); err != nil {
		return answer(caapi.Page[admin.Minion]{}, err)
	}
	return api.PageOf(slices.Collect(s.Watch.Minions(req)), req.Paging, func(m admin.Minion) string { return m.Fleet + "\x00" + m.ID })
}

// Jobs lists them, newest first.
func (s *Service) Jobs(ctx context.Context, c *api.Call, req admin.JobsRequest) (page caapi.Page[admin.Job], err error) {
	req.Limit, err = api.LimitOf(req.Paging)
	if err != nil {
		return page, err
	}
	var functions admin.Functions
	if c.Caller.Role != identity.Viewer {
		functions = s.functionOf
	}
	return answer(s.Watch.Ledger.List(ctx, req, functions))
}

// Job returns each minion's verdict. A viewer gets no returns, as those may hold secrets.
func (s *Service) Job(ctx context.Context, c *api.Call, req admin.ResultsRequest) (admin.Job, error) {
	if len(req.Minions) > caapi.DefaultLimit {
		return admin.Job{}, refusal.New("name fewer, or none for all", "at most %d minions can be named", caapi.DefaultLimit)
	}
	job, notQueued := s.Watch.Ledger.Job(ctx, req.Fleet, req.JID)
	if len(req.Minions) > 0 {
		job.Keep(req.Minions)
	}
	mayBeRunner := errors.Is(notQueued, admin.ErrNoJob) && req.JID != "" && len(req.JID) <= 255 // which is in the history alone
	if c.Caller.Role == identity.Viewer || notQueued != nil && !mayBeRunner {
		return answer(job, notQueued)
	}
	if mayBeRunner {
		job = admin.Job{JID: req.JID, Fleet: cmp.Or(req.Fleet, identity.DefaultFleet)}
	}
	req.Fleet = job.Fleet
	results, err := s.results(ctx, c, req)
	if err != nil && notQueued == nil {
		job.NoReturns = err.Error()
		return job, nil
	}
	if err == nil && results.Function == nil {
		err = notQueued
	}
	job.AddResults(results)
	return answer(job, err)
}

// Cancel keeps a job from the minions that have not been given it.
func (s *Service) Cancel(ctx context.Context, c *api.Call, req admin.JobRequest) (caapi.None, error) {
	fleet, err := s.Watch.Ledger.Cancel(ctx, req.Fleet, req.JID)
	if err == nil {
		c.Audit.Action, c.Audit.Name.Fleet, c.Audit.Detail = "cancel", fleet, req.JID
	}
	return answer(caapi.None{}, err)
}

// Usage says how much of its quotas a fleet uses.
func (s *Service) Usage(ctx context.Context, _ *api.Call, req caapi.InFleet) (admin.Usage, error) {
	fleet := cmp.Or(req.Fleet, identity.DefaultFleet)
	used, err := s.Watch.Usage(ctx, fleet)
	used.Messages = s.MessageRate(fleet)
	return answer(used, err)
}

// CompareFiles has a fleet's bridges look at their masters' files now. The status then shows what they have found.
func (s *Service) CompareFiles(ctx context.Context, _ *api.Call, req caapi.InFleet) (caapi.None, error) {
	fleet := cmp.Or(req.Fleet, identity.DefaultFleet)
	if err := s.Watch.Await(ctx, fleet, statusWait); err != nil {
		return answer(caapi.None{}, err)
	}
	return caapi.None{}, s.Fleets.Store.Conn.Publish(bus.Surveys(fleet), nil)
}
