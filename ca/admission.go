package ca

import (
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// admission is one key's way onto the roster.
type admission struct {
	name      identity.Name
	key       seal.PublicKey
	token     string    // its id, if there is one
	granted   time.Time // when an admin gave leave; zero if a rule or a bridge does
	replace   bool
	origin    record.Origin
	ephemeral time.Duration
	trial     time.Duration
	mandate   identity.Mandate
}

func byAdmin(req caapi.IssueRequest, key seal.PublicKey) admission {
	return admission{
		name: req.Name, key: key, granted: time.Now(), replace: req.Replace, origin: record.Origin{By: record.ByAdmin},
		mandate: req.Mandate, ephemeral: req.Ephemeral,
	}
}

// apply makes m the entry of a, or says why it may not be.
func (a admission) apply(m *record.Member) error {
	same := m.Key.Equal(a.key)
	var err error
	switch {
	case m.State == "":
	case m.State == record.Active && same && m.Mandate != a.mandate:
		err = refuse("empty its directory, so that it makes a new key, and pass --replace", "this key of %s is enrolled with another mandate", a.name)
	case m.State == record.Active && same:
		err = errUnchanged
	case m.State == record.Revoked && same:
		err = refuse("empty its directory, so that it makes a new key", "this key of %s was revoked", a.name)
	case a.granted.IsZero():
		err = a.unattended(*m)
	case m.State != record.Revoked && !same && !a.replace:
		err = refuse("choose another id, or pass --replace to `saltgate ca token` or `ca issue`", "%s is enrolled already, with another key", a.name)
	case m.State != record.Active && m.Exit == "" && a.granted.Before(m.Changed):
		err = refuse(makeAnotherHint, "%s was %s after the token was made", a.name, m.State)
	}
	if err != nil {
		return err
	}
	cuts := m.Cuts
	if m.State == record.Active {
		cuts++
	}
	now := time.Now()
	*m = record.Member{
		Name: a.name, Key: a.key, State: record.Active, Changed: now, Enrolled: now, Token: a.token, Cuts: cuts,
		Origin: a.origin, Ephemeral: a.ephemeral, Mandate: a.mandate,
	}
	if a.trial > 0 {
		m.Trial = now.Add(a.trial)
	}
	return nil
}

// unattended reports why a, which no person has seen, may not take over m's id.
func (a admission) unattended(m record.Member) error {
	was, now := m.Origin, a.origin
	sameSubject := now.By == record.ByJWT && was.By == now.By && was.Issuer == now.Issuer && was.Subject == now.Subject
	switch {
	case m.State != record.Active && m.Exit == "":
		return refuse("only an admin can let it back, with a token or `saltgate ca restore`", "%s was %s", a.name, m.State)
	case sameSubject && !now.Issued.After(was.Issued) && (a.replace || m.State != record.Active):
		return refuse("get a newer one", "%s has enrolled already with this identity token, or a newer one", a.name)
	case m.State != record.Active, sameSubject && a.replace:
		return nil
	case m.Lapsed(), was.By == record.ByAWS && now.By == was.By && was.Instance != now.Instance:
		return postpone("if that host is still there, choose another id", "%s is enrolled already, and has yet to be removed", a.name)
	}
	return refuse("if that host is gone, revoke it and use a token", "%s is enrolled already, with another key", a.name)
}
