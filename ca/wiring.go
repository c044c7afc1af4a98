package ca

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/ca/internal/admission"
	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/audit"
	"github.com/saltgate/saltgate/ca/internal/certs"
	"github.com/saltgate/saltgate/ca/internal/console"
	"github.com/saltgate/saltgate/ca/internal/events"
	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/instances"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/policy"
	"github.com/saltgate/saltgate/ca/internal/recovery"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/retention"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/ca/internal/tokens"
	"github.com/saltgate/saltgate/ca/internal/traffic"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/metrics"
	"github.com/saltgate/saltgate/internal/shared/natsd"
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
	warden   *traffic.Warden
	watch    *admin.Watch
	refusals bus.RefusalNews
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
		keys: &ownKeys{dir: config.Dir, trust: trust, lifetime: config.Lifetime, hosts: config.hosts(), log: config.Log},
	}
	s.keys.accounts = natsd.NewAccounts(storeKey)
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
	meters.Basics(func() bool { return s.serving.Load() && s.store.Conn.IsLinked() }, s.keys.api.Load, s.tally)
	count := metrics.Counters(meters, "actions_total", "Audit records, by their action.", "action", "issue", "renew", "refuse", "revoke")
	s.audit = audit.New(s.store, storeKey, count, s.Log)
	s.fleets = &fleets.Service{
		Store: s.store, StoreKey: storeKey, ManifestLifetime: s.manifestLifetime(), KeyRotation: s.KeyRotation, Replicas: s.Replicas,
		Refuse: s.refusals.OfQuotas(meters.QuotaRefusals()),
	}
	registry := &members.Registry{Store: s.store, Audit: s.audit, Fleets: s.fleets, Policy: rules, Tally: s.tally}
	s.proxies = members.NewProxies(registry)
	deletions := &members.Deletions{Store: s.store, Audit: s.audit}
	autoscaling := instances.NewTracker(registry)
	s.watch = s.newWatch()
	absences := members.NewAbsenceWatcher(registry, s.watch, autoscaling.IsWarm)
	enrolments := events.New(s.store)
	s.recovery = &recovery.Service{Members: registry}
	certificates := &certs.Service{
		Store: s.store, Issuer: s.keys.issuer.Load, Fleets: s.fleets, Members: registry, Accounts: s.keys.accounts,
		Grace: s.Grace, IsWarm: autoscaling.IsWarm, Hold: s.recovery.Hold, Tally: s.tally,
	}
	programs := s.Dir.shims()
	byToken := &tokens.Service{
		Shims: programs, Store: s.store, Fleets: s.fleets, Policy: rules, Certs: certificates, RepeatWithin: s.Lifetime + s.Grace, Tally: s.tally,
	}
	byToken.Count()
	s.recovery.CountUse = byToken.CountUse
	forgetting := &retention.Service{
		Store: s.store, Grace: s.Grace, OfMember: enrolments.Forget, Tally: s.tally,
		Lifetime: func(role identity.Role) time.Duration { return s.keys.issuer.Load().LifetimeOf(role) },
		Others: []func(context.Context, time.Duration) error{
			byToken.ForgetExpired, deletions.ForgetDecided, autoscaling.ForgetGone, programs.ForgetExpired,
		},
	}
	pending := admission.NewPending(registry, s.MaxPending, s.PendingExpiry, enrolments.Notify)
	adoptions := &admission.Adoptions{Store: s.store, Policy: rules, Members: registry, Refund: byToken.Refund}
	byProof := &admission.Joiner{
		Store: s.store, StoreKey: storeKey, Policy: rules, Members: registry, Certs: certificates,
		Pending: pending, Adoptions: adoptions, Instances: autoscaling, RepeatWithin: s.Lifetime + s.Grace,
	}
	followRules := func(ctx context.Context) { rules.Run(ctx, autoscaling.Follow, s.Log, s.tally) }
	s.loops = append(s.loops, absences.Run, enrolments.Run, forgetting.Run, followRules)
	eraser := fleets.Eraser{Fleets: s.fleets, Others: []func(context.Context, string) error{
		byToken.EraseFleet, pending.EraseFleet, registry.EraseFleet, deletions.EraseFleet, enrolments.EraseFleet,
	}}
	s.loops = append(s.loops,
		s.everySecond("cannot make a fleet's streams", s.fleets.MakeStreams),
		s.everySecond("cannot erase a deleted fleet", eraser.EraseAll),
		s.everySecond("cannot revoke an admin's NATS nodes", registry.RevokeNodesOfRevokedAdmins),
		s.everySecond("cannot keep the audit log up", s.audit.Maintain),
		s.every(5*time.Second, "cannot bind the roster to a manifest", s.fleets.RebindCuts),
	)

	flush := func(context.Context, *api.Call, caapi.None) (caapi.None, error) {
		return caapi.None{}, refusal.Of(s.store.FlushJournal())
	}
	tellTime := func(context.Context, *api.Call, caapi.None) (time.Time, error) { return time.Now(), nil }

	s.api = api.NewServer(s.store, s.audit, &s.refusals, s.tally)
	api.Handle(s.api, caapi.Enrol, api.Anybody, byToken.Enrol)
	api.Handle(s.api, caapi.Renew, api.Anybody, certificates.Renew)
	api.Handle(s.api, caapi.NewChallenge, api.Anybody, byProof.Challenge)
	api.Handle(s.api, caapi.Join, api.Anybody, byProof.Join)
	api.Handle(s.api, caapi.Leave, api.Anybody, adoptions.Leave)
	api.Handle(s.api, caapi.Time, api.Anybody, tellTime)

	api.Handle(s.api, caapi.AskGap, api.Witnesses, s.recovery.Gap)
	api.Handle(s.api, caapi.HandBack, api.Witnesses, s.recovery.HandBack)

	api.Handle(s.api, caapi.GetShim, api.Gateways, programs.Get)

	api.Handle(s.api, caapi.Settle, api.Minions, adoptions.Settle)
	api.Handle(s.api, caapi.ProveKey, api.Minions, adoptions.ProveKey)

	api.Handle(s.api, caapi.SetBox, api.Bridges, s.fleets.SetBox)
	api.Handle(s.api, caapi.SharingKeys, api.Bridges, s.fleets.GiveSharingKeys)
	api.Handle(s.api, caapi.Suspend, api.Bridges, deletions.Suspend)
	api.Handle(s.api, caapi.Reinstate, api.Bridges, deletions.Reinstate)
	api.Handle(s.api, caapi.SetProxies, api.Bridges, s.proxies.Set)
	api.Handle(s.api, caapi.Requests, api.Bridges, pending.List)
	api.Handle(s.api, caapi.AnswerRequest, api.Bridges, pending.Answer)
	api.Handle(s.api, caapi.Events, api.Bridges, enrolments.Next)

	s.warden = traffic.NewWarden(s.fleets, s.audit, s.tally)
	asks := &console.Service{Watch: s.watch, Fleets: s.fleets, MessageRate: s.warden.Rate}
	// A dashboard that is busy with lists must not hold up the status, a cancel or a doctor.
	reads, statuses, cancels, trials := new(api.Line), new(api.Line), new(api.Line), new(api.Line)
	api.Handle(s.api, caapi.Fleets, api.Viewers, s.fleets.List)
	api.Handle(s.api, caapi.List, api.Viewers, api.Heavy(reads, listMembers(registry, pending)))
	api.Handle(s.api, caapi.ListExpiries, api.Viewers, api.Heavy(reads, certificates.Expiries))
	api.Handle(s.api, caapi.ListTokens, api.Viewers, api.Heavy(reads, byToken.List))
	api.Handle(s.api, caapi.Deletions, api.Viewers, deletions.List)
	api.Handle(s.api, caapi.Audit, api.Viewers, api.Heavy(reads, s.newestAudit))
	api.Handle(s.api, caapi.ExportAudit, api.Viewers, api.Heavy(reads, s.exportAudit))
	api.Handle(s.api, admin.GetStatus, api.Viewers, api.Heavy(statuses, asks.Status))
	api.Handle(s.api, admin.ReadEvents, api.Viewers, asks.Events)
	api.Handle(s.api, admin.GetUsage, api.Viewers, api.Heavy(reads, asks.Usage))
	api.Handle(s.api, admin.ListMinions, api.Viewers, api.Heavy(reads, asks.Minions))
	api.Handle(s.api, admin.ListJobs, api.Viewers, api.Heavy(reads, asks.Jobs))
	api.Handle(s.api, admin.GetJob, api.Viewers, api.Heavy(reads, asks.Job))

	api.Handle(s.api, caapi.NewToken, api.Operators, byToken.New)
	api.Handle(s.api, caapi.RevokeToken, api.Operators, byToken.Revoke)
	api.Handle(s.api, caapi.DecideRequest, api.Operators, pending.Answer)
	api.Handle(s.api, caapi.Revoke, api.Operators, registry.Revoke)
	api.Handle(s.api, caapi.Restore, api.Operators, registry.Restore)
	api.Handle(s.api, caapi.Decide, api.Operators, deletions.Decide)
	api.Handle(s.api, admin.CancelJob, api.Operators, api.Heavy(cancels, asks.Cancel))
	api.Handle(s.api, admin.TryJob, api.Operators, api.Heavy(trials, asks.Try))
	api.Handle(s.api, admin.CompareFiles, api.Operators, asks.CompareFiles)

	api.Handle(s.api, caapi.CreateFleet, api.Admins, s.fleets.Create)
	api.Handle(s.api, caapi.SetFleet, api.Admins, s.fleets.Set)
	api.Handle(s.api, caapi.SuspendFleet, api.Admins, s.fleets.Suspend)
	api.Handle(s.api, caapi.ResumeFleet, api.Admins, s.fleets.Resume)
	api.Handle(s.api, caapi.DeleteFleet, api.Admins, s.fleets.Delete)
	api.Handle(s.api, caapi.Issue, api.Admins, certificates.Issue)
	api.Handle(s.api, caapi.Purge, api.Admins, forgetting.Purge)
	api.Handle(s.api, caapi.WriteOffAudit, api.Admins, s.writeOffAudit)
	api.Handle(s.api, caapi.FlushJournal, api.Admins, flush)
	api.Handle(s.api, caapi.Recovered, api.Admins, s.recovery.Report)
	return func() {
		measure(meters, s.Dir.Path, s.store.Roster, certificates, pending)
		measureHealth(s.Metrics.Part("health"), s.watch)
	}
}

func (s *server) newWatch() *admin.Watch {
	watch := admin.NewWatch(admin.Source{
		Roster: s.store.Roster, HasRoster: func() bool { return true }, // it runs only once the store has caught up
		Admin:  func() (*identity.Credential, error) { return identity.Load(s.Dir.AdminDir()) },
		CallCA: func(context.Context) error { return nil },
	})
	s.store.OnMember(watch.TakeMember)
	return watch
}
