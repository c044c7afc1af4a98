package state

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/link"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/sealed"
)

// Once grants a scheduled run to a master, unless another has had one since this one last asked. That needs no leader,
// and it holds whether or not the masters' timers are in step.
type Once struct {
	Store         sealed.Store
	MasterStarted func() time.Time
	IsReplaced    func() bool // the master is about to go, and another stays
}

// Serve answers the version that the master must name the next time.
func (o Once) Serve(ctx context.Context, r link.Request, reply link.Reply) error {
	if r.Name == "" || len(r.Name) > 64 {
		return errors.New("a run needs a name of up to 64 bytes")
	}
	name := "once." + record.Token(r.Name)
	return reach(ctx, o.Store, func(ctx context.Context) error {
		last, err := o.Store.Get(ctx, name)
		if err != nil {
			return err
		}
		if !o.isDue(r, last) || o.IsReplaced() {
			return reply(link.Answer{Seen: last.Version})
		}
		// Whose claim has won is read back, as a write that was sent twice does not know.
		claim := rand.Text()
		err = o.Store.Swap(ctx, name, last.Version, []byte(claim))
		if err != nil && !errors.Is(err, bus.ErrConflict) && !errors.Is(err, bus.ErrUnsure) {
			return err
		}
		now, err := o.Store.Get(ctx, name)
		if err != nil {
			return err
		}
		return reply(link.Answer{Granted: string(now.Data) == claim, Seen: now.Version})
	})
}

func (o Once) isDue(r link.Request, last sealed.Value) bool {
	const early = 0.9 // of a period, as no timer is exact
	switch {
	case last.Version == 0, r.Seen != nil && *r.Seen == last.Version:
		return true
	case r.Period > 0: // the master is new, or has missed its last turn
		return time.Since(last.Stored).Seconds() > early*r.Period
	}
	return last.Stored.Before(o.MasterStarted())
}
