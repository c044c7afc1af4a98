// Package console serves people's questions about gateways, bridges, minions and jobs, and cancels jobs for them.
// It keeps nothing between two calls, which run concurrently.
package console

import (
	"cmp"
	"context"
	"errors"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// Service is safe for concurrent use.
type Service struct {
	Fleets      *fleets.Service
	MessageRate func(fleet string) float64
}

// ask gives a question a console of its own.
func ask[T any](s *Service, question func(*admin.Console) (T, error)) (T, error) {
	console := admin.Over(s.Fleets.Store.Conn, s.Fleets.Store.Roster)
	defer console.Close()
	answer, err := question(console)
	if admin.IsMistake(err) {
		err = refusal.Of(err)
	}
	return answer, err
}

// Status calls the roll.
func (s *Service) Status(ctx context.Context, _ *api.Call, req caapi.InFleet) (admin.Status, error) {
	return ask(s, func(console *admin.Console) (admin.Status, error) { return console.Status(ctx, req.Fleet) })
}

// Minions says who is connected.
func (s *Service) Minions(ctx context.Context, _ *api.Call, req admin.MinionsRequest) (caapi.Page[admin.Minion], error) {
	all, err := ask(s, func(console *admin.Console) ([]admin.Minion, error) { return console.Minions(ctx, req.Fleet, req.All) })
	if err != nil {
		return caapi.Page[admin.Minion]{}, err
	}
	return api.PageOf(all, req.Paging, func(m admin.Minion) string { return m.Fleet + "\x00" + m.ID })
}

// Jobs lists them, newest first.
func (s *Service) Jobs(ctx context.Context, _ *api.Call, q caapi.Query) (page caapi.Page[admin.Job], err error) {
	q.Limit, err = api.LimitOf(q.Paging)
	if err != nil {
		return page, err
	}
	page, err = ask(s, func(console *admin.Console) (caapi.Page[admin.Job], error) { return console.Jobs(ctx, q) })
	page.Items = append([]admin.Job{}, page.Items...)
	return page, err
}

// Job returns each minion's verdict. A viewer gets no returns, as those may hold secrets.
func (s *Service) Job(ctx context.Context, c *api.Call, req admin.JobRequest) (admin.Job, error) {
	return ask(s, func(console *admin.Console) (admin.Job, error) {
		job, notQueued := console.Job(ctx, req.Fleet, req.JID)
		mayBeRunner := errors.Is(notQueued, admin.ErrNoJob) && req.JID != "" && len(req.JID) <= 255 // which is in the history alone
		if c.Caller.Role == identity.Viewer || notQueued != nil && !mayBeRunner {
			return job, notQueued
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
		return job, err
	})
}

// Cancel keeps a job from the minions that have not been given it.
func (s *Service) Cancel(ctx context.Context, c *api.Call, req admin.JobRequest) (caapi.None, error) {
	fleet, err := ask(s, func(console *admin.Console) (string, error) { return console.Cancel(ctx, req.Fleet, req.JID) })
	if err == nil {
		c.Audit.Action, c.Audit.Name.Fleet, c.Audit.Detail = "cancel", fleet, req.JID
	}
	return caapi.None{}, err
}

// Usage says how much of its quotas a fleet uses.
func (s *Service) Usage(ctx context.Context, _ *api.Call, req caapi.InFleet) (admin.Usage, error) {
	fleet := cmp.Or(req.Fleet, identity.DefaultFleet)
	used, err := ask(s, func(console *admin.Console) (admin.Usage, error) { return console.Usage(ctx, fleet) })
	used.Messages = s.MessageRate(fleet)
	return used, err
}
