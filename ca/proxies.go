package ca

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// setProxies puts a deltaproxy's ids on the roster, and removes those that its pillar no longer lists.
// The list is the operator's word, by way of a master. It never takes an id from another host.
func (s *server) setProxies(ctx context.Context, c *call, req caapi.ProxiesRequest) (caapi.None, error) {
	parentName := identity.NewName(identity.Minion, c.caller.Fleet, req.Parent)
	if err := parentName.Check(); err != nil {
		return caapi.None{}, refused(err)
	}
	parent, err := get[record.Member](ctx, s.store, record.MemberKey(parentName))
	switch {
	case err != nil:
		return caapi.None{}, err
	case parent.Value.State != record.Active || parent.Value.Mandate != identity.Proxies:
		return caapi.None{}, refuse("enrol it with a token of `saltgate ca token --mandate proxies`", "%s may not speak for other ids", parentName)
	case len(req.IDs) > caapi.MaxProxies:
		return caapi.None{}, refuse("give some to another deltaproxy", "%s has more than %d ids", parentName, caapi.MaxProxies)
	}
	var failures error
	for _, id := range req.IDs {
		failures = errors.Join(failures, s.addProxy(ctx, c, parentName, id))
	}
	for _, m := range s.proxies.values() {
		if m.Name.Fleet == parentName.Fleet && m.Parent == req.Parent && !slices.Contains(req.IDs, m.Name.ID) {
			failures = errors.Join(failures, s.removeProxy(ctx, m, "its deltaproxy's pillar no longer lists it"))
		}
	}
	return caapi.None{}, failures
}

func (s *server) addProxy(ctx context.Context, c *call, parent identity.Name, id string) error {
	name := identity.NewName(identity.Minion, parent.Fleet, id)
	if err := cmp.Or(refused(name.Check()), s.checkPrefix(name, "")); err != nil {
		return err
	}
	added := false
	_, err := update(ctx, s.store, record.MemberKey(name), func(m *record.Member) error {
		added = m.State == "" || m.State == record.Revoked && m.Exit != ""
		switch {
		case added:
			now := time.Now()
			*m = record.Member{Name: name, State: record.Active, Changed: now, Enrolled: now, Cuts: m.Cuts, Parent: parent.ID}
			m.Origin.By = record.ByProxy
			return nil
		case m.Parent == parent.ID:
			return errUnchanged
		}
		return refuse("take it out of `proxy:ids`, or run `saltgate ca revoke --hand-back` for it", "%s belongs to another host", name)
	})
	if err != nil || !added {
		return err
	}
	return s.audit(ctx, caapi.AuditRecord{Action: "issue", Name: name, By: c.audit.By, Detail: "in the pillar of " + parent.String()})
}

func (s *server) removeProxy(ctx context.Context, old record.Member, reason string) error {
	return s.remove(ctx, old.Name, record.Removed, reason, "the CA", func(m *record.Member) bool {
		return m.State == record.Active && m.Parent == old.Parent
	})
}

// removeOrphans removes the ids of deltaproxies that are gone.
func (s *server) removeOrphans(ctx context.Context) (err error) {
	for _, m := range s.proxies.values() {
		parent := s.store.roster.Member(identity.NewName(identity.Minion, m.Name.Fleet, m.Parent))
		if parent.State == record.Revoked || parent.Enrolled.After(m.Enrolled) {
			err = errors.Join(err, s.removeProxy(ctx, m, "its deltaproxy is gone"))
		}
	}
	return err
}
