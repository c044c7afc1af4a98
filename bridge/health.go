package bridge

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// check is one condition of readiness. Each has a goroutine that keeps it set.
type check int

const (
	// The master can take returns if these pass.
	checkFleet check = iota
	checkPing
	checkKeys
	checkJobs
	// It gets other requests if these do too.
	checkEvents
	checkData
	checkFiles
	checkCommand
	checkCordon
	checks

	firstForReady = checkEvents
)

var (
	errStarting = errors.New("it is starting")
	errDraining = errors.New("it is shutting down")
	errNoKeys   = fault.New("start `ca`; if this bridge was revoked, enrol it again", "the bridge is not on the fleet's manifest")
)

type health struct {
	changed wake.Signal

	mu                      sync.Mutex
	passed                  [checks]bool
	failed                  [checks]error
	rosterOnce, roster      bool
	hasFiles                bool
	survey                  bus.Survey
	notice                  string // what an operator should do, though nothing is wrong
	peersWithFiles          map[string]time.Time
	draining, closing, gone bool
	up                      context.Context
	down                    context.CancelFunc
}

type state struct {
	up  bool
	why error // it is not ready
}

func (h *health) update(change func()) {
	h.mu.Lock()
	change()
	switch up := h.judge().up; {
	case up && h.down == nil:
		h.up, h.down = context.WithCancel(context.Background())
	case !up && h.down != nil:
		h.down()
		h.down = nil
	}
	h.mu.Unlock()
	h.changed.Fire()
}

func (h *health) set(c check, err error) {
	h.mu.Lock()
	same := h.passed[c] && err == nil || h.failed[c] != nil && err != nil && h.failed[c].Error() == err.Error()
	h.mu.Unlock()
	if !same {
		h.update(func() { h.passed[c], h.failed[c] = err == nil, err })
	}
}

func (h *health) setRoster(live bool) {
	h.update(func() { h.roster, h.rosterOnce = live, h.rosterOnce || live })
}

func (h *health) rosterRead() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.rosterOnce
}

func (h *health) judge() state {
	if h.closing {
		return state{false, errDraining}
	}
	for c := range checks {
		if !h.passed[c] {
			return state{c >= firstForReady, cmp.Or(h.failed[c], errStarting)}
		}
	}
	if h.draining {
		return state{true, errDraining}
	}
	return state{up: true}
}

func (h *health) state() state {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.judge()
}

func (h *health) hearsEvents() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.passed[checkEvents]
}

// whileUp returns a context that ends when the master is down, or has ended.
func (h *health) whileUp() context.Context {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.up == nil {
		ended, end := context.WithCancel(context.Background())
		end()
		return ended
	}
	return h.up
}

func (b *bridge) takePeer(m *nats.Msg) {
	advert, err := bus.OpenBridgeAdvert(m.Subject, m.Data, b.roster.ActiveKey)
	if err != nil || advert.Bridge.ID == b.name.ID {
		return
	}
	h := &b.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.peersWithFiles == nil {
		h.peersWithFiles = map[string]time.Time{}
	}
	if delete(h.peersWithFiles, advert.Bridge.ID); advert.Files && advert.Bridge.Up && !advert.Gone {
		h.peersWithFiles[advert.Bridge.ID] = time.Now()
	}
}

func (h *health) peersHaveFiles() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.peersWithFiles, func(_ string, heard time.Time) bool { return time.Since(heard) > bus.AdvertLife })
	return len(h.peersWithFiles) > 0
}

func (b *bridge) advert() bus.BridgeAdvert {
	warm := b.seeder.IsWhole()
	h := &b.health
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.judge()
	advert := bus.BridgeAdvert{
		Bridge: wire.Bridge{ID: b.name.ID, Boot: b.boot, Region: b.Region, Ready: s.why == nil, Up: s.up, Warm: warm},
		Time:   time.Now(), Files: h.hasFiles, Gone: h.gone, Software: b.Software, Counters: b.tally.Counts(), Survey: h.survey,
		Notice: h.notice,
	}
	if s.why != nil {
		advert.Why = s.why.Error()
	}
	return advert
}

func (b *bridge) advertise() {
	b.advertising.Lock()
	defer b.advertising.Unlock()
	if data, err := b.advert().Sign(b.Identity.Current().Key); err == nil {
		_ = b.conn.Publish(bus.Bridges(b.name.Fleet), data) // the next one follows soon
	}
}

// watchHealth keeps the checks that need no waiting, and tells the gateways.
func (b *bridge) watchHealth(ctx context.Context) {
	var last bus.BridgeAdvert
	rosterLive := time.Now()
	for ctx.Err() == nil {
		changed := b.health.changed.Next()
		b.health.mu.Lock()
		if b.health.roster {
			rosterLive = time.Now()
		}
		b.health.mu.Unlock()
		b.health.set(checkFleet, b.fleetProblem(rosterLive))
		b.health.set(checkCordon, cordoned(b.Identity.Dir))
		if now := b.advert(); now.Bridge != last.Bridge || now.Why != last.Why || now.Time.Sub(last.Time) >= bus.AdvertEvery {
			b.advertise()
			if why := b.health.state().why; why == nil && !last.Bridge.Ready {
				if b.Log.Info("bridge is ready"); b.Ready != nil {
					b.Ready()
				}
			} else if why != nil && now.Why != last.Why && !errors.Is(why, errStarting) && !errors.Is(why, errDraining) && !errors.Is(why, errSeeding) {
				b.note("bridge is not ready", why)
			}
			last = now
		}
		select {
		case <-changed:
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
		}
	}
}

func (b *bridge) fleetProblem(rosterLive time.Time) error {
	keys := b.fleetKeys.Load()
	switch {
	case !b.health.rosterRead():
		return errStarting
	case time.Since(rosterLive) > bus.Patience:
		return fault.New("mend NATS", "the roster cannot be read, so a revocation could be missed")
	case keys == nil:
		return errNoKeys
	}
	return keys.manifest.Value.Fresh(time.Now())
}
