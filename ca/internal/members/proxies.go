package members

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// Proxies keeps the ids that deltaproxies speak for.
type Proxies struct {
	members *Registry
	active  store.Index[identity.Name, record.Member]
}

// NewProxies must be called before the store is loaded.
func NewProxies(registry *Registry) *Proxies {
	p := &Proxies{members: registry}
	registry.Store.OnMember(func(_, m record.Member) { p.active.Set(m.Name, m, m.State == record.Active && m.Parent != "") })
	return p
}

// Set puts a deltaproxy's ids on the roster, and removes those that its pillar no longer lists.
// The list is the operator's word, by way of a master. It never takes an id from another host.
func (p *Proxies) Set(ctx context.Context, c *api.Call, req caapi.ProxiesRequest) (caapi.None, error) {
	parentName := identity.NewName(identity.Minion, c.Caller.Fleet, req.Parent)
	if err := parentName.Check(); err != nil {
		return caapi.None{}, refusal.Of(err)
	}
	parent, err := store.Get[record.Member](ctx, p.members.Store, record.MemberKey(parentName))
	switch {
	case err != nil:
		return caapi.None{}, err
	case parent.Value.State != record.Active || parent.Value.Mandate != identity.Proxies:
		return caapi.None{}, refusal.New(
			"enrol it with a token of `saltgate ca token --mandate proxies`",
			"%s may not speak for other ids",
			parentName,
		)
	case len(req.IDs) > caapi.MaxProxies:
		return caapi.None{}, refusal.New("give some to another deltaproxy", "%s has more than %d ids", parentName, caapi.MaxProxies)
	}
	var failures error
	for _, id := range req.IDs {
		failures = errors.Join(failures, p.addProxy(ctx, c, parentName, id))
	}
	for _, m := range p.active.Values() {
		if m.Name.Fleet == parentName.Fleet && m.Parent == req.Parent && !slices.Contains(req.IDs, m.Name.ID) {
			failures = errors.Join(failures, p.removeProxy(ctx, m, "its deltaproxy's pillar no longer lists it"))
		}
	}
	return caapi.None{}, failures
}

func (p *Proxies) addProxy(ctx context.Context, c *api.Call, parent identity.Name, id string) error {
	name := identity.NewName(identity.Minion, parent.Fleet, id)
	if err := cmp.Or(refusal.Of(name.Check()), p.members.Policy.CheckPrefix(name, "")); err != nil {
		return err
	}
	if known := p.members.Store.Roster.Member(name); known.State == "" || known.State == record.Revoked {
		done, err := p.members.Fleets.Reserve(name)
		if err != nil {
			return err
		}
		defer done()
	}
	added := false
	_, err := store.Update(ctx, p.members.Store, record.MemberKey(name), func(m *record.Member) error {
		added = m.State == "" || m.State == record.Revoked && m.Exit != ""
		switch {
		case added:
			now := time.Now()
			*m = record.Member{
				Name: name, State: record.Active, Changed: now, Enrolled: now, Parent: parent.ID,
				Cuts: m.Cuts, LastCut: m.LastCut, Barred: m.Barred,
			}
			m.Origin.By = record.ByProxy
			return nil
		case m.Parent == parent.ID:
			return store.ErrUnchanged
		}
		return refusal.New("take it out of `proxy:ids`, or run `saltgate ca revoke --hand-back` for it", "%s belongs to another host", name)
	})
	if err != nil || !added {
		return err
	}
	return p.members.Audit.Write(
		ctx,
		caapi.AuditRecord{Action: "issue", Name: name, By: c.Audit.By, Detail: "in the pillar of " + parent.String()},
	)
}

func (p *Proxies) removeProxy(ctx context.Context, old record.Member, reason string) error {
	return p.members.Remove(ctx, old.Name, record.Removed, reason, "the CA", func(m *record.Member) bool {
		return m.State == record.Active && m.Parent == old.Parent
	})
}

// RemoveOrphans removes the ids of deltaproxies that are gone.
func (p *Proxies) RemoveOrphans(ctx context.Context) (err error) {
	for _, m := range p.active.Values() {
		parent := p.members.Store.Roster.Member(identity.NewName(identity.Minion, m.Name.Fleet, m.Parent))
		if parent.State == record.Revoked || parent.Enrolled.After(m.Enrolled) {
			err = errors.Join(err, p.removeProxy(ctx, m, "its deltaproxy is gone"))
		}
	}
	return err
}
