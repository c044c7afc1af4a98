package admission

import (
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/ca/awsid"
	"github.com/saltgate/saltgate/ca/internal/instances"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

func TestWhichInstancesARuleAdmits(t *testing.T) {
	const ours, customer, stranger = "111122223333", "444455556666", "777788889999"
	minions := rules.Grant{Role: identity.Minion}
	aws := &rules.AWS{
		Queues: []rules.Queue{{Accounts: []string{ours}}},
		Rules: []rules.AWSRule{
			{Grant: minions, Account: ours, Group: "web-*"},
			{Grant: minions, Account: customer, Prefix: "acme-", MaxAge: rules.Duration{Duration: time.Hour}},
		},
	}
	web, seated := instances.Instance{Group: "web-a"}, instances.Instance{Seats: []instances.Seat{{}}}
	for _, c := range []struct {
		role    identity.Role
		account string
		age     time.Duration
		known   instances.Instance
		refusal string
	}{
		{identity.Minion, ours, 0, web, ""},
		{identity.Minion, stranger, 0, web, "from the account " + stranger},
		{identity.Gateway, ours, 0, web, "no rule admits a gateway"},
		{identity.Minion, ours, 0, instances.Instance{Group: "db"}, `from the group "db"`},
		{identity.Minion, ours, 0, instances.Instance{Group: "web-a", Ended: true}, "was terminated"},
		{identity.Minion, customer, time.Minute, instances.Instance{}, ""},
		{identity.Minion, customer, 2 * time.Hour, instances.Instance{}, "more than 1h"},
		{identity.Minion, customer, 2 * time.Hour, seated, ""},
	} {
		rule, err := ruleFor(aws, c.role, awsid.Document{Account: c.account, Started: time.Now().Add(-c.age)}, c.known)
		isAdmitted := err == nil && rule.Account == c.account
		isRefused := refusal.Is(err) && strings.Contains(err.Error(), c.refusal)
		if c.refusal == "" && !isAdmitted || c.refusal != "" && !isRefused {
			t.Errorf("%+v: %v", c, err)
		}
	}
	if _, err := ruleFor(aws, identity.Minion, awsid.Document{Account: ours}, instances.Instance{}); !refusal.IsPostponed(err) {
		t.Errorf("before the notice of its launch: %v", err)
	}
}
