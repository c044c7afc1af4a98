package ca

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

func (s *server) entry(m record.Member) caapi.Entry {
	cert := cached[issued](s.store, certKey(m.Name))
	return caapi.Entry{
		Name: m.Name, State: m.State, Reason: m.Reason, Changed: m.Changed, Enrolled: m.Enrolled,
		Key: keyHash(m.Key), Token: m.Token, Serial: cert.Serial, Expires: cert.Expires,
		Origin: m.Origin, Ephemeral: m.Ephemeral.Seconds(), Trial: m.Trial, Exit: m.Exit, Mandate: m.Mandate, Parent: m.Parent,
	}
}

func keyHash(key seal.PublicKey) string { return fmt.Sprintf("%x", sha256.Sum256(key)) }

func (s *server) list(_ context.Context, _ *call, match caapi.Selector) ([]caapi.Entry, error) {
	var entries []caapi.Entry
	for _, m := range s.store.roster.Select(match) {
		entries = append(entries, s.entry(m))
	}
	for _, r := range s.waiting(match) {
		entries = append(entries, requestEntry(r))
	}
	return entries, nil
}

// one returns the name of the only member that match selects.
func (s *server) one(ctx context.Context, match caapi.Selector) (identity.Name, error) {
	// Another replica may have enrolled it a moment ago.
	if likely := identity.NewName(cmp.Or(match.Role, identity.Minion), match.Fleet, match.ID); likely.Check() == nil {
		if _, err := get[record.Member](ctx, s.store, record.MemberKey(likely)); err != nil {
			return match, err
		}
	}
	switch found := s.store.roster.Select(match); {
	case len(found) == 0 || match.ID == "":
		return match, refuse("see `saltgate ca list`", "nobody on the roster has the id %.80q", match.ID)
	case len(found) > 1:
		return match, refuse("add --fleet or --role", "that could be %s or %s", found[0].Name, found[1].Name)
	default:
		return found[0].Name, nil
	}
}

// standing returns the change that puts a member in state.
func standing(state record.State, reason string) func(*record.Member) error {
	return func(m *record.Member) error {
		switch {
		case state == record.Revoked && m.Exit != "": // now no rule lets it back
			m.Exit = ""
		case m.State == state, m.State == record.Revoked && state == record.Suspended:
			return errUnchanged
		case m.State == record.Revoked:
			return refuse("enrol it again with a new token and an empty directory", "%s was revoked, which is final", m.Name)
		case m.State == record.Active:
			m.Cuts++
		}
		m.State, m.Changed, m.Reason = state, time.Now(), fmt.Sprintf("%.300s", reason)
		return nil
	}
}

// remove revokes name, with an audit record, if meant says so of its newest entry.
func (s *server) remove(ctx context.Context, name identity.Name, exit record.Exit, reason, by string, meant func(*record.Member) bool) error {
	changed := false
	_, err := update(ctx, s.store, record.MemberKey(name), func(m *record.Member) error {
		if changed = meant(m); !changed {
			return errUnchanged
		}
		return departure(exit, reason)(m)
	})
	if err != nil || !changed {
		return err
	}
	return s.audit(ctx, caapi.AuditRecord{Action: "remove", Name: name, By: by, Detail: reason})
}

func departure(exit record.Exit, reason string) func(*record.Member) error {
	return func(m *record.Member) error {
		if m.State == record.Revoked && m.Exit == "" {
			return refuse("accept its own key with salt-key, if you trust it", "%s was revoked, which destroyed any saved key", m.Name)
		}
		if m.State == record.Revoked {
			return errUnchanged
		}
		err := standing(record.Revoked, reason)(m)
		m.Exit = exit
		return err
	}
}

func (s *server) revoke(ctx context.Context, c *call, req caapi.ChangeRequest) (caapi.Entry, error) {
	c.audit.Action = "revoke"
	if req.HandBack {
		return s.change(ctx, c, req, departure(record.Left, cmp.Or(req.Reason, "it was handed back")))
	}
	return s.change(ctx, c, req, standing(record.Revoked, req.Reason))
}

func (s *server) restore(ctx context.Context, c *call, req caapi.ChangeRequest) (caapi.Entry, error) {
	c.audit.Action = "restore"
	return s.change(ctx, c, req, standing(record.Active, req.Reason))
}

func (s *server) change(ctx context.Context, c *call, req caapi.ChangeRequest, change func(*record.Member) error) (caapi.Entry, error) {
	name, err := s.one(ctx, req.Selector)
	if err != nil {
		return caapi.Entry{}, err
	}
	c.audit.Name, c.audit.Detail = name, req.Reason
	m, err := update(ctx, s.store, record.MemberKey(name), change)
	if err == nil && name.Role.InFleet() {
		_, failed := s.reconcile(ctx, name.Fleet, nil)
		s.note(ctx, "the fleet's manifest lags", failed) // the change stands, and tend catches up
	}
	return s.entry(m), err
}

func (s *server) setBox(ctx context.Context, c *call, req caapi.BoxRequest) (caapi.None, error) {
	if _, _, err := req.Box.Share("probe"); err != nil {
		return caapi.None{}, refuse("check that the caller is Saltgate", "that is no X25519 key")
	}
	f := cached[fleet](s.store, fleetKey(c.caller.Fleet))
	if len(f.Holders) >= record.MaxBridges && !f.holds(c.caller.ID) {
		return caapi.None{}, refuse("revoke the bridges that are gone", "the fleet has %d bridges, which is the limit", len(f.Holders))
	}
	_, err := update(ctx, s.store, record.MemberKey(c.caller), func(m *record.Member) error {
		// The entry may have passed to another key since the caller was checked.
		if err := m.Admit(c.caller, c.key()); err != nil {
			return refused(err)
		}
		if string(m.Box) == string(req.Box) {
			return errUnchanged
		}
		m.Box = req.Box
		return nil
	})
	if err == nil {
		_, err = s.reconcile(ctx, c.caller.Fleet, nil)
	}
	return caapi.None{}, err
}
