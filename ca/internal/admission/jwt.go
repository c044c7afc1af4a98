package admission

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/jwtcheck"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

func (j *Joiner) joinByJWT(ctx context.Context, c *api.Call, req caapi.JoinRequest, key seal.PublicKey) (none record.Member, err error) {
	token, err := jwtcheck.Parse(req.JWT)
	if err != nil {
		return none, refusal.Of(err)
	}
	p := j.Policy.Current()
	var unsure error // a rule's keys were not to be had
	err = refusal.New(
		rulesHint,
		"no rule admits %s with the issuer %.200q and the audience %.100q",
		req.Role.WithArticle(), token.Issuer, fmt.Sprint(token.Audience),
	)
	for i, rule := range p.JWT {
		if rule.Role != req.Role || rule.Issuer != token.Issuer || !token.Audience.Contains(rule.Audience) {
			continue
		}
		// The signature comes first, so that a stranger cannot try out the claims.
		if failed := token.Verify(ctx, p.Keys[i]); errors.Is(failed, jwtcheck.ErrInvalid) {
			err = refusal.Of(failed)
			continue // clusters may share an issuer's name, and not its keys
		} else if failed != nil {
			unsure = failed
			continue
		}
		c.Audit.By = token.String()
		if claim := rule.UnmatchedClaim(token.Values); claim != "" {
			err = refusal.New(rulesHint, "no rule admits the token's claim %s", claim)
			continue
		}
		id, err := rule.ID.Expand(func(name string) string {
			if name == "#key" { // for hosts whose tokens are all alike, as in a scale set of Azure's
				return fmt.Sprintf("%.6x", sha256.Sum256(key))
			}
			return token.Value(name)
		})
		c.Audit.Name = identity.NewName(rule.Role, rule.Fleet, id)
		if err == nil {
			err = c.Audit.Name.Check()
		}
		if err != nil {
			return none, refusal.Of(err)
		}
		origin := record.Origin{
			By:      record.ByJWT,
			Issuer:  rule.Issuer,
			Subject: fmt.Sprintf("%.512s", token.Subject),
			Issued:  token.IssuedAt.Time(),
		}
		return j.Members.Admit(
			ctx,
			members.Admission{Name: c.Audit.Name, Key: key, Replace: rule.Replaces(), Origin: origin, Ephemeral: rule.Ephemeral.Duration},
		)
	}
	return none, cmp.Or(unsure, err)
}
