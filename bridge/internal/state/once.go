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

// Once grants a scheduled run to a master, unless another has had one since this one last asked. That needs no leader and
// no common clock, and it holds whether or not the masters' timers are in step.
type Once struct {
	Store         sealed.Store
	MasterStarted func() time.Time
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
		if !o.isDue(r.Seen, last) {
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

func (o Once) isDue(seen *uint64, last sealed.Value) bool {
	if seen == nil {
		return !last.Stored.After(o.MasterStarted())
	}
	return last.Version == *seen || last.Version == 0
}
