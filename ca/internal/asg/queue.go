package asg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
)

const (
	longPoll    = 20 // seconds, which is SQS's limit
	callTimeout = 30 * time.Second
	policyHint  = "check the queue's settings, and that the CA's credentials have the policy in deploy/aws"
)

// Queue is one SQS queue, and the Auto Scaling service of its region.
type Queue struct {
	rules.Queue
	sqs         *sqs.Client
	scaling     *autoscaling.Client
	sts         *sts.Client
	credentials aws.CredentialsProvider
	tally       *tally.Tally
}

func endpoint(url string) *string {
	if url == "" {
		return nil
	}
	return &url
}

// Open finds credentials in the SDK's usual places.
func Open(ctx context.Context, q rules.Queue, stsEndpoint string, t *tally.Tally) (*Queue, error) {
	conf, err := config.LoadDefaultConfig(ctx, config.WithRegion(q.Region), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fault.WithHint(err, "check the CA's AWS configuration")
	}
	atEndpoint := func(o *sts.Options) { o.BaseEndpoint = endpoint(stsEndpoint) }
	if q.AssumeRole != "" {
		client := sts.NewFromConfig(conf, atEndpoint)
		conf.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(client, q.AssumeRole))
	}
	return &Queue{
		Queue: q, tally: t, credentials: conf.Credentials, sts: sts.NewFromConfig(conf, atEndpoint),
		sqs:     sqs.NewFromConfig(conf, func(o *sqs.Options) { o.BaseEndpoint = endpoint(q.Endpoint) }),
		scaling: autoscaling.NewFromConfig(conf, func(o *autoscaling.Options) { o.BaseEndpoint = endpoint(q.ScalingEndpoint) }),
	}, nil
}

// Read gives each notice to store until ctx ends. A message is deleted only if
// that succeeds; otherwise SQS shows it again. Several may run at once.
func (q *Queue) Read(ctx context.Context, store func(context.Context, Notice) error) {
	backoff := retry.Backoff{Min: 250 * time.Millisecond, Max: 15 * time.Second}
	for ctx.Err() == nil {
		if err := q.readBatch(ctx, store); err == nil {
			backoff.Reset()
		} else if ctx.Err() == nil {
			q.tally.Note("cannot work off the queue", err, "queue", q.URL)
			backoff.Wait(ctx)
		}
	}
}

func (q *Queue) readBatch(ctx context.Context, store func(context.Context, Notice) error) error {
	ctx, cancel := context.WithTimeout(ctx, longPoll*time.Second+2*callTimeout)
	defer cancel()
	batch, err := q.sqs.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: &q.URL, MaxNumberOfMessages: 10, WaitTimeSeconds: longPoll})
	if err != nil {
		return fault.WithHint(err, policyHint)
	}
	failed := make([]error, len(batch.Messages))
	var work sync.WaitGroup
	for i, m := range batch.Messages {
		work.Go(func() { failed[i] = q.take(ctx, m, store) })
	}
	work.Wait()
	var done []types.DeleteMessageBatchRequestEntry
	for i, m := range batch.Messages {
		if failed[i] == nil {
			done = append(done, types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: m.ReceiptHandle})
		}
	}
	if len(done) > 0 {
		deleted, err := q.sqs.DeleteMessageBatch(ctx, &sqs.DeleteMessageBatchInput{QueueUrl: &q.URL, Entries: done})
		if err != nil {
			return fault.WithHint(err, policyHint)
		}
		for _, f := range deleted.Failed {
			q.tally.Note("queue message not deleted", fault.New("it comes again, which is harmless", "SQS answered %.60q", aws.ToString(f.Code)))
		}
	}
	if i := slices.IndexFunc(failed, func(err error) bool { return err != nil }); i >= 0 {
		return failed[i]
	}
	return nil
}

func (q *Queue) take(ctx context.Context, m types.Message, store func(context.Context, Notice) error) error {
	if s, isOne := parseSubscription(aws.ToString(m.Body)); isOne {
		return q.confirm(ctx, s)
	}
	n, err := Parse(aws.ToString(m.Body))
	if err == nil && n.Change != Nothing && !slices.Contains(q.Accounts, n.Account) {
		err = fault.New("add it to the queue's `accounts`, if it is yours", "it is about the account %s", n.Account)
	}
	if err != nil {
		q.tally.Note("queue message dropped", fault.WithHint(err, "send only Auto Scaling's launches and terminations to the queue"),
			"queue", q.URL, "message", fmt.Sprintf("%.100s", aws.ToString(m.MessageId)))
		return nil
	}
	if n.Change == Nothing {
		return nil
	}
	if !slices.Contains(q.Hooks, n.Hook) {
		n.Hook, n.Token = "", ""
	}
	return store(ctx, n)
}

// Complete lets a lifecycle action go on. One that is over already is no error.
func (q *Queue) Complete(ctx context.Context, n Notice) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	in := &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName:  &n.Group,
		LifecycleHookName:     &n.Hook,
		InstanceId:            &n.Instance,
		LifecycleActionResult: new("CONTINUE"),
	}
	if n.Token != "" {
		in.LifecycleActionToken = &n.Token
	}
	_, err := q.scaling.CompleteLifecycleAction(ctx, in)
	// No second try mends a request that AWS finds invalid.
	if said, ok := errors.AsType[smithy.APIError](err); ok && said.ErrorCode() == "ValidationError" {
		if !strings.Contains(said.ErrorMessage(), "No active Lifecycle Action") {
			q.tally.Note(
				"lifecycle hook given up",
				fault.WithHint(err, "the queue's credentials must be of the group's account and region"), "instance", n.Instance,
			)
		}
		return nil
	}
	return fault.WithHint(err, policyHint)
}
