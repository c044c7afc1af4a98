//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

// floodTime ends a flood whose driver has forgotten it.
const floodTime = 3 * time.Minute

// Hostile is what a customer has: the directories of its identities, and the public URL.
type Hostile struct {
	URL, Bridge, Operator string
	FloodsNATS            bool
}

// flood tries each of its paths without a pause, whatever the answer.
type flood struct {
	stop    context.CancelFunc
	running sync.WaitGroup
	tries   map[string]*atomic.Int64 // by path
}

func (f *flood) add(ctx context.Context, path string, atOnce int, try func()) {
	if f.tries[path] == nil {
		f.tries[path] = new(atomic.Int64)
	}
	tries := f.tries[path]
	for range atOnce {
		f.running.Go(func() {
			for ctx.Err() == nil {
				try()
				tries.Add(1)
			}
		})
	}
}

// Flood has the load's minions, and a program with the customer's other identities, flood until EndFlood.
func (l *Load) Flood(h Hostile, _ *bool) error {
	ctx, stop := context.WithTimeout(context.Background(), floodTime)
	l.flood = &flood{stop: stop, tries: map[string]*atomic.Int64{}}
	l.floodGateway(ctx, h)
	if err := l.floodCA(ctx, h); err != nil || !h.FloodsNATS {
		return err
	}
	return l.floodNATS(ctx, h)
}

// EndFlood returns how often each path was tried.
func (l *Load) EndFlood(_ bool, tries *map[string]int64) error { //nolint:unparam // as net/rpc wants it
	l.flood.stop()
	l.flood.running.Wait()
	for path, n := range l.flood.tries {
		(*tries)[path] = n.Load()
	}
	return nil
}

func (l *Load) floodGateway(ctx context.Context, h Hostile) {
	request := salt.Map{{Key: "cmd", Value: salt.Str("_file_envs")}}
	for _, m := range l.simulated.Minions() {
		l.flood.add(ctx, "requests", 1, func() {
			_, err := m.Ask(ctx, request)
			pauseAfter(ctx, err)
		})
	}
	l.flood.add(ctx, "connections", 8, func() {
		if link, err := (tunnel.Dialer{}).Connect(ctx, h.URL, l.first); err == nil {
			_, err = link.Greet(ctx, wire.Hello{Version: wire.Version, Instance: rand.Text()})
			link.CloseFor(errors.Join(err, errors.New("it only knocks")))
		}
	})
}

// pauseAfter keeps a try that fails within this process from taking all of its CPU, which would weaken the other paths.
func pauseAfter(ctx context.Context, err error) {
	if err != nil {
		retry.Sleep(ctx, 10*time.Millisecond)
	}
}

func (l *Load) floodCA(ctx context.Context, h Hostile) error {
	quiet := slog.New(slog.DiscardHandler)
	operator, err := enrol.Service{Dir: h.Operator, Role: identity.Operator, Log: quiet}.Open(ctx)
	if err != nil {
		return err
	}
	bridge, err := enrol.Service{Dir: h.Bridge, Role: identity.Bridge, Log: quiet}.Open(ctx)
	if err != nil {
		return err
	}
	impatient := operator.Client()
	impatient.Patience = 0
	token := caapi.TokenRequest{Name: identity.Name{Role: identity.Minion}, Uses: 1, TTL: caapi.Seconds(time.Hour)}
	l.flood.add(ctx, "listings", 4, func() { _, _ = admin.ListJobs.Call(ctx, impatient, admin.JobsRequest{Details: true}) })
	l.flood.add(ctx, "tokens", 4, func() { _, _ = caapi.NewToken.Call(ctx, impatient, token) })
	l.flood.add(ctx, "calls of a bridge", 8, func() { _, _ = caapi.SharingKeys.Call(ctx, bridge.Client(), caapi.None{}) })
	return nil
}

func (l *Load) floodNATS(ctx context.Context, h Hostile) error {
	self, err := identity.Hold(h.Bridge, identity.Bridge)
	if err != nil {
		return err
	}
	fleet, large := self.Current().Name.Fleet, make([]byte, 512<<10)
	store := func(subject string) func(*bus.Conn) error {
		return func(conn *bus.Conn) error { return conn.Store(ctx, subject, large) }
	}
	send := func(subject string) func(*bus.Conn) error {
		return func(conn *bus.Conn) error { return conn.PublishRequest(subject, "nowhere", nil) }
	}
	roster := bus.Reader{Stream: bus.RosterStream, Filter: bus.Roster(fleet), Each: func(bus.Stored) {}}
	paths := map[string]func(*bus.Conn) error{
		"pieces":              store(bus.Piece(fleet, message.JobID{}, 0)),
		"facts":               store(bus.Facts(fleet, "nobody", message.Mine)),
		"ledger":              store(bus.Ledger(fleet, bus.CancelEntry, "1")),
		"history":             store(bus.History.Subject(fleet, "x")),
		"adverts":             send(bus.Bridges(fleet)),
		"roll calls":          send(bus.RollCall(fleet)),
		"small stores":        send(bus.Intake(bus.Events.Subject(fleet, "x"))),
		"questions to NATS":   send(fmt.Sprint("$JS.API.STREAM.INFO.", bus.PieceStream.Of(fleet))),
		"reads of the roster": func(conn *bus.Conn) error { return conn.Scan(ctx, roster) },
	}
	// Each path has a connection of its own, and all are made before the flood begins.
	conns := map[string]*bus.Conn{}
	for path := range paths {
		conn, err := bus.Connect(ctx, self.Current().Addresses.NATS, self.Current, slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, conn.Close)
		conns[path] = conn
	}
	for path, try := range paths {
		l.flood.add(ctx, path, 2, func() { pauseAfter(ctx, try(conns[path])) })
	}
	return nil
}
