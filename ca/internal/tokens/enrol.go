package tokens

import (
	"context"
	"errors"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/signing"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// Enrol puts the holder of a token on the roster, and gives it a certificate.
func (s *Service) Enrol(ctx context.Context, c *api.Call, req caapi.EnrolRequest) (caapi.Grant, error) {
	key, id := tokenKey(req.Secret)
	stored, err := store.Get[token](ctx, s.Store, key)
	if err != nil {
		return caapi.Grant{}, err
	}
	t := stored.Value
	if stored.Version == 0 {
		return caapi.Grant{}, refusal.New(members.NewTokenHint, "the token is unknown")
	}
	name := identity.Name{Role: t.Name.Role, Fleet: t.Name.Fleet, ID: req.ID}
	c.Audit.Action, c.Audit.Name, c.Audit.By = "issue", name, "token "+id
	if c.Relayed && !name.Role.IsOutside() {
		return caapi.Grant{}, api.ErrRelayed
	}
	if err := t.covers(identity.Name{Role: req.Role, Fleet: name.Fleet, ID: name.ID}); err != nil {
		return caapi.Grant{}, err
	}
	csr, err := signing.ParseRequest(req.CSR)
	if err != nil {
		return caapi.Grant{}, err
	}
	maker, err := store.Get[record.Member](ctx, s.Store, record.MemberKey(t.Maker))
	if err != nil {
		return caapi.Grant{}, err
	}
	t.Withdrawn = t.isWithdrawn(maker.Value)
	if name.Role.InFleet() && !t.Withdrawn {
		if _, err := s.Fleets.Ensure(ctx, name.Fleet); err != nil {
			return caapi.Grant{}, err
		}
	}
	if t.Name.ID == "" && !t.Withdrawn {
		if err := s.Policy.CheckPrefix(name, ""); err != nil {
			return caapi.Grant{}, err
		}
	}
	member, err := s.redeem(ctx, key, t, members.Admission{
		Name:      name,
		Key:       csr.Key,
		Token:     id,
		Granted:   t.Made,
		IsNamed:   t.Name.ID != "",
		Replace:   t.Replace,
		Origin:    record.Origin{By: record.ByToken},
		Ephemeral: t.Ephemeral,
		Mandate:   t.Mandate,
	})
	if err != nil {
		return caapi.Grant{}, err
	}
	return s.Certs.Grant(ctx, c, member, csr, nil)
}

// redeem spends one use of t on a, unless a is refused or was admitted before.
func (s *Service) redeem(ctx context.Context, key string, t token, a members.Admission) (record.Member, error) {
	before, err := store.Get[record.Member](ctx, s.Store, record.MemberKey(a.Name))
	if err != nil {
		return record.Member{}, err
	}
	trial := before.Value
	err = a.Apply(&trial)
	if errors.Is(err, store.ErrUnchanged) && trial.Token == a.Token && time.Since(trial.Enrolled) < s.RepeatWithin {
		return trial, nil // the reply was lost, and would still have been of use
	}
	if t.Withdrawn {
		return trial, refusal.New(members.NewTokenHint, "the token, or the person who made it, was revoked")
	}
	use := claimOf(a.Name.ID, a.Key, before.Version)
	if unusable := t.usable(use); unusable != nil {
		return trial, unusable // first, or a dead token would tell who is enrolled
	}
	if err != nil && !errors.Is(err, store.ErrUnchanged) {
		return trial, err
	}
	done, err := s.Fleets.Reserve(a.Name)
	if err != nil {
		return trial, err
	}
	defer done()
	if _, err := store.Update(ctx, s.Store, key, func(t *token) error { return t.spend(use) }); err != nil {
		return trial, err
	}
	member, err := store.Update(ctx, s.Store, record.MemberKey(a.Name), a.Apply)
	if refusal.Is(err) && member.Token != a.Token { // or a twin of this call won
		_, failed := store.Update(ctx, s.Store, key, func(t *token) error { return t.refund(use) })
		s.Tally.NoteError(ctx, "cannot give a token's use back", failed)
	}
	return member, err
}
