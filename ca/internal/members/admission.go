package members

import (
	"time"

	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// NewTokenHint is the next step after most refusals.
const NewTokenHint = "make a new one with `saltgate ca token`" //nolint:gosec // it is no secret

// Admission is one key's way onto the roster.
type Admission struct {
	Name      identity.Name
	Key       seal.PublicKey
	Token     string    // its id, if there is one
	Granted   time.Time // when an admin gave leave; zero if a rule or a bridge does
	Replace   bool
	IsNamed   bool // the token is for this id alone
	Origin    record.Origin
	Ephemeral time.Duration
	Trial     time.Duration
	Mandate   identity.Mandate
}

// ByAdmin is the admission that `ca issue` asks for.
func ByAdmin(req caapi.IssueRequest, key seal.PublicKey) Admission {
	return Admission{
		Name: req.Name, Key: key, Granted: time.Now(), Origin: record.Origin{By: record.ByAdmin},
		Replace: req.Replace || req.Role == identity.NATS, // a node is replaced under its name
		Mandate: req.Mandate, Ephemeral: req.Ephemeral.Duration(),
	}
}

// CheckTypedID refuses a slip in an id that an admin has typed, unless the roster has that id already.
func CheckTypedID(name identity.Name, entry record.Member) error {
	if entry.State != "" {
		return nil
	}
	return refusal.Of(identity.CheckTypedID(name.ID))
}

// Apply makes m the entry of a, or says why it may not be.
func (a Admission) Apply(m *record.Member) error {
	same := m.Key.Equal(a.Key)
	var err error
	switch {
	case m.State == "":
	case m.State == record.Active && same && m.Mandate != a.Mandate:
		err = refusal.New(
			"empty its directory, so that it makes a new key, and pass --replace",
			"this key of %s is enrolled with another mandate",
			a.Name,
		)
	case m.State == record.Active && same:
		err = store.ErrUnchanged
	case m.State == record.Revoked && same:
		err = refusal.New("empty its directory, so that it makes a new key", "this key of %s was revoked", a.Name)
	case a.Granted.IsZero():
		err = a.CheckUnattended(*m)
	case a.Granted.Before(m.Barred): // whatever has become of the id since
		err = refusal.New(NewTokenHint, "%s was revoked after the token was made", a.Name)
	case m.State == record.Active && !a.Replace:
		err = refusal.New(
			"choose another id, or pass --replace to `saltgate ca token` or `ca issue`",
			"%s is enrolled already, with another key",
			a.Name,
		)
	case m.Suspension == record.Deleted && a.IsNamed && !same && a.Token != m.Token:
		// A script makes the rebuilt host's token before the bridge has reported the deletion.
	case m.State != record.Active && m.Exit == "" && a.Granted.Before(m.Changed):
		err = refusal.New(NewTokenHint, "%s was %s after the token was made", a.Name, m.State)
	}
	if err != nil {
		return err
	}
	if m.State == record.Active {
		m.CountCut()
	}
	if m.State == record.Revoked && m.Exit == "" { // an entry of an earlier release has no Barred
		m.Barred = m.Changed
	}
	now := time.Now()
	*m = record.Member{
		Name: a.Name, Key: a.Key, State: record.Active, Changed: now, Enrolled: now, Token: a.Token,
		Cuts: m.Cuts, LastCut: m.LastCut, Barred: m.Barred, Origin: a.Origin, Ephemeral: a.Ephemeral, Mandate: a.Mandate,
	}
	if a.Trial > 0 {
		m.Trial = now.Add(a.Trial)
	}
	return nil
}

// CheckUnattended reports why a, which no person has seen, may not take over m's id.
func (a Admission) CheckUnattended(m record.Member) error {
	was, now := m.Origin, a.Origin
	sameSubject := now.By == record.ByJWT && was.By == now.By && was.Issuer == now.Issuer && was.Subject == now.Subject
	switch {
	case m.State != record.Active && m.Exit == "":
		return refusal.New("only an admin can let it back, with a token or `saltgate ca restore`", "%s was %s", a.Name, m.State)
	case sameSubject && !now.Issued.After(was.Issued) && (a.Replace || m.State != record.Active):
		return refusal.New("get a newer one", "%s has enrolled already with this identity token, or a newer one", a.Name)
	case m.State != record.Active, sameSubject && a.Replace:
		return nil
	case m.Lapsed(), was.By == record.ByAWS && now.By == was.By && was.Instance != now.Instance:
		return refusal.Postpone("if that host is still there, choose another id", "%s is enrolled already, and has yet to be removed", a.Name)
	}
	return refusal.New("if that host is gone, revoke it and use a token", "%s is enrolled already, with another key", a.Name)
}
