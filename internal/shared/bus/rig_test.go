package bus_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

var quiet = slog.New(slog.DiscardHandler)

// rig is an embedded server with the streams, and the CA's connection to it.
type rig struct {
	*bus.Conn
	t      *testing.T
	ca     *testca.CA
	config natsd.Config
	server *natsd.Server
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, ca: testca.New(t)}
	r.config = natsd.Config{
		Dir: t.TempDir(), Listen: "127.0.0.1:0", Log: quiet,
		Self:  testca.Source(r.ca.Issue(t, identity.NewName(identity.NATS, "", "nats"))),
		Admit: func(identity.Name, seal.PublicKey) error { return nil },
	}
	r.start()
	t.Cleanup(func() { r.server.Stop() })
	r.config.Listen = r.server.Addr().String()
	r.Conn = r.as(identity.CA)
	check(t, r.CreateStreams(t.Context(), 0))
	return r
}

func (r *rig) start() {
	var err error
	r.server, err = natsd.Start(r.config)
	check(r.t, err)
}

func (r *rig) as(role identity.Role) *bus.Conn {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	self := testca.Source(r.ca.Issue(r.t, identity.NewName(role, "", "one")))
	c, err := bus.Connect(ctx, []string{"tls://" + r.config.Listen}, self, quiet)
	check(r.t, err)
	r.t.Cleanup(c.Close)
	return c
}

// tail reports each message's data, and each change of state as "live" or "stale".
func (r *rig) tail(stream bus.Stream, filter string) <-chan string {
	events := make(chan string, 4096)
	live := false
	var reader sync.WaitGroup
	r.t.Cleanup(reader.Wait)
	reader.Go(func() {
		r.Tail(r.t.Context(), bus.Reader{
			Stream: stream, Filter: filter,
			Each: func(m bus.Stored) { events <- string(m.Data) },
			Live: func(now bool) {
				if now != live {
					events <- map[bool]string{true: "live", false: "stale"}[now]
				}
				live = now
			},
		})
	})
	return events
}

func expect(t *testing.T, events <-chan string, want ...string) {
	t.Helper()
	for _, w := range want {
		select {
		case got := <-events:
			if got != w {
				t.Fatalf("got %q, want %q", got, w)
			}
		case <-time.After(patience):
			t.Fatalf("%q never came", w)
		}
	}
}

func scan(t *testing.T, c *bus.Conn, stream bus.Stream, filter string) (data []string) {
	t.Helper()
	last := uint64(0)
	check(t, c.Scan(t.Context(), bus.Reader{Stream: stream, Filter: filter, Each: func(m bus.Stored) {
		if m.Seq > last {
			data, last = append(data, string(m.Data)), m.Seq
		}
	}}))
	return data
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var roomy = bus.Sizes{InFlight: 1 << 30, Stored: 1 << 30, History: 1 << 30}
