package asg

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/saltgate/saltgate/ca/awsid"
	"github.com/saltgate/saltgate/internal/base/fault"
)

// subscription is what SNS puts in a queue that another account has subscribed. It sends nothing more until that is confirmed.
type subscription struct{ Type, TopicArn, Token string }

func parseSubscription(text string) (s subscription, isOne bool) {
	err := json.Unmarshal([]byte(text), &s)
	return s, err == nil && s.Type == "SubscriptionConfirmation"
}

// confirm takes a topic of the queue's own accounts, and names any other to the operator. It does not follow the message's
// own link, which could lead anywhere.
func (q *Queue) confirm(ctx context.Context, s subscription) error {
	topic, err := arn.Parse(s.TopicArn)
	if err != nil || !slices.Contains(q.Accounts, topic.AccountID) || !awsid.RegionForm.MatchString(topic.Region) {
		q.tally.Note("SNS subscription not confirmed", fault.New("if it is yours, add its account to the queue's `accounts`, and subscribe again",
			"the topic %.300q is of none of the queue's accounts", s.TopicArn), "queue", q.URL)
		return nil
	}
	form := url.Values{"Action": {"ConfirmSubscription"}, "Version": {"2010-03-31"}, "TopicArn": {s.TopicArn}, "Token": {s.Token}}
	status, answer, err := q.post(ctx, "sns", topic.Region, cmp.Or(q.SNSEndpoint, awsid.Endpoint("sns", topic.Region)), form)
	if err == nil && status != http.StatusOK {
		q.tally.Note("SNS subscription not confirmed", fault.New("check that the CA may sns:ConfirmSubscription, and subscribe the queue again",
			"SNS answered %d for the topic %.300q: %.300q", status, s.TopicArn, answer), "queue", q.URL)
	}
	return err
}
