package asg

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Census is every instance that the groups of one account have in the queue's region.
type Census struct {
	Account   string
	Instances map[string]Notice // by id. One that is on its way out has the change Nothing
}

func (c Census) add(group, id, state string) {
	n := Notice{Change: Launched, Account: c.Account, Group: group, Instance: id, Warm: strings.HasPrefix(state, "Warmed")}
	if strings.Contains(state, "Terminat") || strings.HasPrefix(state, "Detach") {
		n.Change = Nothing
	}
	c.Instances[id] = n
}

// TakeCensus lists the groups of the account that the queue's credentials are of. It fails unless it has all of them.
func (q *Queue) TakeCensus(ctx context.Context) (Census, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*callTimeout)
	defer cancel()
	self, err := q.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return Census{}, fault.WithHint(err, policyHint)
	}
	census := Census{Account: aws.ToString(self.Account), Instances: map[string]Notice{}}
	pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(q.scaling, &autoscaling.DescribeAutoScalingGroupsInput{})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return Census{}, fault.WithHint(err, policyHint)
		}
		for _, group := range page.AutoScalingGroups {
			name := aws.ToString(group.AutoScalingGroupName)
			for _, i := range group.Instances {
				census.add(name, aws.ToString(i.InstanceId), string(i.LifecycleState))
			}
			if group.WarmPoolConfiguration == nil {
				continue
			}
			if err := q.addWarmPool(ctx, census, name); err != nil {
				return Census{}, fault.WithHint(err, policyHint)
			}
		}
	}
	return census, nil
}

func (q *Queue) addWarmPool(ctx context.Context, census Census, group string) error {
	pages := autoscaling.NewDescribeWarmPoolPaginator(q.scaling, &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: &group})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, i := range page.Instances {
			census.add(group, aws.ToString(i.InstanceId), string(i.LifecycleState))
		}
	}
	return nil
}
