package ca

import (
	"context"
	"crypto/rand"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/disk"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// advertiser tells whoever watches the installation of this replica, its disk and its NATS.
type advertiser struct {
	conn       *bus.Conn
	dir        string
	holdsNATS  bool
	brokenWays func() []bus.BrokenWay

	mu     sync.Mutex
	advert bus.CAAdvert
}

func (a *advertiser) answerRollCalls() error {
	a.advert = bus.CAAdvert{Boot: rand.Text(), HoldsNATS: a.holdsNATS}
	_, err := a.conn.Subscribe(bus.RollCall(identity.NoFleet), func(*nats.Msg) { a.send() })
	return err
}

// Run advertises until ctx ends.
func (a *advertiser) Run(ctx context.Context) { retry.Every(ctx, bus.AdvertEvery, a.send) }

func (a *advertiser) send() {
	free, err := disk.Free(a.dir)
	if err != nil { // it is then not known to be full
		free = math.MaxInt64
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.advert.DiskFree, a.advert.BrokenWays = free, a.brokenWays()
	_ = a.conn.Publish(bus.CAs, bus.Encode(a.advert)) // the next one follows soon
}

// watchNodes has a goroutine of its own, as a cluster in trouble is slow to answer.
func (a *advertiser) watchNodes(ctx context.Context) {
	retry.Every(ctx, 5*time.Second, func() {
		lost, _ := a.conn.LostNodes(ctx) // a cluster that does not answer shows in other ways
		a.mu.Lock()
		defer a.mu.Unlock()
		a.advert.LostNodes = lost
	})
}

func (a *advertiser) sayGoodbye() {
	a.mu.Lock()
	a.advert.Gone = true
	a.mu.Unlock()
	a.send()
}
