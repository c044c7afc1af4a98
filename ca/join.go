package ca

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	challengeLife             = 2 * time.Minute
	challengeLabel seal.Label = "challenge"
	rulesHint                 = "see the CA's --admission file"
)

// challenge stores nothing: it is the time, sealed under a key that replicas share.
// A proof binds it to one key, so using it twice gains nobody anything.
func (s *server) challenge(context.Context, *call, caapi.None) (caapi.Challenge, error) {
	now := binary.BigEndian.AppendUint64(nil, uint64(time.Now().Unix()))
	return caapi.Challenge{Nonce: s.storeKey.Derive(challengeLabel, nil).Seal(challengeLabel, now), STS: s.policy.Load().AWS.STSEndpoint}, nil
}

// binding returns what the caller must have signed.
func (s *server) binding(nonce []byte, key seal.PublicKey) (string, error) {
	made, err := s.storeKey.Derive(challengeLabel, nil).Open(challengeLabel, nonce)
	if err != nil || len(made) != 8 || time.Since(time.Unix(int64(binary.BigEndian.Uint64(made)), 0)).Abs() > challengeLife {
		return "", refuse("try again; if this lasts, set the clocks of the CA's replicas", "the proof is not over a fresh challenge")
	}
	return caapi.Binding(nonce, key), nil
}

// join enrols a caller who has a proof in place of a token.
func (s *server) join(ctx context.Context, c *call, req caapi.JoinRequest) (caapi.Grant, error) {
	csr, err := parseRequest(req.CSR)
	var member record.Member
	switch {
	case err != nil:
	case c.relayed && req.Role != identity.Minion:
		err = errRelayed
	case !req.Role.OnRoster():
		err = refuse("use minion, gateway, bridge or admin", "a %.16q does not join", req.Role)
	case req.AWS != nil:
		member, err = s.joinByDocument(ctx, c, req, csr.key)
	case req.JWT != "":
		member, err = s.joinByJWT(ctx, c, req, csr.key)
	case req.Minion != nil && req.Role == identity.Minion:
		member, err = s.joinByMinionKey(ctx, c, req, csr.key)
	default:
		err = refuse("check that the CA runs a release as new as the caller", "the request has no proof")
	}
	if err != nil || member.State == "" { // or a dry run
		return caapi.Grant{}, err
	}
	// A proof makes up for a lost reply, but does not stretch the grace period.
	if time.Since(member.Enrolled) > s.Lifetime+s.Grace {
		return caapi.Grant{}, refuse("use a token that was made with --replace", "%s enrolled long ago", member.Name)
	}
	c.audit.Action = "issue"
	return s.grant(ctx, c, member, csr, nil)
}

// admit puts a on the roster, and makes its fleet if that is new.
func (s *server) admit(ctx context.Context, a admission) (record.Member, error) {
	if err := s.checkPrefix(a.name, a.origin.Account); err != nil {
		return record.Member{}, err
	}
	if a.name.Role.InFleet() && s.store.roster.Manifest(a.name.Fleet).Version == 0 {
		if _, err := s.reconcile(ctx, a.name.Fleet, nil); err != nil {
			return record.Member{}, err
		}
	}
	return update(ctx, s.store, record.MemberKey(a.name), a.apply)
}

func (s *server) checkPrefix(name identity.Name, account string) error {
	if owner := s.policy.Load().AWS.Owner(name); owner != "" && owner != account {
		return refuse("choose another id", "the id of %s starts with a prefix that belongs to an AWS account", name)
	}
	return nil
}
