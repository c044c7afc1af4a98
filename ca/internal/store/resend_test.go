package store

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

// lossyRelay passes connections on to NATS, and can lose what NATS answers.
type lossyRelay struct {
	net.Listener
	deaf atomic.Bool

	mu    sync.Mutex
	conns []net.Conn
}

func startLossyRelay(t *testing.T, to net.Addr) *lossyRelay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	noError(t, err)
	r := &lossyRelay{Listener: listener}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := r.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", to.String())
			if err != nil {
				client.Close()
				continue
			}
			r.mu.Lock()
			r.conns = append(r.conns, client, server)
			r.mu.Unlock()
			running.Go(func() { _, _ = io.Copy(server, client); server.Close() })
			running.Go(func() { _, _ = io.Copy(unlessDeaf{client, &r.deaf}, server); client.Close() })
		}
	})
	t.Cleanup(func() {
		r.Close()
		r.reset()
		running.Wait()
	})
	return r
}

// reset cuts the connections, and lets new ones hear again.
func (r *lossyRelay) reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		conn.Close()
	}
	r.deaf.Store(false)
}

type unlessDeaf struct {
	io.Writer
	deaf *atomic.Bool
}

func (w unlessDeaf) Write(p []byte) (int, error) {
	if w.deaf.Load() {
		return len(p), nil
	}
	return w.Writer.Write(p)
}

func TestAChangeWhoseAcknowledgementIsLostIsAppliedOnce(t *testing.T) {
	for name, builtOn := range map[string]bool{"alone": false, "and another replica builds on it": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			authority, quiet := testca.New(t), slog.New(slog.DiscardHandler)
			server, err := natsd.Start(natsd.Config{
				Dir: t.TempDir(), Listen: "127.0.0.1:0", Log: quiet, Admit: func(identity.Name, seal.PublicKey) error { return nil },
				Self: testca.Source(authority.Issue(t, identity.NewName(identity.NATS, "", "nats"))),
			})
			noError(t, err)
			t.Cleanup(server.Stop)
			replica := func(nats net.Addr) *Store {
				s, self := newTestStore(t, authority), testca.Source(authority.Issue(t, identity.NewName(identity.CA, "", "ca")))
				s.Conn, err = bus.Connect(ctx, []string{"tls://" + nats.String()}, self, quiet)
				noError(t, err)
				t.Cleanup(s.Conn.Close)
				return s
			}
			relay := startLossyRelay(t, server.Addr())
			unlucky, other := replica(relay.Addr()), replica(server.Addr())
			noError(t, other.Conn.CreateStreams(ctx, 0))
			const key = "ca.uses"
			stored := func() int {
				r, err := Get[int](ctx, other, key)
				noError(t, err)
				return r.Value
			}

			outcome := make(chan error, 1)
			go func() {
				_, err := Update(ctx, unlucky, key, func(uses *int) error {
					relay.deaf.Store(*uses == 0)
					*uses++
					return nil
				})
				outcome <- err
			}()
			for stored() == 0 {
				retry.Sleep(ctx, 10*time.Millisecond)
			}
			want, wantErr := 1, error(nil)
			if builtOn {
				_, err := Update(ctx, other, key, func(uses *int) error { *uses += 10; return nil })
				noError(t, err)
				want, wantErr = 11, bus.ErrUnsure
			}
			relay.reset()

			err = <-outcome
			if got := stored(); got != want || !errors.Is(err, wantErr) {
				t.Errorf("the record is %d after %v; want %d after %v", got, err, want, wantErr)
			}
		})
	}
}
