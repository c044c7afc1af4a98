// Package jobs takes a master's jobs to the fleet's queue in NATS.
//
// A Subscriber reads each job from the master into a Backlog. A Publisher seals it and stores it. Targets records
// whom the master expects to answer. Notes brings back the jobs that were missed. Each of the four has a Run,
// which the bridge gives a goroutine.
package jobs

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

// Subscriber takes the master's jobs as they come. So each is dated, and read while its key is still the master's,
// however slow NATS is. Its exported fields are set before Run.
type Subscriber struct {
	Master  *master.Client
	KeyDir  *keydir.Dir
	Roster  *fleet.Roster
	Backlog *Backlog
	Notes   *Notes
	// LeavesNotes reports whether the master notes each job, so that none is lost for being missed.
	LeavesNotes func() bool
	// Subscribed is called at each new connection, and Seen with each job's jid.
	Subscribed func()
	Seen       func(jid string)
	// Lost is called with the reason whenever there is no connection.
	Lost  func(error)
	Tally *tally.Tally

	key    *salt.Key      // the master's AES key, which is not the fleet's job key
	signer *rsa.PublicKey // the master's own key
	serial int64          // of the last job under key; -1 if unknown
	clock  stallClock
}

// Run reads jobs until ctx ends.
func (s *Subscriber) Run(ctx context.Context) {
	s.serial = -1
	var ticking sync.WaitGroup
	ticking.Go(func() { retry.Every(ctx, stallTick, func() { s.clock.date(time.Now()) }) })
	retry.Every(ctx, 100*time.Millisecond, func() {
		err := s.subscribe(ctx)
		s.Lost(fault.New(master.DownHint, "subscribe to the master's jobs: %w", err))
	})
	ticking.Wait()
}

func (s *Subscriber) subscribe(ctx context.Context) error {
	// A bridge that stands by must not read jobs, or it would queue them again when it takes over.
	if err := s.KeyDir.AwaitMaster(ctx); err != nil {
		return err
	}
	conn, err := zmtp.Dial(ctx, s.Master.Config().PublishAddr, zmtp.Sub, master.MaxMessage)
	if err != nil {
		return err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	s.Notes.recover(ctx, time.Now()) // first, so that they keep their order
	s.Subscribed()
	for {
		frames, err := conn.Recv()
		if err != nil {
			return err
		}
		if !s.KeyDir.HasMaster() {
			return errors.New("the master's key directory is gone")
		}
		err = s.take(ctx, frames[len(frames)-1])
		switch {
		case err == nil, errors.Is(err, keydir.ErrNoMinion):
		case s.LeavesNotes():
			s.Tally.NoteError(ctx, "job not heard", fault.WithHint(err, "it is queued from the master's note, if there is one"))
		default:
			s.Backlog.noteLost(ctx, err)
		}
	}
}

func (s *Subscriber) take(ctx context.Context, frame []byte) error {
	began := time.Now()
	read := s.clock.date(began)
	load, err := s.open(ctx, frame)
	s.clock.held(read, began, time.Now())
	if err != nil {
		return err
	}
	isNew, err := s.count(ctx, load)
	if !isNew {
		return err
	}
	job := job{load: load.Without("serial"), read: read}
	s.Seen(job.jid())
	job.note, isNew = s.Notes.claim(ctx, load)
	if !isNew {
		return nil
	}
	err = s.Backlog.push(job)
	if err != nil {
		s.Notes.giveBack(job.note, false)
	}
	return err
}

func (s *Subscriber) open(ctx context.Context, frame []byte) (salt.Map, error) {
	load, err := s.decrypt(frame)
	if errors.Is(err, salt.ErrWrongKey) {
		if err := s.renewKey(ctx); err != nil {
			return nil, err
		}
		load, err = s.decrypt(frame)
	}
	if err != nil || !s.Master.Config().Options.Bool("sign_pub_messages", true) {
		return load, err
	}
	// Every minion that connects directly knows the job key, so only the signature shows who made the job.
	if err := salt.VerifyJob(s.signer, frame); err != nil {
		return nil, fault.New("if sign_pub_messages has just changed, restart salt-master", "job %.64q: %w", load.Get("jid").Text(), err)
	}
	return load, nil
}

func (s *Subscriber) decrypt(frame []byte) (salt.Map, error) {
	if s.key == nil {
		return nil, salt.ErrWrongKey
	}
	return salt.OpenJob(*s.key, frame)
}

// count follows the master's numbering. A job is not new if it is a repeat, which zmq_filtering sends for each minion
// on a list.
func (s *Subscriber) count(ctx context.Context, load salt.Map) (isNew bool, err error) {
	serial, numbered := load.Get("serial").Int()
	switch {
	case !numbered:
		return true, nil
	case serial == s.serial:
		return false, nil
	case serial < s.serial:
		return false, fmt.Errorf("job number %d came after %d, so it is a replay", serial, s.serial)
	}
	missed := serial - s.serial - 1
	if missed > 0 && s.serial >= 0 && !s.Master.Config().SharesSerials && !s.LeavesNotes() {
		s.Backlog.lost.Add(uint64(missed))
		jid := load.Get("jid").Text()
		gap := fault.New("run them again", "the master published %d job(s) before %.64q that the bridge did not get", missed, jid)
		s.Tally.NoteError(ctx, "jobs were missed", gap)
	}
	s.serial = serial
	return true, nil
}

// renewKey keeps trying through the moments in which salt-key has just removed the id that it would use.
func (s *Subscriber) renewKey(ctx context.Context) error {
	backoff := retry.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	deadline := time.Now().Add(master.SignInTimeout)
	for {
		err := s.signIn(ctx)
		if err == nil {
			return nil
		}
		fleetIsEmpty := errors.Is(err, keydir.ErrNoMinion) && s.Roster.WasRead() && len(s.Roster.ActiveMinions()) == 0
		if fleetIsEmpty || time.Now().After(deadline) || ctx.Err() != nil {
			return err
		}
		backoff.Wait(ctx)
	}
}

func (s *Subscriber) signIn(ctx context.Context) error {
	id, err := s.KeyDir.AnyID(s.Master.Config())
	if err != nil {
		return err
	}
	session, err := s.Master.SignIn(ctx, id)
	if err != nil {
		return err
	}
	if s.key != nil && *s.key != session.JobKey { // the master numbers its jobs anew under each key
		s.serial = 0
	}
	s.key = &session.JobKey
	s.signer = session.Master
	return nil
}
