package fleet

import (
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Peers is the fleet's other bridges, as they advertise themselves. Its exported fields are set before its first use.
type Peers struct {
	Self   string // this bridge's id
	Roster *Roster

	mu         sync.Mutex
	heard      map[string]peer
	tookCopies time.Time // when one last said that its master does
}

type peer struct {
	advert bus.BridgeAdvert
	heard  time.Time
}

// Hear takes in a bridge's advert.
func (p *Peers) Hear(m *nats.Msg) {
	advert, err := bus.OpenBridgeAdvert(m.Subject, m.Data, p.Roster.ActiveKey)
	if err != nil || advert.Bridge.ID == p.Self {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.heard == nil {
		p.heard = map[string]peer{}
	}
	p.heard[advert.Bridge.ID] = peer{advert, time.Now()}
	if advert.TakesCopies {
		p.tookCopies = time.Now()
	}
}

// Live returns the last advert of each that runs, in no order.
func (p *Peers) Live() (adverts []bus.BridgeAdvert) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.heard, func(_ string, other peer) bool { return other.advert.Gone || time.Since(other.heard) > bus.AdvertLife })
	for _, other := range p.heard {
		adverts = append(adverts, other.advert)
	}
	return adverts
}

// WantCopies reports whether another master shows this one's events, or may catch up with them once its bridge is back.
func (p *Peers) WantCopies() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.tookCopies) < bus.EventsLast
}
