package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// Try has each running master of a fleet publish a doctor's job, and says how far each came.
func (s *Service) Try(ctx context.Context, c *api.Call, req admin.TrialRequest) (admin.Trial, error) {
	fleet, outcome := cmp.Or(req.Fleet, identity.DefaultFleet), admin.Trial{Attempts: []admin.Attempt{}}
	if err := s.Watch.Await(ctx, fleet, statusWait); err != nil {
		return answer(outcome, err)
	}
	minions, bridges := s.choose(fleet, req.Minion), s.Watch.RunningBridges(fleet)
	if len(minions) == 0 || len(bridges) == 0 {
		return outcome, refusal.New("see `saltgate status`", "the fleet has no such minion that can be commanded, or no bridge that runs")
	}
	trial := bus.Trial{Nonce: rand.Text(), Made: time.Now(), Minions: minions}
	for _, b := range bridges {
		trial.Boots = append(trial.Boots, b.Boot)
	}
	results, err := s.run(ctx, fleet, trial)
	if err != nil {
		return outcome, err
	}
	for _, b := range bridges {
		outcome.Attempts = append(outcome.Attempts, s.attempts(ctx, fleet, b.ID, minions, results[b.ID])...)
	}
	c.Audit.Action, c.Audit.Name.Fleet, c.Audit.Detail = "doctor", fleet, "ran its job"
	return outcome, nil
}

// choose returns one minion at each of a few gateways, so that as many of those as can be are tried.
func (s *Service) choose(fleet, id string) (chosen []string) {
	var gateways []string
	for m := range s.Watch.Minions(minionsOf(fleet, id)) {
		if !m.Health.WouldRun() || slices.Contains(gateways, m.Gateway) {
			continue
		}
		chosen, gateways = append(chosen, m.ID), append(gateways, m.Gateway)
		if len(chosen) == bus.MaxTried {
			break
		}
	}
	return chosen
}

func minionsOf(fleet, id string) admin.MinionsRequest {
	return admin.MinionsRequest{Query: caapi.Query{InFleet: caapi.InFleet{Fleet: fleet}}, ID: id}
}

// run returns the results of the bridges that have answered in time.
func (s *Service) run(ctx context.Context, fleet string, trial bus.Trial) (map[string]bus.TrialResult, error) {
	records := s.Fleets.Store
	signed, err := trial.Sign(fleet, records.Signer())
	if err != nil {
		return nil, err
	}
	answers, err := records.Conn.SubscribeSync(bus.Vouches(fleet, trial.Nonce))
	if err != nil {
		return nil, err
	}
	defer answers.Unsubscribe() //nolint:errcheck // it ends with the connection at the latest
	err = errors.Join(answers.SetPendingLimits(2*record.MaxBridges, 4<<20), records.Conn.Publish(bus.Trials(fleet), signed))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, bus.TrialTime+time.Second)
	defer cancel()
	results := map[string]bus.TrialResult{}
	for len(results) < len(trial.Boots) {
		m, err := answers.NextMsgWithContext(ctx)
		if err != nil {
			break
		}
		result, err := bus.OpenTrialResult(m.Subject, m.Data, records.Roster.ActiveKey)
		if err == nil && result.Nonce == trial.Nonce {
			results[result.Bridge] = result
		}
	}
	return results, nil
}

func (s *Service) attempts(ctx context.Context, fleet, master string, minions []string, result bus.TrialResult) (all []admin.Attempt) {
	var job admin.Job
	if slices.ContainsFunc(result.Minions, func(m bus.TriedMinion) bool { return m.Answered == 0 }) {
		job, _ = s.Watch.Ledger.Job(ctx, fleet, result.JID) // it only narrows the fault down
	}
	for _, id := range minions {
		facts := health.Trial{Result: result, Minion: id}
		attempt := admin.Attempt{Master: master, Minion: id, JID: result.JID}
		for m := range s.Watch.Minions(minionsOf(fleet, id)) {
			facts.Health, attempt.Gateway = m.Health, m.Gateway
		}
		facts.WasDelivered = slices.ContainsFunc(job.Minions, func(v admin.Verdict) bool { return v.ID == id && v.WasHandedOver() })
		attempt.Hops, attempt.Health = facts.Judge()
		all = append(all, attempt)
	}
	return all
}
