package ca

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

func (s *server) enrol(ctx context.Context, c *call, req caapi.EnrolRequest) (caapi.Grant, error) {
	key, id := tokenKey(req.Secret)
	stored, err := get[token](ctx, s.store, key)
	if err != nil {
		return caapi.Grant{}, err
	}
	t := stored.Value
	if stored.Version == 0 {
		return caapi.Grant{}, refuse(makeAnotherHint, "the token is unknown")
	}
	name := identity.Name{Role: t.Name.Role, Fleet: t.Name.Fleet, ID: req.ID}
	c.audit.Action, c.audit.Name, c.audit.By = "issue", name, "token "+id
	if c.relayed && name.Role != identity.Minion {
		return caapi.Grant{}, errRelayed
	}
	if err := t.covers(identity.Name{Role: req.Role, Fleet: name.Fleet, ID: name.ID}); err != nil {
		return caapi.Grant{}, err
	}
	csr, err := parseRequest(req.CSR)
	if err != nil {
		return caapi.Grant{}, err
	}
	maker, err := get[record.Member](ctx, s.store, record.MemberKey(t.Maker))
	if err != nil {
		return caapi.Grant{}, err
	}
	t.Withdrawn = t.Withdrawn || maker.Value.State != record.Active || maker.Value.Enrolled.After(t.Made)
	if t.Name.ID == "" {
		if err := s.checkPrefix(name, ""); err != nil {
			return caapi.Grant{}, err
		}
	}
	member, err := s.redeem(ctx, key, t, admission{
		name: name, key: csr.key, token: id, granted: t.Made, replace: t.Replace, origin: record.Origin{By: record.ByToken}, ephemeral: t.Ephemeral,
		mandate: t.Mandate,
	})
	if err != nil {
		return caapi.Grant{}, err
	}
	return s.grant(ctx, c, member, csr, nil)
}

// redeem spends one use of t on a, unless a is refused or was admitted before.
func (s *server) redeem(ctx context.Context, key string, t token, a admission) (record.Member, error) {
	before, err := get[record.Member](ctx, s.store, record.MemberKey(a.name))
	if err != nil {
		return record.Member{}, err
	}
	trial := before.Value
	err = a.apply(&trial)
	if errors.Is(err, errUnchanged) && trial.Token == a.token && time.Since(trial.Enrolled) < s.Lifetime+s.Grace {
		return trial, nil // the reply was lost, and would still have been of use
	}
	if t.Withdrawn {
		return trial, refuse(makeAnotherHint, "the token, or the admin who made it, was revoked")
	}
	use := claimOf(a.name.ID, a.key, before.Version)
	if unusable := t.usable(use); unusable != nil {
		return trial, unusable // first, or a dead token would tell who is enrolled
	}
	if err != nil && !errors.Is(err, errUnchanged) {
		return trial, err
	}
	if _, err := update(ctx, s.store, key, func(t *token) error { return t.spend(use) }); err != nil {
		return trial, err
	}
	member, err := update(ctx, s.store, record.MemberKey(a.name), a.apply)
	if _, lost := errors.AsType[refusal](err); lost && member.Token != a.token { // or a twin of this call won
		_, failed := update(ctx, s.store, key, func(t *token) error { return t.refund(use) })
		s.note(ctx, "cannot give a token's use back", failed)
	}
	return member, err
}

func (s *server) issue(ctx context.Context, c *call, req caapi.IssueRequest) (caapi.Grant, error) {
	c.audit.Action, c.audit.Name = "issue", req.Name
	csr, err := checkIssue(req)
	if err != nil {
		return caapi.Grant{}, err
	}
	member := record.Member{Name: req.Name}
	if req.Role.InFleet() {
		_, err = s.reconcile(ctx, req.Fleet, nil)
	}
	if err == nil && req.Role.OnRoster() {
		member, err = update(ctx, s.store, record.MemberKey(req.Name), byAdmin(req, csr.key).apply)
	}
	if err != nil {
		return caapi.Grant{}, err
	}
	return s.grant(ctx, c, member, csr, req.Hosts)
}

func checkIssue(req caapi.IssueRequest) (request, error) {
	switch err := cmp.Or(req.Check(), req.Mandate.Check(req.Role), rules.CheckEphemeral(req.Ephemeral)); {
	case err != nil:
		return request{}, refused(err)
	case req.Role == identity.CA:
		return request{}, refuse("use minion, gateway, bridge, admin or nats", "a ca issues its own certificate")
	case len(req.Hosts) > 0 != (req.Role == identity.NATS):
		return request{}, refuse("pass --host with --role nats, and only then", "host names are for NATS servers, which need one")
	}
	for _, host := range req.Hosts {
		if host == "" || strings.Trim(strings.ToLower(host), "abcdefghijklmnopqrstuvwxyz0123456789.-:*") != "" {
			return request{}, refuse("check --host", "%.80q is no host name or address", host)
		}
	}
	return parseRequest(req.CSR)
}

// renew asks the roster, not the certificate's dates, whether the caller still
// belongs. TLS has proved that it holds the certificate's key.
func (s *server) renew(ctx context.Context, c *call, req caapi.RenewRequest) (caapi.Grant, error) {
	const enrolAgain = "empty its directory and enrol it with a new token"
	name, err := s.trust.Issued(c.chain)
	if err != nil {
		return caapi.Grant{}, refuse(enrolAgain, "%w", err)
	}
	leaf := c.chain[0]
	c.audit.Action, c.audit.Name, c.audit.By = "renew", name, name.String()
	switch {
	case c.relayed && name.Role != identity.Minion:
		return caapi.Grant{}, errRelayed
	case time.Since(leaf.NotAfter) > s.Grace && !s.warm(name):
		return caapi.Grant{}, refuse(enrolAgain+", made with --replace", "the certificate expired at %s, more than the grace period of %s ago", fault.Time(leaf.NotAfter), s.Grace)
	}
	csr, err := parseRequest(req.CSR)
	if err != nil {
		return caapi.Grant{}, err
	}
	held := seal.PublicKeyOf(leaf.PublicKey)
	member, err := update(ctx, s.store, record.MemberKey(name), func(m *record.Member) error {
		proved := held
		if m.OldKey.Equal(held) && m.Key.Equal(csr.key) {
			proved = csr.key // the reply to a change of key was lost
		}
		if err := m.Admit(name, proved); err != nil {
			return refused(err)
		}
		if m.Key.Equal(csr.key) {
			return errUnchanged
		}
		m.OldKey, m.Key, m.Box, m.Cuts = held, csr.key, nil, m.Cuts+1
		c.audit.Action = "rekey"
		return nil
	})
	if err != nil {
		return caapi.Grant{}, err
	}
	return s.grant(ctx, c, member, csr, nil)
}

const certPrefix = "ca.cert."

// issued is the latest certificate of a member, kept only to be shown.
type issued struct {
	Serial  string    `msgpack:"serial"`
	Expires time.Time `msgpack:"expires"`
}

func certKey(name identity.Name) string { return certPrefix + record.MemberKey(name) }

func (s *server) grant(ctx context.Context, c *call, m record.Member, csr request, hosts []string) (caapi.Grant, error) {
	chain, err := s.issuer.Load().sign(ctx, m.Name, m.Mandate, csr, hosts)
	if err != nil {
		return caapi.Grant{}, err
	}
	c.audit.Serial = serialOf(chain[0])
	_, err = update(ctx, s.store, certKey(m.Name), func(i *issued) error {
		*i = issued{c.audit.Serial, chain[0].NotAfter}
		return nil
	})
	s.note(ctx, "cannot note a certificate's serial", err) // it is issued, and must be audited
	return caapi.Grant{Chain: identity.RawChain(chain), Addresses: s.addressesFor(m.Name), Enrolled: m.Enrolled}, nil
}
