package instances

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/awsid"
	"github.com/saltgate/saltgate/ca/internal/asg"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// FreeIfRootReplaced frees the seat that want needs, if EC2 says that the instance has got a new root volume since that was
// taken. Such an instance keeps its id, and has lost its key.
func (t *Tracker) FreeIfRootReplaced(ctx context.Context, d awsid.Document, known Instance, want Seat) error {
	isInTheWay := func(s Seat) bool { return s.Name.Role == want.Name.Role && !s.Key.Equal(want.Key) }
	at := slices.IndexFunc(known.Seats, isInTheWay)
	if at < 0 {
		return nil
	}
	old := known.Seats[at]
	attached, err := t.rootAttached(ctx, d)
	if err != nil || !attached.After(old.Taken) {
		return err
	}
	err = t.members.Remove(ctx, old.Name, record.Removed, "its root volume was replaced", "EC2", func(m *record.Member) bool {
		isOfTheOldVolume := m.Enrolled.Before(attached) // another request may have enrolled the new one meanwhile
		return isOfTheOldVolume && m.State == record.Active && m.Origin.Account == d.Account && m.Origin.Instance == d.Instance
	})
	if err != nil {
		return err
	}
	_, err = store.Update(ctx, t.members.Store, Key(d.Account, d.Instance), func(i *Instance) error {
		i.Seats = slices.DeleteFunc(i.Seats, func(s Seat) bool { return s.Key.Equal(old.Key) })
		return nil
	})
	return err
}

// rootAttached returns the zero time if it cannot find out, and an error only if that is worth another try.
func (t *Tracker) rootAttached(ctx context.Context, d awsid.Document) (time.Time, error) {
	var busy error
	for _, q := range t.queues.All() {
		if !slices.Contains(q.Accounts, d.Account) {
			continue
		}
		attached, err := q.RootAttached(ctx, d)
		t.members.Tally.NoteError(ctx, "cannot ask EC2 about a root volume", err)
		if !attached.IsZero() {
			return attached, nil
		}
		if errors.Is(err, asg.ErrBusy) {
			busy = refusal.Postpone("if this lasts, see the CA's log", "EC2 is too busy to say whether %s has a new root volume", d.Instance)
		}
	}
	return time.Time{}, busy
}
