package jobs

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

const maxJobKeys = 16

// Opener checks who made a job, and opens it. The exported fields are set before its first use.
type Opener struct {
	View      *uplink.View
	Client    *uplink.Client
	Self      identity.Source
	NotBefore time.Time // an earlier job may have reached the minion directly

	mu   sync.Mutex
	keys map[record.Epoch]seal.Secret // never on disk; a bridge hands them to a minion on the roster
}

// manifestLag is how far a job may be ahead of the manifest that it names.
const manifestLag = 10 * time.Second

// Verify returns the head of a job that a bridge of the fleet has signed for this host.
func (o *Opener) Verify(job *Job) (head message.JobHead, err error) {
	ctx, cancel := context.WithDeadline(job.ctx, job.arrived.Add(manifestLag))
	defer cancel()
	_ = o.View.Await(ctx, func() bool { // the last err stands
		manifest := o.View.Manifest()
		head, err = message.VerifyJob(job.Job, manifest.Value)
		job.manifest = manifest.Version
		return err == nil || head.Manifest <= manifest.Version
	})
	switch {
	case err != nil && errors.Is(context.Cause(job.ctx), errOffline):
		return head, errOffline
	case err != nil:
		return head, fault.WithHint(err, "unless that bridge was just revoked, a gateway or NATS is being tampered with")
	case head.Issued.Before(o.Self().Enrolled):
		return head, errors.New("it is older than this host's enrolment")
	case head.Issued.Before(o.NotBefore):
		return head, errors.New("it was published as the minion was adopted, and may have reached it directly")
	}
	return head, nil
}

// Unseal returns a verified job's load.
func (o *Opener) Unseal(ctx context.Context, job *Job, head message.JobHead) (salt.Map, error) {
	key, err := o.jobKey(ctx, head.Epoch)
	if err != nil {
		return nil, fmt.Errorf("get its key: %w", err)
	}
	body := job.Body
	if len(body) == 0 {
		body, err = o.Client.Fetch(ctx, head)
		if err != nil {
			return nil, fmt.Errorf("fetch it: %w", err)
		}
	}
	plain, err := head.Open(body, key)
	if err != nil {
		return nil, err
	}
	return salt.ParseMap(plain)
}

func (o *Opener) jobKey(ctx context.Context, epoch record.Epoch) (seal.Secret, error) {
	o.mu.Lock()
	key, known := o.keys[epoch]
	o.mu.Unlock()
	if known {
		return key, nil
	}
	answer, err := o.Client.AskBridge(ctx, "", message.KindJobKey, pack.Encode(epoch))
	if err != nil {
		return key, err
	}
	if len(answer) != len(key) {
		return key, errors.New("the bridge's answer is no key")
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.keys == nil || len(o.keys) >= maxJobKeys {
		o.keys = map[record.Epoch]seal.Secret{}
	}
	o.keys[epoch] = seal.Secret(answer)
	return o.keys[epoch], nil
}

// PrefetchKeys spares the bridges a whole fleet asking at the next job. It runs until ctx ends.
func (o *Opener) PrefetchKeys(ctx context.Context, problems *tally.Tally) {
	var have record.Epoch
	spread := time.Second
	for {
		err := o.View.Await(ctx, func() bool { return o.View.Manifest().Value.Epoch != have })
		retry.Sleep(ctx, retry.Upto(spread))
		if err != nil || ctx.Err() != nil {
			return
		}
		have = o.View.Manifest().Value.Epoch
		_, err = o.jobKey(ctx, have)
		problems.NoteError(ctx, "cannot get the job key ahead of a job", err)
		spread = 20 * time.Second
	}
}

// WasGiven asks the centre whether this identity has had the job before.
func (o *Opener) WasGiven(ctx context.Context, head message.JobHead) (bool, error) {
	answer, err := o.Client.AskBridge(ctx, "", message.KindTaken, []byte(head.JID))
	if err != nil {
		return false, fmt.Errorf("ask whether it has run: %w", err)
	}
	return pack.Decode[bool](answer)
}
