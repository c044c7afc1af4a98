package enrolment

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

// PendingList shows the CA's pending requests to salt-key, and takes its verdicts back. Its fields are set before Run.
type PendingList struct {
	CA     func() caapi.Client
	News   *wake.Signal // the CA has something for the fleet's bridges
	KeyDir *keydir.Dir
	Health *health.Monitor
	Tally  *tally.Tally
}

// Run looks at the key directory every second, until ctx ends.
func (p PendingList) Run(ctx context.Context) {
	answer := func(a caapi.Answer) error {
		_, err := caapi.AnswerRequest.Call(ctx, p.CA(), a)
		return err
	}
	var requests []caapi.Request
	var fetched time.Time
	var news <-chan struct{}
	for ctx.Err() == nil {
		err := p.Health.AwaitUp(ctx)
		if err != nil {
			return
		}
		if time.Since(fetched) > pollEvery || wake.Fired(news) {
			news = p.News.Next()
			fetched = time.Now()
			requests, err = caapi.Requests.Call(ctx, p.CA(), caapi.None{})
		}
		decided := false
		if err == nil {
			decided, err = p.KeyDir.ShowRequests(requests, answer)
		}
		if decided || err != nil {
			fetched = time.Time{}
		}
		if err != nil {
			p.Tally.NoteError(ctx, "pending requests wait", err)
			retry.Sleep(ctx, retryAfter)
		}
		awaitNews(ctx, news, time.Second)
	}
}

// KeyChanges takes what salt-key has done to the CA. It is a keydir.CA.
type KeyChanges func() caapi.Client

// Suspend cuts the minions off.
func (ca KeyChanges) Suspend(ctx context.Context, req caapi.SuspendRequest) (caapi.Outcome, error) {
	return caapi.Suspend.Call(ctx, ca(), req)
}

// Reinstate lets them back in.
func (ca KeyChanges) Reinstate(ctx context.Context, ids []string) error {
	_, err := caapi.Reinstate.Call(ctx, ca(), caapi.SuspendRequest{IDs: ids})
	return err
}
