package ca

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/saltgate/saltgate/ca/internal/audit"
	"github.com/saltgate/saltgate/ca/internal/certs"
	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/signing"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

// Issue is `ca issue` with no CA running and no NATS. The roster's entry waits
// in the directory until a CA runs on it.
func (d Dir) Issue(ctx context.Context, req caapi.IssueRequest, lifetime time.Duration) (caapi.Grant, error) {
	if err := checkLifetimes(lifetime); err != nil {
		return caapi.Grant{}, err
	}
	stored, err := d.settings()
	if err != nil {
		return caapi.Grant{}, err
	}
	grant, err := d.issue(ctx, req, lifetime)
	if refusal.Is(err) {
		a := caapi.AuditRecord{Time: time.Now(), Action: audit.Refuse, Name: req.Name, By: offlineUser(), Detail: err.Error()}
		return grant, errors.Join(err, d.leaveInInbox(offlineChange{Audit: a}))
	}
	grant.Addresses = fleets.Narrow(stored.Addresses, req.Role)
	return grant, err
}

func (d Dir) issue(ctx context.Context, req caapi.IssueRequest, lifetime time.Duration) (caapi.Grant, error) {
	csr, err := certs.CheckIssue(req)
	if err != nil {
		return caapi.Grant{}, err
	}
	trust, err := d.Trust()
	if err != nil {
		return caapi.Grant{}, err
	}
	issuer, err := d.issuer(trust, lifetime)
	if err != nil {
		return caapi.Grant{}, err
	}
	accounts, err := d.NATSAccounts()
	if err != nil {
		return caapi.Grant{}, err
	}
	unlock, err := statedir.Lock(ctx, d.Path, "offline")
	if err != nil {
		return caapi.Grant{}, err
	}
	defer unlock()
	member, err := d.member(trust, req.Name)
	if err != nil {
		return caapi.Grant{}, err
	}
	if err := members.CheckTypedID(req.Name, member.Value); err != nil {
		return caapi.Grant{}, err
	}
	var change offlineChange
	err = members.ByAdmin(req, csr.Key).Apply(&member.Value)
	if err == nil {
		err = enclose(&change, member, issuer.Signer)
	}
	if err != nil && !errors.Is(err, store.ErrUnchanged) {
		return caapi.Grant{}, err
	}
	chain, err := issuer.Sign(ctx, req.Name, req.Mandate, csr, req.Hosts)
	if err != nil {
		return caapi.Grant{}, err
	}
	login, err := accounts.Login(member.Value, chain[0].NotAfter)
	if err != nil {
		return caapi.Grant{}, err
	}
	change.Audit = caapi.AuditRecord{Time: time.Now(), Action: "issue", Name: req.Name, By: offlineUser(), Serial: signing.SerialOf(chain[0])}
	cert := members.Certificate{Serial: change.Audit.Serial, Expires: chain[0].NotAfter}
	err = enclose(&change, record.Record[members.Certificate]{Key: members.CertificateKey(req.Name), Value: cert}, issuer.Signer)
	if err == nil {
		err = d.leaveInInbox(change)
	}
	return caapi.Grant{Chain: identity.RawChain(chain), Enrolled: member.Value.Enrolled, Login: login}, err
}

func enclose[T any](change *offlineChange, rec record.Record[T], by record.Signer) error {
	rec.Version = store.NextVersion(rec.Version)
	data, err := rec.Sign(by)
	change.Records = append(change.Records, data)
	return err
}

// member returns the newest entry that the directory has. The inbox comes
// first, as a running CA moves records from there to the journal.
func (d Dir) member(trust *identity.Trust, name identity.Name) (record.Record[record.Member], error) {
	newest := record.Record[record.Member]{Key: record.MemberKey(name)}
	paths, err := store.ListFiles(d.file(inboxDir))
	if err != nil {
		return newest, err
	}
	var copies [][]byte
	for _, path := range paths {
		change, _ := statedir.ReadJSON[offlineChange](path) // one that is gone is in the journal
		copies = append(copies, change.Records...)
	}
	data, err := os.ReadFile(d.journal().File(newest.Key))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return newest, err
	}
	for _, data := range append(copies, data) {
		if rec, err := record.Open[record.Member](trust, newest.Key, data); err == nil && rec.Version > newest.Version {
			newest = rec
		}
	}
	return newest, nil
}

// EnsureLocal gives a part on the CA's own host an identity in dir, or brings
// the one there up to date, however long ago it expired.
func (d Dir) EnsureLocal(ctx context.Context, dir string, role identity.Role, lifetime time.Duration) error {
	stored, err := d.settings()
	if err != nil {
		return err
	}
	identity.KeepSpares(dir, slog.Default())
	cred, err := identity.Load(dir)
	if errors.Is(err, identity.ErrNone) {
		cred, err = d.blank(dir, role)
	} else if err == nil && time.Now().Before(cred.Chain[0].NotAfter) && !cred.LacksLogin() {
		cred.Addresses = fleets.Narrow(stored.Addresses, role)
		return cred.Save(dir)
	}
	if err != nil {
		return err
	}
	csr, err := identity.NewRequest(cred.Key)
	if err != nil {
		return err
	}
	grant, err := d.Issue(ctx, caapi.IssueRequest{Name: cred.Name, CSR: csr}, lifetime)
	if err != nil {
		return err
	}
	return enrol.Accept(dir, *cred, grant)
}

func (d Dir) blank(dir string, role identity.Role) (*identity.Credential, error) {
	id, err := enrol.DefaultID(dir)
	if err != nil {
		return nil, err
	}
	cred := &identity.Credential{Name: identity.NewName(role, "", id)}
	cred.Trust, err = d.Trust()
	if err == nil {
		cred.Key, err = identity.EnsureKey(dir, identity.KeyFile)
	}
	return cred, err
}
