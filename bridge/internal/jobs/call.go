package jobs

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// callExpiry leaves time for the receipt of a shim whose daemon is down, which comes only at the expiry.
const callExpiry = bus.SearchTime / 2

// Call asks the shims of some minions for a sign of life. It sends them a job whose list of targets is empty. No minion
// runs that, and every shim, of any release, sends a bridge a receipt for it.
func (b *Backlog) Call(ids []string) error {
	load := salt.Map{
		{Key: "jid", Value: salt.Str("saltgate-call-" + rand.Text())},
		{Key: "fun", Value: salt.Str("test.ping")},
		{Key: "arg", Value: salt.List()},
		{Key: "tgt", Value: salt.List()},
		{Key: "tgt_type", Value: salt.Str("list")},
		{Key: "ret", Value: salt.Str("")},
	}
	return b.push(job{load: load, read: time.Now(), called: ids})
}

// publishCall leaves the ledger out, which is for the masters' jobs.
func (p *Publisher) publishCall(ctx context.Context, job job, issued time.Time) error {
	keys := p.Keyring.Current()
	if keys == nil {
		return fleet.ErrNoKeys
	}
	head := headOf(job, keys, issued)
	head.Expires = issued.Add(callExpiry)
	sealed, err := keys.SealJob(&head, job.load)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithDeadline(ctx, head.Expires)
	defer cancel()
	call := bus.JobMessage{Job: &sealed, Target: target.OfList(slices.Values(job.called))}
	return p.Store.Conn.StoreUntil(ctx, bus.Jobs(p.Store.Fleet), bus.Encode(call), head.Expires)
}

func headOf(job job, keys *fleet.Keys, issued time.Time) message.JobHead {
	manifest := keys.Manifest.Value
	return message.JobHead{
		JID: job.jid(), Fleet: manifest.Fleet, Bridge: keys.Self.Name.ID, Manifest: keys.Manifest.Version,
		Epoch: manifest.Epoch, Issued: issued, Expires: issued.Add(manifest.JobExpiry),
	}
}
