// Package admission is the ways to join with no token: an EC2 instance's document, a JWT, or a minion's own key, which
// a master vouches for or a person accepts.
//
// Joiner.Join chooses among them. All methods serve calls, concurrently.
package admission

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/certs"
	"github.com/saltgate/saltgate/ca/internal/instances"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/policy"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/signing"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/salt"
)

// Joiner checks proofs, and enrols their holders. Its fields are set before its first use.
type Joiner struct {
	Store     *store.Store
	StoreKey  seal.Secret
	Policy    *policy.Watcher
	Members   *members.Registry
	Certs     *certs.Service
	Pending   *Pending
	Adoptions *Adoptions
	Instances *instances.Tracker
	// RepeatWithin is how long a host whose reply was lost may ask again.
	RepeatWithin time.Duration
}

const (
	challengeLife             = 2 * time.Minute
	challengeLabel seal.Label = "challenge"
	rulesHint                 = "see the CA's --admission file"
)

// Challenge stores nothing: it is the time, sealed under a key that replicas share.
// A proof binds it to one key, so using it twice gains nobody anything.
func (j *Joiner) Challenge(context.Context, *api.Call, caapi.None) (caapi.Challenge, error) {
	now := binary.BigEndian.AppendUint64(nil, uint64(time.Now().Unix()))
	return caapi.Challenge{
		Nonce: j.StoreKey.Derive(challengeLabel, nil).Seal(challengeLabel, now),
		STS:   j.Policy.Current().AWS.STSEndpoint,
	}, nil
}

// binding returns what the caller must have signed.
func (j *Joiner) binding(nonce []byte, key seal.PublicKey) (string, error) {
	made, err := j.StoreKey.Derive(challengeLabel, nil).Open(challengeLabel, nonce)
	if err != nil || len(made) != 8 || time.Since(time.Unix(int64(binary.BigEndian.Uint64(made)), 0)).Abs() > challengeLife {
		return "", refusal.New("try again; if this lasts, set the clocks of the CA's replicas", "the proof is not over a fresh challenge")
	}
	return caapi.Binding(nonce, key), nil
}

// Join enrols a caller who has a proof in place of a token.
func (j *Joiner) Join(ctx context.Context, c *api.Call, req caapi.JoinRequest) (caapi.Grant, error) {
	csr, err := signing.ParseRequest(req.CSR)
	var member record.Member
	switch {
	case err != nil:
	case c.Relayed && req.Role != identity.Minion:
		err = api.ErrRelayed
	case !req.Role.Joins():
		err = refusal.New("use minion, gateway, bridge or admin", "a %.16q does not join", req.Role)
	case req.AWS != nil:
		member, err = j.joinByDocument(ctx, c, req, csr.Key)
	case req.JWT != "":
		member, err = j.joinByJWT(ctx, c, req, csr.Key)
	case req.Minion != nil && req.Role == identity.Minion:
		member, err = j.joinByMinionKey(ctx, c, req, csr.Key)
	default:
		err = refusal.New("check that the CA runs a release as new as the caller", "the request has no proof")
	}
	if err != nil || member.State == "" { // or a dry run
		return caapi.Grant{}, err
	}
	// A proof makes up for a lost reply, but does not stretch the grace period.
	if time.Since(member.Enrolled) > j.RepeatWithin {
		return caapi.Grant{}, refusal.New("use a token that was made with --replace", "%s enrolled long ago", member.Name)
	}
	c.Audit.Action = "issue"
	return j.Certs.Grant(ctx, c, member, csr, nil)
}

func (j *Joiner) joinByMinionKey(
	ctx context.Context,
	c *api.Call,
	req caapi.JoinRequest,
	key seal.PublicKey,
) (none record.Member, err error) {
	proof, name := req.Minion, identity.NewName(identity.Minion, req.Minion.Fleet, req.Minion.ID)
	if err := name.Check(); err != nil {
		return none, refusal.Of(err)
	}
	c.Audit.Name = name
	binding, err := j.binding(req.Nonce, key)
	if err != nil {
		return none, err
	}
	own, err := proof.Verify(binding)
	if err != nil {
		return none, refusal.New("check the key in the minion's pki_dir", "the signature of the minion's key is %w", err)
	}
	text := salt.PublicPEM(own)
	r := caapi.Request{Name: name, Key: key, SaltKey: string(text), Finger: salt.Finger(text), From: c.Audit.From}
	c.Audit.By = "minion's key " + r.Finger
	stored, err := store.Get[record.Member](ctx, j.Store, record.MemberKey(name))
	switch m := stored.Value; {
	case err != nil:
		return none, err
	case m.State == record.Active && m.Key.Equal(key) && m.Origin.Finger == r.Finger && !m.Lapsed():
		return j.Adoptions.prolong(ctx, m, proof.Trial) // it has been accepted, or the reply was lost
	case proof.Trial != 0 || proof.DryRun:
		return j.Adoptions.adopt(ctx, r, m, proof)
	}
	// A stranger can make such a key, and must not learn which fleets and ids there are.
	err = cmp.Or(checkFleet(j.Store, name.Fleet), j.Policy.CheckPrefix(name, ""), acceptance(r).Apply(&stored.Value))
	if err != nil && !errors.Is(err, store.ErrUnchanged) {
		return none, j.Pending.feign(r, err)
	}
	return none, j.Pending.hold(ctx, c, r)
}

func checkFleet(records *store.Store, fleet string) error {
	if records.Roster.Manifest(fleet).Version == 0 {
		return refusal.New("check --fleet", "there is no fleet %q", fleet)
	}
	return refusal.Of(records.Roster.CheckFleet(fleet))
}
