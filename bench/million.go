//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"path/filepath"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	millionRoster    = 1_000_000
	millionConnected = 15_000
	// loadStep is how far NATS may get ahead of the CA, which keeps each wait within its bound.
	loadStep = 50_000
)

// crowded is a site on a stock NATS cluster, whose roster is filled with hosts that never connect.
type crowded struct {
	*site
	nodes  []lab.Node
	js     jetstream.JetStream // with the CA's name, and all rights
	signer record.Signer
}

// million compares a gateway under a roster of 15,000 and of a million, and measures the centre with the latter.
func (r *run) million() {
	defer r.keepLabsInMemory()()
	r.Scene(func() {
		c := &crowded{site: &site{run: r, lab: lab.New(r.Stage, r.programs)}}
		c.lab.Admin("ca", "init", "--url", c.lab.URL)
		c.nodes = c.lab.StartStockCluster()
		c.lab.StartCA("--nats-url", lab.URLs(c.nodes, 0))
		total := r.size(millionRoster)
		c.lab.Admin("ca", "token") // which makes the fleet
		c.lab.Admin("ca", "fleet", identity.DefaultFleet, "--max-enrolments-per-second", "5000", "--max-minions", strconv.Itoa(millionRoster))
		c.creds = c.enrol(0, r.size(millionConnected))
		c.measureGateway("few")
		c.logIn()
		c.record("million: s to load", cost(wall, func() {
			for first := len(c.creds); first < total; first += loadStep {
				c.load(first, min(first+loadStep, total))
			}
		}))
		c.measureGateway("million")
		c.measureCentre(total)
	})
}

// measureGateway starts a new one, which has no copy of the roster.
func (c *crowded) measureGateway(name string) {
	c.calm(0.4, c.cpuOf(c.lab.Centre.PID(), c.nodes[0].PID(), c.nodes[1].PID(), c.nodes[2].PID()))
	began := time.Now()
	g := c.lab.AddGateway()
	defer g.Kill()
	c.record(name+": s until a gateway is ready", time.Since(began).Seconds())
	shims := c.connect("", c.creds, g.URL())
	defer shims.close()
	c.record(name+": s until all are connected", time.Since(began).Seconds())
	c.rest(idleTime)
	c.record(name+": gateway MiB", c.rss(g.PID())/1024)
}

func (c *crowded) logIn() {
	accounts, err := ca.Dir{Path: c.lab.CADir}.NATSAccounts()
	c.check(err)
	self := c.admin().Current()
	login, err := accounts.LoginWith(self.Name, bus.Permissions{Publish: []string{">"}, Subscribe: []string{">"}}, time.Now().Add(time.Hour))
	c.check(err)
	conn, err := bus.Connect(c.ctx, []string{c.nodes[0].URL}, identity.Fixed(self.WithLogin(login)).Current, slog.Default())
	c.check(err)
	c.lab.Cleanup(conn.Close)
	c.js, err = jetstream.New(conn.Conn, jetstream.WithPublishAsyncMaxPending(loadStep*2))
	c.check(err)

	file := filepath.Join(c.lab.CADir, "ca", "signer.pem")
	chain, err := identity.ReadChain(file)
	c.check(err)
	key, err := identity.ReadKey(file)
	c.check(err)
	c.signer = record.Signer{Cert: chain[0], Key: key}
}

// load stores signed entries as another replica of the CA would, and a sighting of each as a gateway would. It waits until
// the CA has them.
func (c *crowded) load(first, end int) {
	const writesAtOnce = 2000
	key, now, gateway, boot := seal.PublicKeyOf(c.creds[0].Key.Public()), time.Now(), "gw-that-has-gone", rand.Text()
	var writes []jetstream.PubAckFuture
	store := func(subject string, data []byte) {
		write, err := c.js.PublishAsync(bus.Intake(subject), data)
		c.check(err)
		writes = append(writes, write)
	}
	for n := first; n < end; n++ {
		name := identity.NewName(identity.Minion, identity.DefaultFleet, fmt.Sprintf("host-%07d.example.com", n))
		member := record.Member{Name: name, Key: key, State: record.Active, Changed: now, Enrolled: now, Origin: record.Origin{By: record.ByAdmin}}
		entry := record.Record[record.Member]{Key: record.MemberKey(name), Version: uint64(now.UnixMilli()), Value: member}
		signed, err := entry.Sign(c.signer)
		c.check(err)
		store(bus.Record(entry.Key), signed)
		if len(writes) >= writesAtOnce {
			writes = c.awaitWrites(writes)
		}
	}
	writes = c.awaitWrites(writes)
	c.until("the CA has learnt them", end, func() int {
		c.rest(time.Second)
		return c.fleet().Minions.All()
	})
	for n := first; n < end; n++ {
		connection := bus.Connection{Instance: rand.Text(), Address: "192.0.2.1:40000", Since: now, Software: "v1.0.0", Salt: "3008.4"}
		sighting := bus.Sighting{Boot: boot, Connections: []bus.Connection{connection}, Left: now, Why: "the connection was closed"}
		store(bus.Presence(identity.DefaultFleet, fmt.Sprintf("host-%07d.example.com", n), gateway), bus.Encode(sighting))
		if len(writes) >= writesAtOnce {
			writes = c.awaitWrites(writes)
		}
	}
	c.awaitWrites(writes)
	fmt.Println(end, "are on the roster")
}

// awaitWrites returns an empty list.
func (c *crowded) awaitWrites(writes []jetstream.PubAckFuture) []jetstream.PubAckFuture {
	for _, write := range writes {
		select {
		case <-write.Ok():
		case err := <-write.Err():
			c.check(err)
		case <-time.After(patience):
			c.Fatalf("NATS has not stored %s", write.Msg().Subject)
		}
	}
	return writes[:0]
}

func (c *crowded) fleet() admin.Fleet {
	for _, fleet := range c.lab.Status().Fleets {
		return fleet
	}
	return admin.Fleet{}
}

func (c *crowded) measureCentre(total int) {
	stream, err := c.js.Stream(c.ctx, string(bus.PresenceStream.Of(identity.DefaultFleet)))
	c.check(err)
	sightings := int(stream.CachedInfo().State.Msgs)
	c.record("million: sightings lost", float64(total+len(c.creds)-sightings)) // two gateways have seen those that connect
	c.record("million: CA MiB", c.rss(c.lab.Centre.PID())/1024)
	c.record("million: MiB of a NATS node", c.rss(c.nodes[0].PID(), c.nodes[1].PID(), c.nodes[2].PID())/1024/3)
	c.record("million: idle cores of the CA", c.idleCores(c.lab.Centre.PID()))
	c.record("million: s for status", cost(wall, func() { c.lab.Admin("status", "--json") }))
}
