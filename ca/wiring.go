package ca

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/ca/internal/admission"
	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/audit"
	"github.com/saltgate/saltgate/ca/internal/certs"
	"github.com/saltgate/saltgate/ca/internal/events"
	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/instances"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/policy"
	"github.com/saltgate/saltgate/ca/internal/recovery"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/results"
	"github.com/saltgate/saltgate/ca/internal/retention"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/ca/internal/tokens"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/metrics"
)

// server holds the components that starting and upkeep need.
type server struct {
	Config
	tally    *tally.Tally
	keys     *ownKeys
	store    *store.Store
	audit    *audit.Log
	fleets   *fleets.Service
	proxies  *members.Proxies
	recovery *recovery.Service
	api      *api.Server
	loops    []func(context.Context) // run once the store has caught up
	serving  atomic.Bool
}

// newServer reads the CA's directory, and touches no network.
func newServer(ctx context.Context, config Config) (*server, error) {
	trust, err := config.Dir.Trust()
	if err != nil {
		return nil, err
	}
	storeKey, err := config.Dir.storeKey()
	if err != nil {
		return nil, err
	}
	encrypted, err := config.Dir.encryptKeys()
	if err != nil {
		return nil, fault.New("let the CA write to its directory, or give it no password", "encrypt the CA's keys with its password: %w", err)
	}
	if len(encrypted) > 0 {
		config.Log.Warn("the CA's keys were in clear, and are now encrypted", "files", encrypted, "hint", "replace earlier backups")
	}
	s := &server{
		Config: config, tally: tally.New(config.Log), store: store.New(config.Dir.journal(), trust),
		keys: &ownKeys{dir: config.Dir, trust: trust, lifetime: config.Lifetime, log: config.Log},
	}
	if err := s.keys.refresh(ctx); err != nil {
		return nil, err
	}
	s.store.Signer = s.keys.signer
	rules, err := policy.NewWatcher(config.Admission)
	if err != nil {
		return nil, err
	}
	startMeasuring := s.wire(storeKey, rules)
	if err := s.store.Load(config.Log); err != nil {
		return nil, err
	}
	s.recovery.Downtime = caapi.Gap{From: s.store.NewestChange(), To: time.Now()}
	startMeasuring()
	return s, nil
}

// wire makes the components, and says who may call which. Its result is for when the store has been loaded.
func (s *server) wire(storeKey seal.Secret, rules *policy.Watcher) (startMeasuring func()) {
	meters := s.Metrics.Part("ca")
	meters.Basics(func() bool { return s.serving.Load() && s.store.Conn.IsConnected() }, s.keys.api.Load, s.tally)
	count := metrics.Counters(meters, "actions_total", "Audit records, by their action.", "action", "issue", "renew", "refuse", "revoke")
	s.audit = &audit.Log{Store: s.store, Count: count, Logger: s.Log}
	s.fleets = &fleets.Service{
		Store: s.store, StoreKey: storeKey, ManifestLifetime: s.manifestLifetime(), KeyRotation: s.KeyRotation, Replicas: s.Replicas,
	}
	registry := &members.Registry{Store: s.store, Audit: s.audit, Fleets: s.fleets, Policy: rules, Tally: s.tally}
	s.proxies = members.NewProxies(registry)
	deletions := &members.Deletions{Store: s.store, Audit: s.audit}
	autoscaling := instances.NewTracker(registry)
	absences := members.NewAbsenceWatcher(registry, autoscaling.IsWarm)
	enrolments := events.New(s.store)
	s.recovery = &recovery.Service{Members: registry}
	certificates := &certs.Service{
		Store: s.store, Issuer: s.keys.issuer.Load, Fleets: s.fleets, Members: registry,
		Grace: s.Grace, IsWarm: autoscaling.IsWarm, Hold: s.recovery.Hold, Tally: s.tally,
	}
	byToken := &tokens.Service{
		Store: s.store, Fleets: s.fleets, Policy: rules, Certs: certificates, RepeatWithin: s.Lifetime + s.Grace, Tally: s.tally,
	}
	s.recovery.CountUse = byToken.CountUse
	forgetting := &retention.Service{
		Store: s.store, Grace: s.Grace, OfMember: enrolments.Forget, Tally: s.tally,
		Lifetime: func(role identity.Role) time.Duration { return s.keys.issuer.Load().LifetimeOf(role) },
		Others:   []func(context.Context, time.Duration) error{byToken.ForgetExpired, deletions.ForgetDecided, autoscaling.ForgetGone},
	}
	pending := admission.NewPending(registry, s.MaxPending, s.PendingExpiry, enrolments.Notify)
	adoptions := &admission.Adoptions{Store: s.store, Policy: rules, Members: registry}
	byProof := &admission.Joiner{
		Store: s.store, StoreKey: storeKey, Policy: rules, Members: registry, Certs: certificates,
		Pending: pending, Adoptions: adoptions, RepeatWithin: s.Lifetime + s.Grace,
	}
	followRules := func(ctx context.Context) { rules.Run(ctx, autoscaling.Follow, s.Log, s.tally) }
	s.loops = append(s.loops, absences.Run, enrolments.Run, forgetting.Run, followRules)
	s.loops = append(s.loops, s.everySecond("cannot make a fleet's streams", s.fleets.MakeStreams))

	list := func(_ context.Context, _ *api.Call, match caapi.Selector) ([]caapi.Entry, error) {
		entries := registry.List(match)
		for _, request := range pending.Waiting(match) {
			entries = append(entries, admission.EntryOf(request))
		}
		return entries, nil
	}
	flush := func(context.Context, *api.Call, caapi.None) (caapi.None, error) {
		return caapi.None{}, refusal.Of(s.store.FlushJournal())
	}
	readAudit := func(ctx context.Context, _ *api.Call, req caapi.AuditRequest) ([]caapi.AuditRecord, error) {
		return s.audit.Read(ctx, req)
	}

	tellTime := func(context.Context, *api.Call, caapi.None) (time.Time, error) { return time.Now(), nil }

	s.api = api.NewServer(s.store, s.audit, s.tally)
	api.Handle(s.api, caapi.Enrol, api.Anybody, byToken.Enrol)
	api.Handle(s.api, caapi.Renew, api.Anybody, certificates.Renew)
	api.Handle(s.api, caapi.NewChallenge, api.Anybody, byProof.Challenge)
	api.Handle(s.api, caapi.Join, api.Anybody, byProof.Join)
	api.Handle(s.api, caapi.Leave, api.Anybody, adoptions.Leave)
	api.Handle(s.api, caapi.Time, api.Anybody, tellTime)

	api.Handle(s.api, caapi.AskGap, api.Witness, s.recovery.Gap)
	api.Handle(s.api, caapi.HandBack, api.Witness, s.recovery.HandBack)

	api.Handle(s.api, caapi.Settle, identity.Minion, adoptions.Settle)
	api.Handle(s.api, caapi.ProveKey, identity.Minion, adoptions.ProveKey)

	api.Handle(s.api, caapi.SetBox, identity.Bridge, s.fleets.SetBox)
	api.Handle(s.api, caapi.SharingKeys, identity.Bridge, s.fleets.GiveSharingKeys)
	api.Handle(s.api, caapi.Suspend, identity.Bridge, deletions.Suspend)
	api.Handle(s.api, caapi.Reinstate, identity.Bridge, deletions.Reinstate)
	api.Handle(s.api, caapi.SetProxies, identity.Bridge, s.proxies.Set)
	api.Handle(s.api, caapi.Requests, identity.Bridge, pending.List)
	api.Handle(s.api, caapi.AnswerRequest, identity.Bridge, pending.Answer)
	api.Handle(s.api, caapi.Events, identity.Bridge, enrolments.Next)

	api.Handle(s.api, caapi.NewToken, identity.Admin, byToken.New)
	api.Handle(s.api, caapi.RevokeToken, identity.Admin, byToken.Revoke)
	api.Handle(s.api, caapi.Issue, identity.Admin, certificates.Issue)
	api.Handle(s.api, caapi.ListExpiries, identity.Admin, certificates.Expiries)
	api.Handle(s.api, caapi.List, identity.Admin, list)
	api.Handle(s.api, caapi.DecideRequest, identity.Admin, pending.Answer)
	api.Handle(s.api, caapi.Revoke, identity.Admin, registry.Revoke)
	api.Handle(s.api, caapi.Restore, identity.Admin, registry.Restore)
	api.Handle(s.api, caapi.Fleets, identity.Admin, s.fleets.List)
	api.Handle(s.api, caapi.SetFleet, identity.Admin, s.fleets.Set)
	api.Handle(s.api, caapi.Deletions, identity.Admin, deletions.List)
	api.Handle(s.api, caapi.Decide, identity.Admin, deletions.Decide)
	api.Handle(s.api, caapi.FlushJournal, identity.Admin, flush)
	api.Handle(s.api, caapi.Recovered, identity.Admin, s.recovery.Report)
	api.Handle(s.api, caapi.Purge, identity.Admin, forgetting.Purge)
	api.Handle(s.api, caapi.Results, identity.Admin, results.Service{Fleets: s.fleets}.Read)
	api.Handle(s.api, caapi.Audit, identity.Admin, readAudit)
	return func() { measure(meters, s.Dir.Path, s.store.Roster, certificates, pending) }
}
