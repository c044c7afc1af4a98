//go:build linux

package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const idleFleets = 200

func (r *run) idle() { r.inSite((*site).addIdleFleets) }

// addIdleFleets measures the centre without them, and with them.
func (s *site) addIdleFleets() {
	const window = 20 * time.Second
	g := s.lab.AddGateway()
	parts := []int{s.lab.Centre.PID(), g.PID()}
	measure := func(name string) {
		s.rest(idleTime)
		s.record(name+": percent", 100*cost(s.cpuOf(parts...), func() { s.rest(window) })/window.Seconds())
		s.record(name+": MiB", s.rss(parts...)/1024)
	}
	measure("no fleets")
	bridges := task.NewGroup(s.ctx)
	defer bridges.Stop()
	var minions []*identity.Credential
	for i := range s.size(idleFleets) {
		fleet := fmt.Sprint("customer-", i)
		s.simulateBridge(bridges, fleet)
		minions = append(minions, s.enrolIn(fleet, 1)...)
	}
	defer s.connect("", minions, g.URL()).close()
	measure("idle fleets")
}

// simulateBridge does on NATS what an idle bridge does. Real ones belong on the customers' hosts, and 200 need more than two cores.
func (s *site) simulateBridge(tasks *task.Group, fleet string) {
	dir := s.lab.Path(fleet)
	s.lab.Admin("ca", "issue", "--role", "bridge", "--fleet", fleet, "--id", "master", "--out", dir)
	self, err := identity.Hold(dir, identity.Bridge)
	s.check(err)
	conn, err := bus.Connect(s.ctx, self.Current().Addresses.NATS, self.Current, slog.New(slog.DiscardHandler))
	s.check(err)
	context.AfterFunc(tasks.Context(), conn.Close)
	for _, subject := range []string{bus.LiveGateways, bus.Bridges(fleet), bus.RollCall(fleet), bus.RollCall(identity.NoFleet)} {
		_, err := conn.Subscribe(subject, func(*nats.Msg) {})
		s.check(err)
	}
	filters := map[bus.Stream]string{bus.RosterStream: bus.Roster(fleet)}
	for _, own := range []bus.FleetStream{bus.PresenceStream, bus.FactsStream, bus.Events} {
		filters[own.Of(fleet)] = own.Subject(fleet, ">")
	}
	for stream, filter := range filters {
		tasks.Go(func(ctx context.Context) {
			conn.Tail(ctx, bus.Reader{Stream: stream, Filter: filter, Each: func(bus.Stored) {}})
		})
	}
	advert, err := bus.BridgeAdvert{Bridge: wire.Bridge{ID: "master"}}.Sign(self.Current().Key)
	s.check(err)
	tasks.Go(func(ctx context.Context) {
		retry.Every(ctx, bus.AdvertEvery, func() { _ = conn.Publish(bus.Bridges(fleet), advert) }) // the next one follows soon
	})
}
