// Package state is what the masters of a fleet must agree on: salt-api's tokens and sessions, and which scheduled runs
// have been made. NATS orders the changes, so the masters need no quorum.
//
// The local socket calls it, from many goroutines.
package state

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/link"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/sealed"
)

const (
	// natsWait is less than the module waits, so that it hears why.
	natsWait = 3 * time.Second
	// trustFor is how long a secret counts without a new look. salt-api checks its token for each event that it streams.
	trustFor   = 500 * time.Millisecond
	maxTrusted = 1000
	maxSecret  = 256 << 10

	nameLabel seal.Label = "name of a secret"
)

// Secrets keeps tokens and sessions. Its exported fields are set before its first use.
type Secrets struct {
	Store sealed.Store
	// MasterHasOwnTokens reports whether the running master is known not to look for tokens here.
	MasterHasOwnTokens func() bool

	mu      sync.Mutex
	trusted map[string]trusted
}

type trusted struct {
	data  []byte
	asked time.Time
}

// reach bounds a call to NATS, and fails at once if there is no connection.
func reach(ctx context.Context, store sealed.Store, call func(context.Context) error) error {
	if !store.Conn.IsConnected() {
		return fault.New("mend NATS", "the bridge has no connection to NATS")
	}
	ctx, cancel := context.WithTimeout(ctx, natsWait)
	defer cancel()
	return call(ctx)
}

// nameOf is a hash that is keyed by the secret itself, which so is stored nowhere.
func (s *Secrets) nameOf(r link.Request) (string, error) {
	if r.Kind != "token" && r.Kind != "session" || r.Name == "" {
		return "", errors.New("the request names no token and no session")
	}
	hash := seal.Secret(sha256.Sum256([]byte(r.Name))).Derive(nameLabel, []byte(s.Store.Fleet))
	return r.Kind + "." + record.Token(string(hash[:])), nil
}

// Get serves the modules. It answers no data for a secret that the fleet does not have.
func (s *Secrets) Get(ctx context.Context, r link.Request, reply link.Reply) error {
	name, err := s.nameOf(r)
	if err != nil {
		return err
	}
	if data := s.recall(name); data != nil {
		return reply(link.Answer{Data: data})
	}
	asked := time.Now()
	return reach(ctx, s.Store, func(ctx context.Context) error {
		value, err := s.Store.Get(ctx, name)
		if err != nil || len(value.Data) == 0 {
			return err
		}
		s.remember(name, trusted{value.Data, asked})
		return reply(link.Answer{Data: value.Data})
	})
}

func (s *Secrets) recall(name string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.trusted[name].asked) > trustFor {
		return nil
	}
	return s.trusted[name].data
}

func (s *Secrets) remember(name string, t trusted) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trusted == nil || len(s.trusted) >= maxTrusted {
		s.trusted = map[string]trusted{}
	}
	s.trusted[name] = t
}

// Set serves the modules.
func (s *Secrets) Set(ctx context.Context, r link.Request, _ link.Reply) error {
	if len(r.Data) == 0 || len(r.Data) > maxSecret || r.Keep < 1 {
		return fmt.Errorf("a secret needs 1 byte to %d KiB of data, and a time to be kept", maxSecret>>10)
	}
	// A salt-api that was restarted before its master asks this. Once refused, it stores the token where the master looks.
	if r.Kind == "token" && s.MasterHasOwnTokens() {
		return fault.New("restart salt-master", "the running master does not use the fleet's tokens")
	}
	return s.set(ctx, r, r.Data, r.KeepFor())
}

// Drop returns once no bridge trusts the secret any more.
func (s *Secrets) Drop(ctx context.Context, r link.Request, _ link.Reply) error {
	if err := s.set(ctx, r, nil, time.Minute); err != nil {
		return err
	}
	retry.Sleep(ctx, trustFor)
	return nil
}

func (s *Secrets) set(ctx context.Context, r link.Request, data []byte, keep time.Duration) error {
	name, err := s.nameOf(r)
	if err != nil {
		return err
	}
	defer s.remember(name, trusted{})
	return reach(ctx, s.Store, func(ctx context.Context) error { return s.Store.Set(ctx, name, data, keep) })
}
