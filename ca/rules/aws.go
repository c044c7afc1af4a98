package rules

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/ca/awsid"
	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt/target"
)

// AWS is the rules for EC2 instances.
type AWS struct {
	Queues       []Queue   `yaml:"queues"`
	Rules        []AWSRule `yaml:"rules"`
	STSEndpoint  string    `yaml:"sts-endpoint"`
	Certificates string    `yaml:"certificates"`

	Signers []*x509.Certificate `yaml:"-"` // from Certificates
}

// Queue is an SQS queue of Auto Scaling's notices.
type Queue struct {
	URL             string   `yaml:"url"`
	Accounts        []string `yaml:"accounts"`
	Hooks           []string `yaml:"hooks"`
	Region          string   `yaml:"region"`
	AssumeRole      string   `yaml:"assume-role"`
	Endpoint        string   `yaml:"endpoint"`
	ScalingEndpoint string   `yaml:"autoscaling-endpoint"`
	EC2Endpoint     string   `yaml:"ec2-endpoint"`
	SNSEndpoint     string   `yaml:"sns-endpoint"`
	CompareEvery    Duration `yaml:"compare-every"`
}

// AWSRule admits the instances of some groups, or of an account under a prefix.
type AWSRule struct {
	Grant   `yaml:",inline"`
	Account string   `yaml:"account"`
	Group   string   `yaml:"group"`
	Prefix  string   `yaml:"prefix"`
	MaxAge  Duration `yaml:"max-age"`
	IAMRole string   `yaml:"iam-role"`
}

func (a *AWS) settle(dir string) (err error) {
	a.Signers, err = readCertificates(dir, a.Certificates)
	if err != nil {
		return err
	}
	if err := checkEndpoints(a.STSEndpoint); err != nil {
		return err
	}
	for i := range a.Queues {
		if err := a.Queues[i].settle(); err != nil {
			return fmt.Errorf("queue %d: %w", i+1, err)
		}
	}
	for i := range a.Rules {
		r := &a.Rules[i]
		if err := r.settle(a.Fed(r.Account)); err != nil {
			return fmt.Errorf("rule %d: %w", i+1, err)
		}
		if j := slices.IndexFunc(a.Rules[:i], r.overlaps); j >= 0 {
			return fault.New("end each with a hyphen", "rules %d and %d give two accounts prefixes of which one starts the other", j+1, i+1)
		}
	}
	return nil
}

func checkEndpoints(urls ...string) error {
	for _, u := range urls {
		if err := CheckURL(u); u != "" && err != nil {
			return err
		}
	}
	return nil
}

func checkAccount(account string) error {
	if !awsid.AccountForm.MatchString(account) {
		return fault.New("write its twelve digits", "%.40q is not an account", account)
	}
	return nil
}

func (q *Queue) settle() (err error) {
	const example = "write it like https://sqs.eu-west-1.amazonaws.com/111122223333/saltgate"
	u, ok := address.ParseURL(q.URL, "https", "http")
	if !ok {
		return fault.New(example, "%.100q is not a queue's URL", q.URL)
	}
	if len(q.Accounts) == 0 {
		owner, _, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
		q.Accounts = []string{owner}
	}
	labels := strings.Split(u.Hostname(), ".")
	if i := slices.IndexFunc(labels, awsid.RegionForm.MatchString); i >= 0 {
		q.Region = cmp.Or(q.Region, labels[i])
	}
	if !awsid.RegionForm.MatchString(q.Region) {
		return fault.New("set `region`, like eu-west-1", "its region is %.40q", q.Region)
	}
	for _, account := range q.Accounts {
		err = cmp.Or(err, checkAccount(account))
	}
	q.CompareEvery.Duration = cmp.Or(q.CompareEvery.Duration, 5*time.Minute)
	if q.CompareEvery.Duration < time.Second {
		return fault.New("write it like 5m", "`compare-every` is below a second")
	}
	return cmp.Or(err, checkEndpoints(q.Endpoint, q.ScalingEndpoint, q.EC2Endpoint, q.SNSEndpoint))
}

func (r *AWSRule) settle(fed bool) error {
	if r.Group != "" {
		r.ID = cmp.Or(r.ID, "{group}-{instance}")
	}
	r.ID = cmp.Or(r.ID, "{instance}")
	if err := cmp.Or(checkAccount(r.Account), r.Grant.settle()); err != nil {
		return err
	}
	switch service := r.Role != identity.Minion; {
	case r.Role == identity.Admin:
		return errors.New("an admin does not join by an instance's identity")
	case (r.Group == "") == (r.Prefix == ""):
		return errors.New("it needs either `group` or `prefix`")
	case r.Group != "" && !fed:
		return fault.New("add a queue for it, or use `prefix` in place of `group`", "no queue has notices about the account %s", r.Account)
	case r.Prefix != "" && fed:
		return fault.New("use `group`", "`prefix` is for an account with no queue, and %s has one", r.Account)
	case r.Prefix != "" && service:
		return fmt.Errorf("%s needs `group`", r.Role.WithArticle())
	case service != (r.IAMRole != ""), strings.ContainsAny(r.IAMRole, ":/"):
		return errors.New("gateways and bridges, and only they, need `iam-role`: its bare name, with no ARN or path")
	case r.Group != "" && r.MaxAge.Duration != 0:
		return errors.New("`max-age` goes with `prefix`")
	}
	r.MaxAge.Duration = cmp.Or(r.MaxAge.Duration, time.Hour)
	_, err := r.Name(awsid.Document{Account: "a", Instance: "i", Region: "r", Zone: "z", IP: "p"}, strings.Repeat("g", min(len(r.Group), 1)))
	return err
}

func (r *AWSRule) overlaps(o AWSRule) bool {
	return r.Prefix != "" && o.Prefix != "" && r.Fleet == o.Fleet && r.Account != o.Account &&
		(strings.HasPrefix(r.Prefix, o.Prefix) || strings.HasPrefix(o.Prefix, r.Prefix))
}

// Fits reports whether the rule is about the account's group.
func (r *AWSRule) Fits(account, group string) bool {
	return r.Account == account && (r.Group == "" || target.Glob(r.Group, group))
}

// Name is what the rule calls an instance.
func (r *AWSRule) Name(d awsid.Document, group string) (identity.Name, error) {
	values := map[string]string{"account": d.Account, "group": group, "instance": d.Instance, "region": d.Region, "zone": d.Zone, "ip": d.IP}
	id, err := r.ID.Expand(func(name string) string { return values[name] })
	name := identity.NewName(r.Role, r.Fleet, r.Prefix+id)
	return name, cmp.Or(err, name.Check())
}

// Fed reports whether a queue has notices about the account.
func (a *AWS) Fed(account string) bool {
	return slices.ContainsFunc(a.Queues, func(q Queue) bool { return slices.Contains(q.Accounts, account) })
}

// Owner returns the account to whose prefix name is bound, or "".
func (a *AWS) Owner(name identity.Name) string {
	for _, r := range a.Rules {
		if r.Prefix != "" && r.Role == name.Role && r.Fleet == name.Fleet && strings.HasPrefix(name.ID, r.Prefix) {
			return r.Account
		}
	}
	return ""
}
