package admission

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/awsid"
	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/instances"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

func (j *Joiner) joinByDocument(
	ctx context.Context,
	c *api.Call,
	req caapi.JoinRequest,
	key seal.PublicKey,
) (none record.Member, err error) {
	aws := &j.Policy.Current().AWS
	d, err := awsid.Verify(req.AWS.Document, req.AWS.Signature, aws.Signers)
	if err != nil {
		return none, refusal.Of(err)
	}
	c.Audit.By = "instance " + d.Instance + " of " + d.Account
	stored, err := store.Get[instances.Instance](ctx, j.Store, instances.Key(d.Account, d.Instance))
	if err != nil {
		return none, err
	}
	rule, err := ruleFor(aws, req.Role, d, stored.Value)
	if err != nil {
		return none, err
	}
	origin := record.Origin{By: record.ByAWS, Account: d.Account, Group: stored.Value.Group, Instance: d.Instance}
	c.Audit.Name, err = rule.Name(d, origin.Group)
	if err != nil {
		return none, refusal.Of(err)
	}
	if req.Role != identity.Minion {
		if err := j.checkSTS(ctx, req, key, d, rule.IAMRole); err != nil {
			return none, err
		}
	}
	// The seat comes first: a termination that follows finds it, and bars that key.
	taken := instances.Seat{Name: c.Audit.Name, Key: key, Taken: time.Now()}
	if err := j.Instances.FreeIfRootReplaced(ctx, d, stored.Value, taken); err != nil {
		return none, err
	}
	if _, err := store.Update(ctx, j.Store, stored.Key, func(i *instances.Instance) error { return i.TakeSeat(d, &taken) }); err != nil {
		return none, err
	}
	return j.Members.Admit(ctx, members.Admission{Name: taken.Name, Key: key, Origin: origin, Ephemeral: rule.Ephemeral.Duration})
}

func ruleFor(aws *rules.AWS, role identity.Role, d awsid.Document, known instances.Instance) (rules.AWSRule, error) {
	find := func(fits func(rules.AWSRule) bool) int {
		return slices.IndexFunc(aws.Rules, func(r rules.AWSRule) bool { return r.Role == role && fits(r) })
	}
	i := find(func(r rules.AWSRule) bool { return r.Fits(d.Account, known.Group) })
	var err error
	switch {
	case find(func(r rules.AWSRule) bool { return r.Account == d.Account }) < 0:
		err = refusal.New(rulesHint, "no rule admits %s from the account %s", role.WithArticle(), d.Account)
	case known.Ended:
		err = instances.ErrorEnded(d)
	case aws.Fed(d.Account) && known.Group == "":
		err = refusal.Postpone(
			"if this lasts, check that its group sends notices to the queue, and the CA's log",
			"no notice of the launch of %s has come yet",
			d.Instance,
		)
	case i < 0:
		err = refusal.New(rulesHint, "no rule admits %s from the group %.255q", role.WithArticle(), known.Group)
	case aws.Rules[i].Prefix != "" && len(known.Seats) == 0 && time.Since(d.Started) > aws.Rules[i].MaxAge.Duration:
		err = refusal.New(
			"raise the rule's `max-age`, or use a token",
			"%s started at %s, more than %s ago",
			d.Instance, fault.Time(d.Started), aws.Rules[i].MaxAge,
		)
	default:
		return aws.Rules[i], nil
	}
	return rules.AWSRule{}, err
}

func (j *Joiner) checkSTS(ctx context.Context, req caapi.JoinRequest, key seal.PublicKey, d awsid.Document, role string) error {
	binding, err := j.binding(req.Nonce, key)
	if err != nil {
		return err
	}
	err = awsid.STS{Endpoint: j.Policy.Current().AWS.STSEndpoint, Region: d.Region, Challenge: binding}.Verify(ctx, req.AWS.STS, d, role)
	if errors.Is(err, awsid.ErrUnproved) {
		return refusal.Of(fault.WithHint(err, "check the instance's profile against the rule's `iam-role`, and its clock"))
	}
	return err
}
