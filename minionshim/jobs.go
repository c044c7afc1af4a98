package minionshim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/journal"
)

// manifestLag is how far a job may be ahead of the manifest that it names.
const manifestLag = 10 * time.Second

var errExpired = errors.New("it has expired")

// deliverJobs hands jobs to the minion in order, each at most once.
func (s *shim) deliverJobs(ctx context.Context) {
	for {
		w, err := s.queue.first(ctx)
		if err != nil {
			return
		}
		unlink := context.AfterFunc(ctx, func() { w.stop(errOffline) })
		head, err := s.verify(w)
		if err == nil {
			err = s.deliver(w, head)
		}
		unlink()
		if ctx.Err() != nil {
			return
		}
		if err != nil && !errors.Is(err, errOffline) {
			s.tally.Note("job not run", err, "jid", fmt.Sprintf("%.64s", head.JID))
		}
		s.queue.finish(w)
	}
}

func (s *shim) verify(w *waiting) (head message.JobHead, err error) {
	ctx, cancel := context.WithDeadline(w.ctx, w.arrived.Add(manifestLag))
	defer cancel()
	_ = s.view.changed.Until(ctx, func() bool { // the last err stands
		manifest := s.view.current()
		head, err = message.VerifyJob(w.Job, manifest.Value)
		w.manifest = manifest.Version
		return err == nil || head.Manifest <= manifest.Version
	})
	switch {
	case err != nil && errors.Is(context.Cause(w.ctx), errOffline):
		return head, errOffline
	case err != nil:
		return head, fault.WithHint(err, "unless that bridge was just revoked, a gateway or NATS is being tampered with")
	case head.Issued.Before(s.identity.Current().Enrolled):
		return head, errors.New("it is older than this host's enrolment")
	case head.Issued.Before(s.since):
		return head, errors.New("it was published as the minion was adopted, and may have reached it directly")
	case time.Until(head.Issued) > identity.Backdate:
		return head, fault.New(clockHint, "it was issued at %s, and this host's clock says %s", fault.Time(head.Issued), fault.Time(time.Now()))
	}
	return head, nil
}

func (s *shim) deliver(w *waiting, head message.JobHead) error {
	if fresh, err := s.journal.Fresh(head); !fresh {
		return err
	}
	ctx, cancel := context.WithDeadlineCause(w.ctx, head.Expires, errExpired)
	defer cancel()
	entry := journal.Entry{ID: head.ID, JID: head.JID, Bridge: head.Bridge, Issued: head.Issued, Expires: head.Expires, Verdict: message.Unknown}
	load, err := s.prepare(ctx, w, head)
	if err == nil {
		err = s.reserve(ctx, entry)
	}
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, cause) {
		err = fmt.Errorf("%w (%w)", cause, err)
	}
	// The wall clock decides: a deadline stands still while a laptop sleeps.
	if err == nil && time.Now().After(head.Expires) {
		err = errExpired
	}
	switch {
	case errors.Is(err, errExpired):
		entry.Verdict = message.Expired
		err = fault.New("if it was not that late, set the clock; for hosts that are often away, raise `saltgate ca fleet --job-expiry`",
			"%w: it was good until %s, and this host's clock says %s", err, fault.Time(head.Expires), fault.Time(time.Now()))
	case errors.Is(err, errCancelled):
		entry.Verdict = message.Cancelled
	case err != nil:
		return err
	default:
		s.router.Delivering(head.JID, head.Bridge, load)
		if err := s.local.Deliver(load); err != nil {
			return errors.Join(err, s.journal.Decide(entry))
		}
		s.Log.Info("job delivered", "jid", head.JID, "bridge", head.Bridge)
		entry.Verdict = message.Delivered
	}
	s.verdicts(entry.Verdict)
	return errors.Join(err, s.journal.Decide(entry))
}

// prepare returns the job, once the minion is listening.
func (s *shim) prepare(ctx context.Context, w *waiting, head message.JobHead) (salt.Map, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if s.local.AwaitMinion(ctx) != nil {
		return nil, errors.New("the minion is not running, or not ready")
	}
	var unfit error
	if s.view.changed.Until(ctx, func() bool { unfit = s.view.current().Value.Fresh(time.Now()); return unfit == nil }) != nil {
		return nil, unfit
	}
	load, err := s.unseal(ctx, w, head)
	if err == nil {
		err = s.local.AwaitMinion(ctx)
	}
	// Its bridge may have been revoked while it waited.
	if now := s.view.current(); err == nil && now.Version != w.manifest {
		_, err = message.VerifyJob(w.Job, now.Value)
	}
	return load, err
}

func (s *shim) unseal(ctx context.Context, w *waiting, head message.JobHead) (salt.Map, error) {
	key, err := s.jobKey(ctx, head.Epoch)
	if err != nil {
		return nil, fmt.Errorf("get its key: %w", err)
	}
	body := w.Body
	if len(body) == 0 {
		if body, err = s.fetch(ctx, head); err != nil {
			return nil, fmt.Errorf("fetch it: %w", err)
		}
	}
	plain, err := head.Open(body, key)
	if err != nil {
		return nil, err
	}
	return salt.ParseMap(plain)
}

func (s *shim) fetch(ctx context.Context, head message.JobHead) ([]byte, error) {
	body := make([]byte, head.Body.Size)
	return body, eachPiece(ctx, 0, message.Pieces(len(body)), func(ctx context.Context, i int) error {
		for backoff := (retry.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}); ; {
			piece, err := s.call(ctx, true, func(id uint64) wire.Frame {
				return wire.Frame{Fetch: &wire.Fetch{ID: id, Job: head.ID[:], Index: i}}
			})
			if copy(message.Piece(body, i), piece); err == nil || !backoff.Wait(ctx) {
				return err
			}
		}
	})
}

// reserve puts the job on disk as "unknown", which is the verdict if the shim
// dies before the next. Without that record it may not be handed over.
func (s *shim) reserve(ctx context.Context, entry journal.Entry) error {
	for {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		err := s.journal.Reserve(entry)
		if err == nil {
			return nil
		}
		s.tally.Note("job waits for the disk", fault.WithHint(err, "make room in "+s.Dir))
		retry.Sleep(ctx, time.Second)
	}
}
