// Package members decides who is on the roster, and in which state.
//
// A Registry admits and removes one member at a time. Deletions follows salt-key, and Proxies the pillars of
// deltaproxies; all three serve calls, concurrently. An AbsenceWatcher has a Run.
package members

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/audit"
	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/policy"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// Registry changes the roster. Its fields are set before its first use.
type Registry struct {
	Store  *store.Store
	Audit  *audit.Log
	Fleets *fleets.Service
	Policy *policy.Watcher
	Tally  *tally.Tally
}

// Certificate is the latest one of a member, kept only to be shown.
type Certificate struct {
	Serial  string    `msgpack:"serial"`
	Expires time.Time `msgpack:"expires"`
}

// CertificateKey is where a member's Certificate is stored.
func CertificateKey(name identity.Name) string {
	return store.CertificatePrefix + record.MemberKey(name)
}

// Entry describes a member for a person.
func (r *Registry) Entry(m record.Member) caapi.Entry {
	cert := store.Cached[Certificate](r.Store, CertificateKey(m.Name))
	return caapi.Entry{
		Name: m.Name, State: m.State, Reason: m.Reason, Changed: m.Changed, Enrolled: m.Enrolled,
		Key: KeyHash(m.Key), Token: m.Token, Serial: cert.Serial, Expires: cert.Expires,
		Origin: m.Origin, Ephemeral: m.Ephemeral.Seconds(), Trial: m.Trial, Exit: m.Exit, Mandate: m.Mandate, Parent: m.Parent,
		Suspension: m.Suspension,
	}
}

// KeyHash is how a key is shown.
func KeyHash(key seal.PublicKey) string { return fmt.Sprintf("%x", sha256.Sum256(key)) }

// List describes the members that match.
func (r *Registry) List(match caapi.Selector) []caapi.Entry {
	var entries []caapi.Entry
	for m := range r.Store.Roster.Each(match) {
		entries = append(entries, r.Entry(m))
	}
	return entries
}

// onlyMatch returns the name of the only member that match selects.
func (r *Registry) onlyMatch(ctx context.Context, match caapi.Selector) (identity.Name, error) {
	// Another replica may have enrolled it a moment ago.
	if likely := identity.NewName(cmp.Or(match.Role, identity.Minion), match.Fleet, match.ID); likely.Check() == nil {
		if _, err := store.Get[record.Member](ctx, r.Store, record.MemberKey(likely)); err != nil {
			return match, err
		}
	}
	switch found := r.Store.Roster.Select(match); {
	case len(found) == 0 || match.ID == "":
		return match, refusal.New("see `saltgate ca list`", "nobody on the roster has the id %.80q", match.ID)
	case len(found) > 1:
		return match, refusal.New("add --fleet or --role", "that could be %s or %s", found[0].Name, found[1].Name)
	default:
		return found[0].Name, nil
	}
}

// toState returns the change that puts a member in state.
func toState(state record.State, reason string) func(*record.Member) error {
	return func(m *record.Member) error {
		switch {
		case state == record.Revoked && m.Exit != "": // now no rule lets it back
			m.Exit = ""
		case m.State == state, m.State == record.Revoked && state == record.Suspended:
			return store.ErrUnchanged
		case m.State == record.Revoked:
			return refusal.New("enrol it again with a new token and an empty directory", "%s was revoked, which is final", m.Name)
		case m.State == record.Active:
			m.CountCut()
		}
		m.State, m.Changed, m.Reason = state, time.Now(), fmt.Sprintf("%.300s", reason)
		m.Suspension = ""
		return nil
	}
}

// Remove revokes name, with an audit record, if meant says so of its newest entry.
func (r *Registry) Remove(
	ctx context.Context, name identity.Name, exit record.Exit, reason, by string, meant func(*record.Member) bool,
) error {
	changed := false
	_, err := store.Update(ctx, r.Store, record.MemberKey(name), func(m *record.Member) error {
		changed = meant(m)
		if !changed {
			return store.ErrUnchanged
		}
		return departure(exit, reason)(m)
	})
	if err != nil || !changed {
		return err
	}
	return r.Audit.Write(ctx, caapi.AuditRecord{Action: "remove", Name: name, By: by, Detail: reason})
}

func departure(exit record.Exit, reason string) func(*record.Member) error {
	return func(m *record.Member) error {
		if m.State == record.Revoked && m.Exit == "" {
			return refusal.New("accept its own key with salt-key, if you trust it", "%s was revoked, which destroyed any saved key", m.Name)
		}
		if m.State == record.Revoked {
			return store.ErrUnchanged
		}
		err := toState(record.Revoked, reason)(m)
		m.Exit = exit
		return err
	}
}

// Revoke cuts a member off for good.
func (r *Registry) Revoke(ctx context.Context, c *api.Call, req caapi.ChangeRequest) (caapi.Entry, error) {
	c.Audit.Action = "revoke"
	if req.HandBack {
		return r.change(ctx, c, req, departure(record.Left, cmp.Or(req.Reason, "it was handed back")))
	}
	return r.change(ctx, c, req, toState(record.Revoked, req.Reason))
}

// Restore lets a suspended member back.
func (r *Registry) Restore(ctx context.Context, c *api.Call, req caapi.ChangeRequest) (caapi.Entry, error) {
	c.Audit.Action = "restore"
	return r.change(ctx, c, req, toState(record.Active, req.Reason))
}

func (r *Registry) change(
	ctx context.Context,
	c *api.Call,
	req caapi.ChangeRequest,
	change func(*record.Member) error,
) (caapi.Entry, error) {
	name, err := r.onlyMatch(ctx, req.Selector)
	if err != nil {
		return caapi.Entry{}, err
	}
	c.Audit.Name, c.Audit.Detail = name, req.Reason
	m, err := store.Update(ctx, r.Store, record.MemberKey(name), change)
	if err == nil && name.Role.InFleet() {
		failed := r.Fleets.Reconcile(ctx, name.Fleet)
		r.Tally.NoteError(ctx, "the fleet's manifest lags", failed) // the change stands, and the next upkeep catches up
	}
	if err == nil && name.Role == identity.Admin {
		r.Tally.NoteError(ctx, "cannot revoke an admin's NATS nodes", r.RevokeNodesOfRevokedAdmins(ctx)) // the same
	}
	return r.Entry(m), err
}

// Admit puts a on the roster, and makes its fleet if that is new.
func (r *Registry) Admit(ctx context.Context, a Admission) (record.Member, error) {
	if err := r.Policy.CheckPrefix(a.Name, a.Origin.Account); err != nil {
		return record.Member{}, err
	}
	if a.Name.Role.InFleet() {
		if _, err := r.Fleets.Ensure(ctx, a.Name.Fleet); err != nil {
			return record.Member{}, err
		}
	}
	done, err := r.Fleets.Reserve(a.Name)
	if err != nil {
		return record.Member{}, err
	}
	defer done()
	return store.Update(ctx, r.Store, record.MemberKey(a.Name), a.Apply)
}

// EraseFleet leaves of each member of a deleted fleet only what keeps its key out, until the CA forgets that too.
func (r *Registry) EraseFleet(ctx context.Context, fleet string) error {
	const reason = "its fleet was deleted"
	erase := func(m *record.Member) error {
		if m.State == "" || m.Reason == reason && m.Exit == record.Removed {
			return store.ErrUnchanged
		}
		m.CountCut()
		*m = record.Member{
			Name: m.Name, Key: m.Key, State: record.Revoked, Exit: record.Removed, Reason: reason,
			Changed: time.Now(), Enrolled: m.Enrolled, Cuts: m.Cuts, LastCut: m.LastCut,
		}
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for m := range r.Store.Roster.Each(identity.Name{Fleet: fleet}) {
		group.Go(func() error {
			_, err := store.Update(ctx, r.Store, record.MemberKey(m.Name), erase)
			return err
		})
	}
	return group.Wait()
}
