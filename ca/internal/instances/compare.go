package instances

import (
	"context"
	"errors"
	"slices"

	"github.com/saltgate/saltgate/ca/internal/asg"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/retry"
)

// compareWithGroups makes up for the notices that AWS has lost, until ctx ends.
func (t *Tracker) compareWithGroups(ctx context.Context, q *asg.Queue) {
	var missing map[string]bool
	for retry.Sleep(ctx, q.CompareEvery.Duration) {
		census, err := q.TakeCensus(ctx)
		if err == nil && slices.Contains(q.Accounts, census.Account) {
			err = t.learnLaunches(ctx, q, census)
			var unended error
			missing, unended = t.endMissing(ctx, q, census, missing)
			err = errors.Join(err, unended)
		}
		t.members.Tally.NoteError(ctx, "cannot compare with the Auto Scaling groups", err)
	}
}

func (t *Tracker) learnLaunches(ctx context.Context, q *asg.Queue, census asg.Census) error {
	for id, n := range census.Instances {
		known := store.Cached[Instance](t.members.Store, Key(census.Account, id))
		isAdmitted := slices.ContainsFunc(t.members.Policy.Current().AWS.Rules, func(r rules.AWSRule) bool { return r.Fits(n.Account, n.Group) })
		if n.Change != asg.Launched || known.Group != "" && known.Region != "" || known.Group == "" && !isAdmitted {
			continue
		}
		_, err := store.Update(ctx, t.members.Store, Key(census.Account, id), func(i *Instance) error {
			i.Region = q.Region
			_ = i.hear(q.URL, n) // which says only whether the notice was news
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// endMissing returns the instances that census lacks. An end cannot be undone, so it ends only one that is known to be of
// the census's account and region, and that the last census lacked too: AWS lists a new instance a little late.
func (t *Tracker) endMissing(ctx context.Context, q *asg.Queue, census asg.Census, before map[string]bool) (map[string]bool, error) {
	missing := map[string]bool{}
	var err error
	for _, key := range t.members.Store.Keys(Key(census.Account, "")) {
		i := store.Cached[Instance](t.members.Store, key)
		if _, isListed := census.Instances[i.ID]; isListed || i.Ended || i.Group == "" || i.Region != q.Region {
			continue
		}
		missing[i.ID] = true
		if before[i.ID] {
			err = errors.Join(err, t.take(ctx, q, asg.Notice{Change: asg.Ended, Account: i.Account, Group: i.Group, Instance: i.ID}))
		}
	}
	return missing, err
}
