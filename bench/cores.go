//go:build linux

package main

import (
	"crypto/rand"
	"log/slog"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// callsAtOnce keeps a bridge busy, and within what it lets wait.
const callsAtOnce = 2000

// cores compares a bridge on one core and on two. The benchmark stands in for the gateways and shims, with returns that
// it has sealed beforehand, so that it takes as little of those cores as it can.
func (e *edge) cores() {
	g := e.lab.AddGateway()
	g.Kill()
	cred, err := identity.Load(g.Dir)
	e.check(err)
	conn, err := bus.Connect(e.ctx, cred.Addresses.NATS, identity.Fixed(cred).Current, slog.Default())
	e.check(err)
	defer conn.Close()
	members := roster.New(cred.Trust)
	e.check(conn.Scan(e.ctx, members.Reader(identity.DefaultFleet, tally.New(slog.Default()), nil)))
	manifest := members.Manifest(identity.DefaultFleet).Value

	usual := e.master.Bridge.Args
	for _, cores := range []string{"1", "2"} {
		boot := e.restartBridge(slices.Concat([]string{"env", "GOMAXPROCS=" + cores}, usual))
		e.record("returns a second, cores: "+cores, repeat(e.rounds, func() float64 {
			jid := e.publish("*", "test.ping")
			calls := e.sealReturns(manifest, boot, jid)
			took := cost(wall, func() {
				e.putAll(conn, calls)
				e.until("all have returned", len(calls), func() int { return e.sink.returns(jid, nil) })
			})
			return float64(len(calls)) / took
		}))
	}
	e.restartBridge(usual)
}

// restartBridge returns the new process's boot.
func (e *edge) restartBridge(args []string) (boot string) {
	e.master.Bridge.Stop()
	e.master.Bridge.Args = args
	e.master.Bridge.Start()
	e.awaitBridge()
	cred := e.admin()
	watch, err := admin.Open(e.ctx, cred.Addresses().NATS, cred)
	e.check(err)
	defer watch.Close()
	e.until("the bridge is heard", 1, func() int { return len(watch.RunningBridges(identity.DefaultFleet)) })
	e.calm(0.25, e.centreCPU)
	return watch.RunningBridges(identity.DefaultFleet)[0].Boot
}

// sealReturns makes one for each minion, signed as a shim's first request is.
func (e *edge) sealReturns(manifest record.Manifest, boot, jid string) (calls []*nats.Msg) {
	box := seal.NewSecret().Box().Public()
	for _, cred := range e.creds {
		id := cred.Name.ID
		head := message.RequestHead{
			Fleet: manifest.Fleet, Minion: id, Bridge: e.master.ID, Boot: boot, Counter: uint64(time.Now().UnixMicro()),
			Kind: message.KindSalt, Receipt: true, Box: box,
			Outbox: mathrand.Uint64() | 1, //nolint:gosec // it only tells entries apart
		}
		load := loadgen.Return(id, job(jid, "*", "test.ping"), salt.Bool(true))
		x, sealed, err := message.SealRequest(head, load.Pack(), manifest.RequestKey, cred.Key)
		e.check(err)
		step := message.Step{Op: message.Send, Exchange: x.ID, Epoch: manifest.Epoch.Fleet, Head: sealed.Head, Data: sealed.Body}
		calls = append(calls, &nats.Msg{Subject: bus.Calls(manifest.Fleet, e.master.ID) + record.Token(id), Data: step.Encode()})
	}
	return calls
}

// putAll returns once the last call has been answered. The bridge answers each, but the benchmark listens to only one
// in so many, as passing the others on would be work for NATS and a gateway, on the bridge's cores.
func (e *edge) putAll(conn *bus.Conn, calls []*nats.Msg) {
	const heardEvery = 50
	var answered atomic.Int64
	heard, unheard := bus.Answers(identity.DefaultFleet, rand.Text()), bus.Answers(identity.DefaultFleet, rand.Text())
	sub, err := conn.Subscribe(heard+"*", func(*nats.Msg) { answered.Add(heardEvery) })
	e.check(err)
	defer sub.Unsubscribe() //nolint:errcheck // it ends with the connection at the latest
	count := func() int { return int(answered.Load()) }
	for i, call := range calls {
		e.until("the bridge has room", i-callsAtOnce, count)
		call.Reply = unheard + strconv.Itoa(i)
		if toCome := len(calls) - 1 - i; toCome%heardEvery == 0 {
			call.Reply = heard + strconv.Itoa(i)
		}
		e.check(conn.PublishMsg(call))
	}
	e.until("the bridge has answered", len(calls), count)
}
