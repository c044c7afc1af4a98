package bus

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const reachHint = "check that NATS is up (`saltgate up`, `saltgate ca serve`, or your cluster), or pass --nats-url"

// Conn is a connection to NATS that mends itself until it is closed.
type Conn struct {
	*nats.Conn
	js   jetstream.JetStream
	urls []string
	self identity.Source
	log  *slog.Logger

	// Linked fires when the connection is made or lost.
	Linked wake.Signal

	isLinked atomic.Bool
}

// IsLinked follows IsConnected by a moment. Unlike that, it does not wait while a dial of a frozen server is under way.
func (c *Conn) IsLinked() bool { return c.isLinked.Load() }

func (c *Conn) setLinked(is bool) {
	c.isLinked.Store(is)
	c.Linked.Fire()
}

// Connect logs in as self, and keeps trying until ctx ends.
func Connect(ctx context.Context, urls []string, self identity.Source, log *slog.Logger) (*Conn, error) {
	if len(urls) == 0 {
		return nil, fault.New("pass --nats-url", "no address of NATS is known")
	}
	c := &Conn{urls: urls, self: self, log: log}
	var mu sync.Mutex
	var lastErr error
	var lastLog time.Time
	failed := func(_ *nats.Conn, err error) {
		mu.Lock()
		defer mu.Unlock()
		lastErr = cmp.Or(err, lastErr) // closing reports nil
		if err != nil && time.Since(lastLog) > 10*time.Second {
			lastLog = time.Now()
			log.Warn("no connection to NATS", fault.Attr(fault.WithHint(err, hintFor(err))))
		}
		c.setLinked(false)
	}
	complaints := rate.Sometimes{First: 5, Interval: time.Second}
	var err error
	c.Conn, err = nats.Connect(strings.Join(urls, ","), append(loginOptions(self),
		nats.DontRandomize(), // the first URL is the near one
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(200*time.Millisecond), nats.ReconnectJitter(0, 500*time.Millisecond),
		nats.ReconnectBufSize(-1), // a call that cannot go now must fail now
		nats.PingInterval(2*time.Second), nats.MaxPingsOutstanding(3), nats.FlusherTimeout(5*time.Second),
		nats.ConnectHandler(func(*nats.Conn) { c.setLinked(true) }),
		nats.ReconnectHandler(func(nc *nats.Conn) {
			log.Info("connected to NATS again", "url", nc.ConnectedUrlRedacted())
			c.setLinked(true)
		}),
		nats.DisconnectErrHandler(failed), nats.ReconnectErrHandler(failed),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			complaints.Do(func() { log.Warn("NATS reports an error", fault.Attr(err)) })
		}),
	)...)
	if err != nil {
		return nil, fault.New("write it like tls://nats.example.com:4222", "NATS URL: %w", err)
	}
	c.js, err = jetstream.New(c.Conn)
	if err == nil {
		err = c.Linked.Until(ctx, c.IsConnected)
	}
	if err != nil {
		c.Close()
		mu.Lock()
		defer mu.Unlock()
		if lastErr != nil && !errors.Is(err, context.Canceled) {
			err = lastErr
		}
		return nil, fault.New(hintFor(err), "connect to NATS: %w", err)
	}
	return c, nil
}

func hintFor(err error) string {
	if errors.Is(err, nats.ErrAuthorization) {
		return "see `saltgate ca list` and `saltgate fleets list`; after an upgrade, a cluster needs new files from `saltgate ca nats-config`, " +
			"and the CA must have run"
	}
	return reachHint
}

func loginOptions(self identity.Source) []nats.Option {
	return []nats.Option{
		nats.Name(self().Name.String()), nats.Secure(self.ClientTLS(identity.NATS)), nats.CustomInboxPrefix(inbox(self().Name)),
		// The embedded server goes by the certificate, and ignores this.
		nats.UserJWT(func() (string, error) { return self().Login, nil }, func([]byte) ([]byte, error) { return nil, nil }),
	}
}
