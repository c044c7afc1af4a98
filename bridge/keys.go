package bridge

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// fleetRoster is the roster as the key directory and the minions' data see it.
type fleetRoster struct{ bridge *bridge }

func (r fleetRoster) Minion(id string) record.Member {
	return r.bridge.roster.Member(r.bridge.minion(id))
}

func (r fleetRoster) Speaker(id string) record.Member {
	return r.bridge.roster.Speaker(r.bridge.minion(id))
}

func (r fleetRoster) Minions() map[string]bool { return r.bridge.roster.Minions() }

func (r fleetRoster) IsConnected(id string) bool {
	return r.bridge.presence.Of(r.bridge.minion(id)).Connected
}

func (b *bridge) openKeys() (*keydir.Dir, error) {
	trust := b.Identity.Current().Trust
	return keydir.Open(keydir.Config{
		Owner:    keydir.Owner{Root: identity.Fingerprint(trust.Root), Realm: trust.Realm, Fleet: b.name.Fleet},
		StateDir: b.Identity.Dir,
		Master:   func() *saltconf.Master { return b.master.Config() },
		Roster:   fleetRoster{b},
		Tally:    b.tally,
		Filed:    func(id string) { b.seeder.Filed(id) },
		Unfiled: func(id string, cutOff bool) {
			b.master.Forget(id)
			b.seeder.Unfiled(id, cutOff)
		},
	})
}

// keepKeys returns an error if the master is another fleet's.
func (b *bridge) keepKeys(ctx context.Context) error {
	if b.health.changed.Until(ctx, b.health.rosterRead) != nil {
		return nil //nolint:nilerr // the bridge is stopping
	}
	b.workers.Go(func() { b.keys.ReportChanges(ctx, keysCA{b}) })
	return b.keys.Run(ctx, func(err error) { b.health.set(checkKeys, err) })
}

type keysCA struct{ bridge *bridge }

func (c keysCA) Suspend(ctx context.Context, ids []string) (caapi.Outcome, error) {
	return caapi.Suspend.Call(ctx, c.bridge.Identity.Client(), caapi.SuspendRequest{IDs: ids})
}

func (c keysCA) Reinstate(ctx context.Context, ids []string) error {
	_, err := caapi.Reinstate.Call(ctx, c.bridge.Identity.Client(), caapi.SuspendRequest{IDs: ids})
	return err
}

// takeQuestion tells the CA whether the master has accepted a minion's own key.
func (b *bridge) takeQuestion(m *nats.Msg) {
	q, err := bus.Decode[bus.Question](m.Data)
	if err != nil || len(q.Nonce) > 64 || identity.CheckID(q.Minion) != nil {
		return
	}
	accepted := b.Adopt && b.keys.HasMaster() && keydir.HasAccepted(b.master.Config(), q.Minion, q.Finger)
	v := bus.Vouch{Question: q, Bridge: b.name.ID, Accepted: accepted}
	if data, err := v.Sign(b.Identity.Current().Key); err == nil {
		_ = b.conn.Publish(bus.Vouches(b.name.Fleet, q.Nonce), data) // or the minion asks again
	}
}

// listRequests shows the CA's pending requests to salt-key.
func (b *bridge) listRequests(ctx context.Context) {
	answer := func(a caapi.Answer) error {
		_, err := caapi.AnswerRequest.Call(ctx, b.Identity.Client(), a)
		return err
	}
	var requests []caapi.Request
	var fetched time.Time
	var nudged <-chan struct{}
	for b.health.changed.Until(ctx, func() bool { return b.health.state().up }) == nil && ctx.Err() == nil {
		stale := time.Since(fetched) > choresEvery
		select {
		case <-nudged:
			stale = true
		default:
		}
		var err error
		if stale {
			nudged, fetched = b.nudged.Next(), time.Now()
			requests, err = caapi.Requests.Call(ctx, b.Identity.Client(), caapi.None{})
		}
		decided := false
		if err == nil {
			decided, err = b.keys.ShowRequests(requests, answer)
		}
		if decided || err != nil {
			fetched = time.Time{}
		}
		if err != nil {
			b.note("pending requests wait", err)
			retry.Sleep(ctx, 3*time.Second)
		}
		awaitChores(ctx, nudged, time.Second)
	}
}

// Release frees the master in configDir for another fleet.
func Release(configDir string) error {
	conf, err := saltconf.LoadMaster(configDir)
	if err != nil {
		return err
	}
	return keydir.Release(&conf)
}
