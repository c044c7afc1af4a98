// Package certs issues and renews the certificates of those who are on the roster. Its methods serve calls, concurrently.
package certs

import (
	"cmp"
	"context"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/signing"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

// Service signs for members. Its fields are set before its first use.
type Service struct {
	Store    *store.Store
	Issuer   func() *signing.Issuer
	Accounts *natsd.Accounts
	Fleets   *fleets.Service
	Members  *members.Registry
	Grace    time.Duration            // in which an expired certificate may renew
	IsWarm   func(identity.Name) bool // whether a member may have lain stopped for longer than that
	// Hold may list the holder of a certificate that the roster lacks.
	Hold  func(context.Context, identity.Name, *x509.Certificate) error
	Tally *tally.Tally
}

// Issue signs a request on an admin's word.
func (s *Service) Issue(ctx context.Context, c *api.Call, req caapi.IssueRequest) (caapi.Grant, error) {
	c.Audit.Action, c.Audit.Name = "issue", req.Name
	csr, err := CheckIssue(req)
	if err != nil {
		return caapi.Grant{}, err
	}
	err = members.CheckTypedID(req.Name, s.Store.Roster.Member(req.Name))
	if err == nil && req.Role.InFleet() {
		_, err = s.Fleets.Ensure(ctx, req.Fleet)
	}
	if err != nil {
		return caapi.Grant{}, err
	}
	done, err := s.Fleets.Reserve(req.Name)
	if err != nil {
		return caapi.Grant{}, err
	}
	defer done()
	admission := members.ByAdmin(req, csr.Key)
	if req.Role == identity.NATS { // it ends with the admin's revocation
		admission.Origin.Issuer = c.Caller.ID
	}
	member, err := store.Update(ctx, s.Store, record.MemberKey(req.Name), admission.Apply)
	if err != nil {
		return caapi.Grant{}, err
	}
	return s.Grant(ctx, c, member, csr, req.Hosts)
}

// CheckIssue refuses what not even an admin may have.
func CheckIssue(req caapi.IssueRequest) (signing.Request, error) {
	switch err := cmp.Or(req.Check(), req.Mandate.Check(req.Role), rules.CheckEphemeral(req.Ephemeral.Duration())); {
	case err != nil:
		return signing.Request{}, refusal.Of(err)
	case req.Role == identity.CA:
		return signing.Request{}, refusal.New("use another role", "a ca issues its own certificate")
	case len(req.Hosts) > 0 != (req.Role == identity.NATS):
		return signing.Request{}, refusal.New("pass --host with --role nats, and only then", "host names are for NATS servers, which need one")
	}
	for _, host := range req.Hosts {
		if host == "" || strings.Trim(strings.ToLower(host), "abcdefghijklmnopqrstuvwxyz0123456789.-:*") != "" {
			return signing.Request{}, refusal.New("check --host", "%.80q is no host name or address", host)
		}
	}
	return signing.ParseRequest(req.CSR)
}

// Renew asks the roster, not the certificate's dates, whether the caller still
// belongs. TLS has proved that it holds the certificate's key.
func (s *Service) Renew(ctx context.Context, c *api.Call, req caapi.RenewRequest) (caapi.Grant, error) {
	const enrolAgain = "empty its directory and enrol it with a new token"
	name, err := c.Issued()
	if err != nil {
		return caapi.Grant{}, refusal.New(enrolAgain, "%w", err)
	}
	leaf := c.Chain[0]
	c.Audit.Action, c.Audit.Name, c.Audit.By = "renew", name, name.String()
	switch {
	case c.Relayed && !name.Role.IsOutside():
		return caapi.Grant{}, api.ErrRelayed
	case time.Since(leaf.NotAfter) > s.Grace && !s.IsWarm(name):
		tooOld := fault.New(
			enrolAgain+", made with --replace",
			"the certificate expired at %s, more than the grace period of %s ago",
			fault.Time(leaf.NotAfter), s.Grace,
		)
		return caapi.Grant{}, refusal.OfMember(s.Store.Roster.Member(name), leaf.NotAfter, tooOld)
	}
	csr, err := signing.ParseRequest(req.CSR)
	if err != nil {
		return caapi.Grant{}, err
	}
	if err := s.Hold(ctx, name, leaf); err != nil {
		return caapi.Grant{}, err
	}
	held := seal.PublicKeyOf(leaf.PublicKey)
	member, err := store.Update(ctx, s.Store, record.MemberKey(name), func(m *record.Member) error {
		if name.Role == identity.NATS && m.State == "" && held.Equal(csr.Key) { // the first release listed no nodes
			return members.ByAdmin(caapi.IssueRequest{Name: name}, held).Apply(m)
		}
		proved := held
		if m.OldKey.Equal(held) && m.Key.Equal(csr.Key) {
			proved = csr.Key // the reply to a change of key was lost
		}
		if err := m.Admit(name, proved); err != nil {
			return refusal.OfMember(*m, leaf.NotAfter, err)
		}
		if m.Key.Equal(csr.Key) {
			return store.ErrUnchanged
		}
		m.OldKey, m.Key, m.Box = held, csr.Key, nil
		m.CountCut()
		c.Audit.Action = "rekey"
		return nil
	})
	if err != nil {
		return caapi.Grant{}, err
	}
	return s.Grant(ctx, c, member, csr, hostsIn(leaf))
}

// hostsIn returns the names and addresses in a NATS node's certificate.
func hostsIn(leaf *x509.Certificate) []string {
	hosts := slices.Clone(leaf.DNSNames)
	for _, address := range leaf.IPAddresses {
		hosts = append(hosts, address.String())
	}
	return hosts
}

// Grant signs for a member that has been admitted.
func (s *Service) Grant(ctx context.Context, c *api.Call, m record.Member, csr signing.Request, hosts []string) (caapi.Grant, error) {
	chain, err := s.Issuer().Sign(ctx, m.Name, m.Mandate, csr, hosts)
	if err != nil {
		return caapi.Grant{}, err
	}
	login, err := s.Accounts.Login(m, chain[0].NotAfter)
	if err != nil {
		return caapi.Grant{}, err
	}
	c.Audit.Serial = signing.SerialOf(chain[0])
	_, err = store.Update(ctx, s.Store, members.CertificateKey(m.Name), func(i *members.Certificate) error {
		*i = members.Certificate{Serial: c.Audit.Serial, Expires: chain[0].NotAfter}
		return nil
	})
	s.Tally.NoteError(ctx, "cannot note a certificate's serial", err) // it is issued, and must be audited
	return caapi.Grant{Chain: identity.RawChain(chain), Addresses: s.Fleets.AddressesFor(m.Name), Enrolled: m.Enrolled, Login: login}, nil
}

// Overdue returns the active members that should have renewed long ago, soonest first.
// A holder starts to try when two thirds of its time are left.
func (s *Service) Overdue() (found []caapi.Entry) {
	current := s.Issuer()
	for m := range s.Store.Roster.Each(identity.Name{}) {
		cert := store.Cached[members.Certificate](s.Store, members.CertificateKey(m.Name))
		if m.State == record.Active && !cert.Expires.IsZero() && time.Until(cert.Expires) < current.LifetimeOf(m.Name.Role)/3 {
			found = append(found, s.Members.Entry(m))
		}
	}
	slices.SortStableFunc(found, func(a, b caapi.Entry) int { return a.Expires.Compare(b.Expires) })
	return found
}

// Expiries says which certificates need attention.
func (s *Service) Expiries(_ context.Context, _ *api.Call, req caapi.InFleet) (caapi.Expiries, error) {
	all := slices.DeleteFunc(s.Overdue(), func(e caapi.Entry) bool { return !e.Matches(identity.Name{Fleet: req.Fleet}) })
	return caapi.Expiries{Signer: s.Issuer().Cert.NotAfter, Overdue: len(all), First: all[:min(len(all), caapi.MaxExpiries)]}, nil
}
