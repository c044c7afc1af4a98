package minionshim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/fault"
	"github.com/saltgate/saltgate/internal/identity"
	"github.com/saltgate/saltgate/internal/retry"
	"github.com/saltgate/saltgate/internal/salt"
)

// signInTime is how long a syndic may take to sign in when a job tells it to.
const signInTime = 3 * time.Second

var errNoSyndic = fault.New("join again with an empty --dir, and a token of `saltgate ca token --mandate syndic --replace`",
	"a syndic uses this shim, whose certificate is that of an ordinary minion")

// awaitSyndic is awaitMinion with no probe, which a syndic would pass on to all its
// minions. The first job makes it sign in, so the second waits for that.
func (s *shim) awaitSyndic(ctx context.Context) error {
	p := &s.probes
	if err := s.listeners.wait(ctx); err != nil {
		return err
	}
	if s.listeners.audience() != p.audience {
		// The syndic and its host's minion come back one by one, and each needs every job.
		both, cancel := context.WithTimeout(ctx, signInTime)
		defer cancel()
		_ = s.listeners.changed.Until(both, func() bool { return s.listeners.count() > 1 })
		p.audience, p.handed = s.listeners.audience(), time.Time{}
	}
	retry.Sleep(ctx, time.Until(p.handed.Add(signInTime)))
	return context.Cause(ctx)
}

// enqueueForwarded splits what a syndic has gathered, so that each part goes to
// the master that published its job.
func (s *shim) enqueueForwarded(load salt.Map) (err error) {
	if s.identity.Current().Mandate() != identity.Syndic {
		return errNoSyndic
	}
	key, items := "events", slices.Collect(load.Get("events").Items())
	if load.Get("cmd").Text() == "_syndic_return" {
		if key, items = "load", slices.Collect(load.Get("load").Items()); !load.Get("load").IsList() {
			items, load = []salt.Value{load.Without("cmd").Pack()}, salt.Map{{Key: "cmd", Value: load.Get("cmd")}}
		}
	}
	parts := map[string][]salt.Value{}
	for _, item := range items {
		jid := field(item, "jid").Text()
		if key == "events" {
			if jid = field(field(item, "data"), "jid").Text(); jid == "" {
				jid = field(item, "tag").Text() // a job's oldest tag is its bare jid
			}
			if s.journal.Find(jid).Bridge == "" {
				jid = ""
			}
		}
		parts[jid] = append(parts[jid], item)
	}
	for _, jid := range slices.Sorted(maps.Keys(parts)) {
		err = errors.Join(err, s.enqueueFor(jid, load.With(key, salt.List(parts[jid]...))))
	}
	return err
}
