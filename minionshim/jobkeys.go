package minionshim

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const maxJobKeys = 16

// jobKeys are kept in memory only. A bridge hands them to a minion on the roster.
type jobKeys struct {
	mu   sync.Mutex
	keys map[record.Epoch]seal.Secret
}

func (s *shim) jobKey(ctx context.Context, epoch record.Epoch) (seal.Secret, error) {
	k := &s.jobKeys
	k.mu.Lock()
	key, known := k.keys[epoch]
	k.mu.Unlock()
	if known {
		return key, nil
	}
	reply, err := s.ask(ctx, &toAnyBridge{view: s.view}, request{kind: message.KindJobKey, body: pack.Encode(epoch)})
	if err != nil {
		return key, err
	}
	if len(reply.Body) != len(key) {
		return key, errors.New("the bridge's answer is no key")
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.keys == nil || len(k.keys) >= maxJobKeys {
		k.keys = map[record.Epoch]seal.Secret{}
	}
	k.keys[epoch] = seal.Secret(reply.Body)
	return k.keys[epoch], nil
}

// prefetchJobKeys spares the bridges a whole fleet asking at the next job.
func (s *shim) prefetchJobKeys(ctx context.Context) {
	var have record.Epoch
	for spread := time.Second; s.view.changed.Until(ctx, func() bool { return s.view.current().Value.Epoch != have }) == nil; spread = 20 * time.Second {
		if !retry.Sleep(ctx, retry.Upto(spread)) {
			return
		}
		have = s.view.current().Value.Epoch
		_, err := s.jobKey(ctx, have)
		s.note(ctx, "cannot get the job key ahead of a job", err)
	}
}
