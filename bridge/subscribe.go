package bridge

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/keydir"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

// subscription is the master's job key, and how far its jobs have been read.
type subscription struct {
	key    *salt.Key
	signer *rsa.PublicKey // the master's own key
	serial int64          // of the last job under key; -1 if unknown
	clock  stallClock
}

// readJobs takes the master's jobs as they come, so that each is dated, and
// read while its key is still the master's, however slow NATS is.
func (b *bridge) readJobs(ctx context.Context) {
	sub := subscription{serial: -1}
	b.workers.Go(func() { retry.Every(ctx, stallTick, func() { sub.clock.date(time.Now()) }) })
	retry.Every(ctx, 100*time.Millisecond, func() {
		err := b.readJobsOnce(ctx, &sub)
		b.health.set(checkJobs, fault.New(master.DownHint, "subscribe to the master's jobs: %w", err))
	})
}

func (b *bridge) readJobsOnce(ctx context.Context, sub *subscription) error {
	// A bridge that stands by must not read jobs, or it would queue them again when it takes over.
	if err := b.keys.AwaitMaster(ctx); err != nil {
		return err
	}
	conn, err := zmtp.Dial(ctx, b.master.Config().PublishAddr, zmtp.Sub, master.MaxMessage)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	b.cached.reset()
	b.health.set(checkJobs, nil)
	for {
		frames, err := conn.Recv()
		if err != nil {
			return err
		}
		if !b.keys.HasMaster() {
			return errors.New("the master's key directory is gone")
		}
		began := time.Now()
		read := sub.clock.date(began)
		load, err := b.openJob(ctx, sub, frames[len(frames)-1])
		sub.clock.held(read, began, time.Now())
		if load != nil {
			b.cached.add(load.Get("jid").Text())
			err = b.jobs.push(published{load.Without("serial"), read})
		}
		if !errors.Is(err, keydir.ErrNoMinion) {
			b.lose(err)
		}
	}
}

// openJob returns nil for a repeat, which zmq_filtering sends for each minion
// on a list.
func (b *bridge) openJob(ctx context.Context, sub *subscription, frame []byte) (load salt.Map, err error) {
	if err = salt.ErrWrongKey; sub.key != nil {
		load, err = salt.OpenJob(*sub.key, frame)
	}
	if errors.Is(err, salt.ErrWrongKey) {
		if err = b.renewJobKey(ctx, sub); err == nil {
			load, err = salt.OpenJob(*sub.key, frame)
		}
	}
	if err != nil {
		return nil, err
	}
	// Every minion that connects directly knows the job key, so only the signature shows who made the job.
	if b.master.Config().Options.Bool("sign_pub_messages", true) {
		if err := salt.VerifyJob(sub.signer, frame); err != nil {
			return nil, fault.New("if sign_pub_messages has just changed, restart salt-master", "job %.64q: %w", load.Get("jid").Text(), err)
		}
	}
	serial, numbered := load.Get("serial").Int()
	switch {
	case !numbered:
		return load, nil
	case serial == sub.serial:
		return nil, nil
	case serial < sub.serial:
		return nil, fmt.Errorf("job number %d came after %d, so it is a replay", serial, sub.serial)
	case sub.serial >= 0 && serial > sub.serial+1 && !b.master.Config().SharesSerials:
		b.meters.lost.Add(uint64(serial - sub.serial - 1))
		b.note("jobs were missed", fault.New("run them again", "the master published %d job(s) before %.64q that the bridge did not get",
			serial-sub.serial-1, load.Get("jid").Text()))
	}
	sub.serial = serial
	return load, nil
}

// renewJobKey keeps trying through the moments in which salt-key has just
// removed the id that it would use.
func (b *bridge) renewJobKey(ctx context.Context, sub *subscription) error {
	backoff := retry.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for deadline := time.Now().Add(master.SignInTimeout); ; {
		id, err := b.keys.AnyID(b.master.Config())
		var s master.Session
		if err == nil {
			s, err = b.master.SignIn(ctx, id)
		}
		if err == nil {
			if sub.key != nil && *sub.key != s.JobKey {
				sub.serial = 0
			}
			sub.key, sub.signer = &s.JobKey, s.Master
			return nil
		}
		if errors.Is(err, keydir.ErrNoMinion) && b.health.rosterRead() && len(b.activeMinions()) == 0 || time.Now().After(deadline) || !backoff.Wait(ctx) {
			return err
		}
	}
}
